"""One case against one kernel: call it, judge what it returns, and look for the cause."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from qref.conformance.case import Bound, Call, Case, Kernel, Lapse, Misreading, Mistake, Outputs
from qref.conformance.diagnosis.patterns import find_patterns
from qref.conformance.judge import Verdict, judge
from qref.conformance.kernels.calling import KernelFault, call_kernel
from qref.conformance.result import Difference, Pattern, Result, Value
from qref.conformance.wording import hexadecimal, number
from qref.errors import QrefError, UnsupportedError
from qref.numerics import Array
from qref.numerics.dtypes import float_info

# An output is taken for another answer if more than this share of its wrong elements lie nearer to
# that answer than to the right one. By chance alone, about half do.
_NEARER_SHARE = 3 / 4


@dataclass(frozen=True)
class Trial:
    """A case with its arguments built and its right answer worked out."""

    case: Case
    call: Call
    expected: Outputs
    find_bounds: Callable[[], Sequence[Bound | None]] | None

    @classmethod
    def of(cls, case: Case, call: Call | None = None) -> "Trial":
        """With the case's own arguments, unless others are given."""
        call = call or case.build()
        expected = call.outputs_of(case.operation.reference)
        return cls(case, call, expected, partial(case.bounds, call) if case.bounds else None)

    @cached_property
    def bounds(self) -> Sequence[Bound | None]:
        """They cost as much as the answer, and an exact output does without them."""
        return self.find_bounds() if self.find_bounds else [None] * len(self.expected)

    def run(
        self, kernel: Kernel, strict: bool, suspects: Iterable[Mistake], patterns: bool = True
    ) -> Result:
        """Judge the kernel, and if it fails try the `suspects` in order.

        With `patterns`, go on to the other conventions and to what the wrong elements share.
        """
        try:
            actual = call_kernel(kernel, self.call, len(self.expected))
        except UnsupportedError as refusal:
            return Result(self.case, Verdict.UNSUPPORTED, message=str(refusal))
        except KernelFault as fault:
            return Result(self.case, Verdict.FAIL, fault.problem, str(fault))

        result = self.judge(actual, strict)
        if result.verdict != Verdict.FAIL:
            return result
        result = replace(result, actual=actual)
        if result.difference is None:  # the shape or the dtype is wrong, which a mistake may do too
            alike = (each for each, other in self._mistaken(suspects) if other.equals(actual))
            return replace(result, mistake=next(alike, None))

        failure = _Failure(self, actual, result.difference.output, strict)
        fitting = (each for each, other in self._mistaken(suspects) if failure.fits(other))
        result = replace(result, mistake=next(fitting, None))
        if patterns and self._may_be_a_convention(result.mistake):
            result = replace(result, convention=self._convention(failure))
        if patterns and not (result.mistake or result.convention):
            result = replace(result, patterns=failure.patterns())
        return result

    def judge(self, actual: Outputs, strict: bool = False) -> Result:
        """The verdict on outputs from anywhere: that of the worst of them."""
        result = self._misfit(actual) or self._compare(actual, strict)
        if strict or not result.difference or not self.case.operation.settle:
            return result
        result = self._compare(self.settled(actual), strict)
        return result if result.difference else Result(self.case, Verdict.WITHIN_BOUND)

    def settled(self, actual: Outputs) -> Outputs:
        """`actual`, with the reference's choice wherever it made another right one."""
        settle = self.case.operation.settle
        return settle(self.call, self.expected, actual) if settle else actual

    def _misfit(self, actual: Outputs) -> Result | None:
        """The failure, if an output has the wrong shape or dtype."""
        for output, (got, wanted) in enumerate(zip(actual, self.expected, strict=True)):
            for problem, has, needs in (
                ("shape", list(got.shape), list(wanted.shape)),
                ("dtype", str(got.dtype), str(wanted.dtype)),
            ):
                if has != needs:
                    which = f"Output {output}" if len(actual) > 1 else "The output"
                    message = f"{which} has {problem} {has}, and should have {needs}."
                    return Result(self.case, Verdict.FAIL, problem, message)
        return None

    def _compare(self, actual: Outputs, strict: bool) -> Result:
        verdict = Verdict.EXACT
        for output, (got, wanted) in enumerate(zip(actual, self.expected, strict=True)):
            judgement = judge(got, wanted, None, strict)
            if judgement.verdict == Verdict.FAIL and not strict and self.bounds[output]:
                judgement = judge(got, wanted, self.bounds[output])
            if judgement.verdict == Verdict.FAIL:
                difference = _first_difference(output, got, wanted, judgement.wrong)
                return Result(self.case, Verdict.FAIL, difference=difference)
            if judgement.verdict == Verdict.WITHIN_BOUND:
                verdict = Verdict.WITHIN_BOUND
        return Result(self.case, verdict)

    def accepts(self, actual: Outputs) -> bool:
        return self.judge(actual).verdict != Verdict.FAIL

    def equals(self, actual: Outputs) -> bool:
        """Whether `actual` has the right answer's values, with no help from a bound."""
        unbounded = replace(self, find_bounds=None)
        return not (self._misfit(actual) or unbounded._compare(actual, strict=False).difference)

    def _mistaken(self, suspects: Iterable[Mistake]) -> Iterator[tuple[Mistake, "Trial"]]:
        for mistake in suspects:
            if isinstance(mistake.kernels[self.case.operation.name], Lapse):  # it gives no output
                continue
            try:
                yield mistake, self._making(mistake)
            except QrefError:  # it cannot be made with these arguments
                continue

    def _making(self, mistake: Mistake) -> "Trial":
        """The trial in which the mistake's output is the right answer."""
        kernel = mistake.kernels[self.case.operation.name]
        if isinstance(kernel, Misreading):
            return Trial.of(self.case, kernel.misread(self.call))
        mistaken = self.call.outputs_of(kernel)

        def moved_bounds() -> list[Bound | None]:
            pairs = zip(mistaken, self.bounds, strict=True)
            return [bound and _around(out, bound) for out, bound in pairs]

        return Trial(self.case, self.call, mistaken, moved_bounds)

    def _may_be_a_convention(self, mistake: Mistake | None) -> bool:
        """A mistake in the arithmetic itself is nobody's convention. Large cases cost too much."""
        kernel = mistake.kernels[self.case.operation.name] if mistake else None
        return not self.case.large and isinstance(kernel, Misreading | None)

    def _convention(self, failure: "_Failure") -> str:
        """The other convention that gives the output: to the bit if one does, or within bounds."""
        fitting = []
        for text, other in self._alternatives():
            if failure.fits(other):
                if other.equals(failure.actual):
                    return text
                fitting.append(text)
        return fitting[0] if fitting else ""

    def _alternatives(self) -> Iterator[tuple[str, "Trial"]]:
        alternatives = self.case.operation.alternatives
        for text, call in alternatives(self.call) if alternatives else ():
            try:
                yield text, Trial.of(self.case, call)
            except QrefError:  # that convention does not go with these arrays
                continue


@np.errstate(invalid="ignore")
def _around(mistaken: Array, right: Bound) -> Bound:
    """Where another kernel with the same mistake may land. It names a failure, and passes none.

    Both are rounded, so each may lie a radius from their common true value, on opposite sides. A
    mistake that makes a value larger makes its last rounding coarser too.
    """
    value = mistaken.astype(np.float64)
    if mistaken.dtype.kind in "iub":
        return Bound(value, right.radius)
    last_place = float(float_info(mistaken.dtype).eps) * np.abs(value)
    return Bound(value, 2 * right.radius + np.nan_to_num(last_place, posinf=0))


@dataclass(frozen=True)
class _Failure:
    """What a kernel returned, when output number `output` is the first with wrong values."""

    trial: Trial
    actual: Outputs
    output: int
    strict: bool

    @cached_property
    def got(self) -> Array:
        """That output, as it was judged."""
        return (self.actual if self.strict else self.trial.settled(self.actual))[self.output]

    @cached_property
    def wrong(self) -> Array:
        """The mask of the wrong elements of `got`."""
        bound = None if self.strict else self.trial.bounds[self.output]
        return judge(self.got, self.trial.expected[self.output], bound, self.strict).wrong

    def patterns(self) -> tuple[Pattern, ...]:
        case, wanted = self.trial.case, self.trial.expected[self.output]
        period = case.operation.period(self.trial.call)
        return find_patterns(self.got, wanted, self.wrong, period, case.isolates is not None)

    def fits(self, other: Trial) -> bool:
        """Whether the kernel is better described as computing `other`'s answer."""
        if other.equals(self.actual):
            # A strict failure may have the right values in other bits. Then the other answer is
            # the right one as well, and agreeing with it proves nothing.
            return not (self.strict and self.trial.equals(self.actual))
        if self.trial.case.bounds is None or other._misfit(self.actual):
            return False
        nearer = self._distances(other) < self._distances(self.trial)
        return (
            nearer.mean() > _NEARER_SHARE
            and other.accepts(self.actual)
            and not self.trial.accepts(other.expected)
        )

    @np.errstate(invalid="ignore")
    def _distances(self, trial: Trial) -> Array:
        """How far each wrong element is from that trial's answer."""
        sides = (trial.settled(self.actual), trial.expected)
        got, wanted = (side[self.output][self.wrong].astype(np.float64) for side in sides)
        same = (got == wanted) | np.isnan(got) & np.isnan(wanted)
        return np.where(same, 0, np.nan_to_num(np.abs(got - wanted), nan=np.inf))


def _first_difference(output: int, actual: Array, expected: Array, wrong: Array) -> Difference:
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    wanted, got = (Value(number(side[at]), hexadecimal(side[at])) for side in (expected, actual))
    return Difference(output, at, wanted, got, int(np.count_nonzero(wrong)), wrong.size)
