"""One case against one kernel: call it, judge what it returns, and look for the cause."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qref.conformance.case import Bound, Call, Case, Kernel, Mistake, Outputs
from qref.conformance.judge import Verdict, judge
from qref.conformance.patterns import find_patterns
from qref.conformance.result import Difference, Result, Value
from qref.conformance.wording import counted, hexadecimal, number
from qref.errors import UnsupportedError
from qref.numerics import Array


class KernelFault(Exception):
    """The kernel left no output to judge."""

    def __init__(self, problem: str, message: str) -> None:
        super().__init__(message)
        self.problem = problem


def call_kernel(kernel: Kernel, call: Call, count: int = 1) -> Outputs:
    """Its `count` outputs, on the host. Raises only `KernelFault` and `UnsupportedError`."""
    before = {name: array.tobytes() for name, array in call.arrays().items()}
    try:
        returned = call.to(kernel)
    except (UnsupportedError, NotImplementedError) as refusal:
        raise UnsupportedError(str(refusal) or type(refusal).__name__) from None
    except (Exception, SystemExit) as error:
        raise KernelFault("raised", f"The kernel raised {error!r}{_origin(error)}.") from error

    for name, array in call.arrays().items():
        if array.tobytes() != before[name]:
            raise KernelFault("mutated", f"The kernel changed its input {name}.")
    outputs = (returned,) if count == 1 else returned
    if not isinstance(outputs, tuple | list) or len(outputs) != count:
        raise KernelFault("type", f"The kernel must return a tuple of {counted(count, 'array')}.")
    return tuple(map(_on_the_host, outputs))


def _origin(error: BaseException) -> str:
    """The line of the kernel itself that was running: the frame below `Call.to`."""
    frames = traceback.extract_tb(error.__traceback__)[2:]
    return f" at {Path(frames[0].filename).name}:{frames[0].lineno}" if frames else ""


def _on_the_host(output: object) -> Array:
    if isinstance(output, np.ndarray):
        return np.asarray(output)
    kind = "None" if output is None else f"a {type(output).__name__}"
    if not hasattr(output, "__dlpack__"):
        raise KernelFault("type", f"The kernel returned {kind}, not an array.")
    try:
        return np.from_dlpack(output, device="cpu")
    except Exception as error:
        raise KernelFault(
            "type",
            f"The kernel returned {kind} that NumPy cannot take: {error!r}. For torch's "
            "bfloat16, return out.cpu().view(torch.int16).numpy().view(dtype).",
        ) from error


@dataclass(frozen=True)
class Trial:
    """A case with its arguments built and its right answer worked out."""

    case: Case
    call: Call
    expected: Outputs
    bounds: Sequence[Bound | None]

    @classmethod
    def of(cls, case: Case) -> "Trial":
        call = case.build()
        expected = call.outputs_of(case.operation.reference)
        bounds = case.bounds(call) if case.bounds else [None] * len(expected)
        return cls(case, call, expected, bounds)

    def run(
        self, kernel: Kernel, strict: bool, suspects: Sequence[Mistake], patterns: bool = True
    ) -> Result:
        """Judge the kernel. If it fails, try the `suspects` in order, and then the patterns."""
        try:
            actual = call_kernel(kernel, self.call, len(self.expected))
        except UnsupportedError as refusal:
            return Result(self.case, Verdict.UNSUPPORTED, message=str(refusal))
        except KernelFault as fault:
            return Result(self.case, Verdict.FAIL, fault.problem, str(fault))

        result = self.judge(actual, strict)
        if result.verdict != Verdict.FAIL:
            return result
        for mistake in suspects:
            if self._reproduces(mistake, actual):
                return replace(result, mistake=mistake)
        return self._with_patterns(result, actual, strict) if patterns else result

    def judge(self, actual: Outputs, strict: bool = False) -> Result:
        """The verdict on outputs from anywhere: that of the worst of them."""
        verdict = Verdict.EXACT
        for output, (got, wanted) in enumerate(zip(actual, self.expected, strict=True)):
            for problem, has, needs in (
                ("shape", list(got.shape), list(wanted.shape)),
                ("dtype", str(got.dtype), str(wanted.dtype)),
            ):
                if has != needs:
                    which = f"Output {output}" if len(actual) > 1 else "The output"
                    message = f"{which} has {problem} {has}, and should have {needs}."
                    return Result(self.case, Verdict.FAIL, problem, message)
            judgement = judge(got, wanted, self.bounds[output], strict)
            if judgement.verdict == Verdict.FAIL:
                difference = _first_difference(output, got, wanted, judgement.wrong)
                return Result(self.case, Verdict.FAIL, difference=difference)
            if judgement.verdict == Verdict.WITHIN_BOUND:
                verdict = Verdict.WITHIN_BOUND
        return Result(self.case, verdict)

    def _reproduces(self, mistake: Mistake, actual: Outputs) -> bool:
        """Whether `actual` would pass if the mistake were the right answer."""
        mistaken = self.call.outputs_of(mistake.kernels[self.case.operation.name])
        bounds = [
            bound and Bound(output.astype(np.float64), bound.radius)
            for output, bound in zip(mistaken, self.bounds, strict=True)
        ]
        if replace(self, expected=mistaken, bounds=bounds).judge(actual).verdict == Verdict.FAIL:
            return False
        # Where a mistake makes no difference, agreeing with it proves nothing.
        return self.judge(mistaken).verdict == Verdict.FAIL

    def _with_patterns(self, result: Result, actual: Outputs, strict: bool) -> Result:
        if result.difference is None:
            return result
        output = result.difference.output
        got, wanted = actual[output], self.expected[output]
        wrong = judge(got, wanted, self.bounds[output], strict).wrong
        period, isolated = self.case.operation.period(self.call), self.case.isolates is not None
        return replace(result, patterns=find_patterns(got, wanted, wrong, period, isolated))


def _first_difference(output: int, actual: Array, expected: Array, wrong: Array) -> Difference:
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    wanted, got = (Value(number(side[at]), hexadecimal(side[at])) for side in (expected, actual))
    return Difference(output, at, wanted, got, int(np.count_nonzero(wrong)), wrong.size)
