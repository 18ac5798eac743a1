"""What an operation family declares: its operations, its cases and its known mistakes."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qref.conformance.generator import Generator
from qref.formats import QTensor
from qref.formats.bank import ExpertBank
from qref.numerics import Array

Kernel: TypeAlias = Callable[..., Any]
Outputs: TypeAlias = tuple[Array, ...]
Index: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """The arguments of one case. `inputs` are passed by position, `options` by keyword."""

    inputs: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return ", ".join(f"{name}={_describe(value)}" for name, value in self.arguments.items())

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.inputs, **self.options}

    def having(self, **arguments: Any) -> "Call":
        """The same call with some arguments replaced. One that is no input is an option."""
        inputs = {name: arguments.pop(name, value) for name, value in self.inputs.items()}
        return Call(inputs, {**self.options, **arguments})

    def to(self, kernel: Kernel) -> Any:
        # Cases hold infinities and NaN on purpose, so NumPy's warnings about them are noise.
        with np.errstate(all="ignore"):
            return kernel(*self.inputs.values(), **self.options)

    def outputs_of(self, kernel: Kernel) -> Outputs:
        """What the reference or a mistake returns, as a tuple even if it is one array."""
        returned = self.to(kernel)
        return returned if isinstance(returned, tuple) else (returned,)

    def arrays(self) -> dict[str, Array]:
        """Every array among the arguments, named as in "ids" or "w.data": a raw file's worth."""
        arrays: dict[str, Array] = {}
        named = self.arguments
        for name, value in self.arguments.items():
            if isinstance(value, tuple):  # the parts of a fused weight: "w.0.data", "w.1.data"
                named |= {f"{name}.{index}": part for index, part in enumerate(value)}
            elif isinstance(value, ExpertBank):  # "bank.down.data", "bank.down_bias"
                named |= {f"{name}.{field}": part for field, part in vars(value).items()}
        for name, value in named.items():
            if isinstance(value, QTensor):
                arrays |= {f"{name}.{part}": data for part, data in value.parts.items()}
            elif isinstance(value, np.ndarray):
                arrays[name] = value
        return arrays


def _describe(value: object) -> str:
    return f"<{value.dtype} {list(value.shape)}>" if isinstance(value, np.ndarray) else str(value)


class Bound(NamedTuple):
    """What a third party may return: each element within `radius` of the float64 `value`."""

    value: Array
    radius: Array


class OverflowingBound(Bound):
    """Where the mask `may_overflow` is true, an infinity or NaN is right as well."""

    may_overflow: Array

    def __new__(cls, value: Array, radius: Array, may_overflow: Array) -> "OverflowingBound":
        bound = super().__new__(cls, value, radius)
        bound.may_overflow = may_overflow
        return bound


class Remark(NamedTuple):
    """A labelled part of a diagnosis. Line breaks in `text` are kept."""

    label: str
    text: str


class Alternative(NamedTuple):
    """A call in another legitimate convention. `text` completes "This is ..."."""

    text: str
    call: Call


@dataclass(frozen=True)
class Operation:
    """`name` is the first part of its case ids, and the attribute that a backend has for it.

    `period` says after how many elements of a row the work repeats: a block, a head.
    `explain` says where an element of the output comes from. It may probe the kernel, if given.
    `alternatives` gives the calls that a failing kernel may have taken this one for.
    `settle` is for an operation with several right answers. It takes the call, the reference's
    outputs and a kernel's, and returns the kernel's with each right choice made the reference's.
    """

    name: str
    reference: Kernel
    period: Callable[[Call], int] = lambda call: 1
    explain: Callable[[Call, Index, Kernel | None], Sequence[Remark]] = lambda call, at, kernel: ()
    alternatives: Callable[[Call], Iterable[Alternative]] | None = None
    settle: Callable[[Call, Outputs, Outputs], Outputs] | None = None


@dataclass(frozen=True)
class Case:
    """One call with one right answer. Its id is operation/subject/variant/name.

    The subject is a format or a convention, and the variant is usually the output dtype.
    `make` runs only when the case does, and must return fresh arrays each time.
    `isolates` names the one thing that varies, if all else is held still.
    `bounds` gives a `Bound` or None for each output. Without one, an output must be exact.
    """

    operation: Operation
    subject: str
    variant: str
    name: str
    purpose: str
    make: Callable[[Generator], Call]
    large: bool = False
    isolates: str | None = None
    bounds: Callable[[Call], Sequence[Bound | None]] | None = None

    @property
    def group(self) -> str:
        return f"{self.operation.name}/{self.subject}"

    @property
    def id(self) -> str:
        return f"{self.group}/{self.variant}/{self.name}"

    def build(self) -> Call:
        """The arguments. Variants share a seed, so they see the same data."""
        return self.make(Generator(f"{self.group}/{self.name}"))


@dataclass(frozen=True)
class Misreading:
    """A wrong kernel that computes rightly, after a `change` to one `argument`.

    The changed call has bounds of its own, which recognize the mistake under anyone's rounding.
    """

    reference: Kernel
    argument: str
    change: Callable[[Any], Any]

    def misread(self, call: Call) -> Call:
        return call.having(**{self.argument: self.change(call.arguments[self.argument])})

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.misread(_call_to(self.reference, inputs, options)).to(self.reference)


@dataclass(frozen=True)
class Lapse:
    """A wrong kernel that gives no answer `when` a call is of some kind, and else the right one.

    It raises an error that `says` this, or with None returns memory that it never wrote. One such
    failure could have any cause, so a lapse is recognized by which cases fail and which pass.
    """

    reference: Kernel
    when: Callable[[Call], bool]
    says: str | None

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        call = _call_to(self.reference, inputs, options)
        if not self.when(call):
            return call.to(self.reference)
        if self.says is None:
            return np.zeros_like(call.to(self.reference))
        raise RuntimeError(self.says)


def _call_to(reference: Kernel, inputs: Sequence[Any], options: Mapping[str, Any]) -> Call:
    names = inspect.signature(reference).parameters
    return Call(dict(zip(names, inputs, strict=False)), options)


@dataclass(frozen=True)
class Mistake:
    """A way to get an operation wrong, and kernels that do so on purpose.

    `kernels` maps the name of an operation to the wrong kernel, for the cases of `subjects`.
    `source` shows a runtime making it. Unless `is_reported`, none is known to have, and `source`
    is the producer's own statement of what is right.
    `is_rounding` marks one that only moves a rounding, so that strict mode alone need fail it.
    """

    name: str
    wrong: str
    symptom: str
    fix: str
    source: str
    subjects: tuple[str, ...]
    kernels: Mapping[str, Kernel]
    is_reported: bool = True
    is_rounding: bool = False

    @property
    def source_label(self) -> str:
        return "Seen in" if self.is_reported else "Defined in"

    def applies_to(self, case: Case) -> bool:
        return case.operation.name in self.kernels and case.subject in self.subjects

    def to_json(self) -> dict[str, Any]:
        facts = {key: value for key, value in vars(self).items() if key != "kernels"}
        return {**facts, "operations": list(self.kernels), "subjects": list(self.subjects)}
