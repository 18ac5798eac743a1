"""Formats that store a matrix as several arrays. `gptq.py` is the one to read first.

A decoder is written for one element, as a GPU thread sees it: output `n`, input `k`. Both are
integer arrays, [rows, 1] and [1, columns], so any rows and columns decode without the rest.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from qref.errors import QrefError
from qref.formats.declaration import Format
from qref.formats.options import spelled
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
from qref.integers import round_up
from qref.numerics import FLOAT32, Array, cast, unify_nans
from qref.numerics.dtypes import DType


@dataclass(frozen=True, eq=False)
class Layer:
    """One matrix [N, K] on the host. `parts` are contiguous, under their on-disk names."""

    format: "LayerFormat"
    shape: tuple[int, int]
    parts: Mapping[str, Array]

    @cached_property
    def declared(self) -> dict[str, Part]:
        """The parts by what they hold."""
        return {part.holds: part for part in self.format.parts(*self.shape)}

    def read(self, holds: str, *index: Any) -> Array:
        """The numbers at `index`, as in `w.read("scales", n, group)`."""
        part = self.declared[holds]
        if _is_column_by_row(index):
            # Many inputs share a group, and it is faster to read each group's number once.
            distinct, spread = np.unique(index[1][0], return_inverse=True)
            if len(distinct) < len(spread):
                return part.read(self.parts[part.name], (index[0], distinct[None])).take(spread, 1)
        return part.read(self.parts[part.name], index)

    def read_bits(self, holds: str, start: Index, width: Any) -> Array:
        """For streams of mixed widths: `start` indexes the stored array, in bits on its axis."""
        part = self.declared[holds]
        return part.read_bits(self.parts[part.name], start, width)

    @np.errstate(all="ignore")  # a scale may be any bit pattern
    def values(self, dtype: DType) -> Array:
        """Every element: [N, K] of `dtype`."""
        n, k = np.ix_(*map(np.arange, self.shape))
        return unify_nans(cast(self.format.values(self, n, k, dtype), dtype))

    @np.errstate(all="ignore")
    def terms(self) -> Terms:
        """What every element is made of: `codes` is [N, K]."""
        return self.format.decode(self, *np.ix_(*map(np.arange, self.shape)))


def _is_column_by_row(index: Index) -> bool:
    """Whether it is two arrays, [rows, 1] and [1, columns]."""
    return list(map(np.ndim, index)) == [2, 2] and index[0].shape[1] == len(index[1]) == 1


class Rotation(NamedTuple):
    """x @ w.T as after(before(x) @ inner.T). `inner` may be larger than w, if it is padded.

    before: [M, K] -> [M, inner K], of x's dtype. after: float32 [M, inner N] -> [M, N].
    """

    before: Callable[[Array], Array]
    inner: Layer
    after: Callable[[Array], Array]


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerFormat(Format):
    """A family is a subclass whose fields are `option`s, and each format is a value of it."""

    family: ClassVar[str]  # the start of its names, as in "gptq" or "ocp.mxfp4". It has no dash
    page: ClassVar[str]  # under spec/formats/
    rotates: ClassVar[bool] = False  # whether it has a `rotation`

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", spelled(self))

    @abstractmethod
    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        """What is stored for a matrix [N, K] = [outputs, inputs]."""

    @abstractmethod
    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        """What the element at output `n` and input `k` is made of."""

    @property
    def multiples(self) -> tuple[int, int]:
        """What N and K must be multiples of."""
        return 1, 1

    def working_dtype(self, dtype: DType) -> DType:
        """What each step is rounded to on the way to `dtype`.

        A producer that computes in 16 bits gives that type, when it is the one asked for.
        """
        return FLOAT32

    def values(self, w: Layer, n: Array, k: Array, dtype: DType) -> Array:
        """Floats [rows, columns], which are then cast to `dtype`."""
        return self.decode(w, n, k).values(self.working_dtype(dtype))

    def check(self, w: Layer) -> None:
        """Refuse contents that are not valid, such as an index out of range."""

    def order(self, w: Layer) -> Array | None:
        """The inputs in the order that matmul sums them, if that is not 0, 1, 2..."""
        return None

    def rotation(self, w: Layer) -> Rotation | None:
        """What matmul does around the dot, for a weight that is stored in another basis."""
        return None

    def checked_parts(self, shape: tuple[int, ...]) -> tuple[Part, ...]:
        """The parts of each matrix of a tensor [..., N, K]."""
        if len(shape) < 2:
            raise QrefError(f"{self} holds matrices [out, in], not shape {list(shape)}")
        axes = zip(("outputs", "inputs"), shape[-2:], self.multiples, strict=True)
        for what, size, multiple in axes:
            if size % multiple:
                raise QrefError(f"{self} needs a multiple of {multiple} {what}, not {size}")
        return self.parts(*shape[-2:])

    @property
    def bits_per_weight(self) -> float:
        """In a matrix of about 4096 × 4096, with every part counted."""
        outputs, inputs = self.fitted(4096, 4096)
        return 8 * sum(part.nbytes for part in self.parts(outputs, inputs)) / (outputs * inputs)

    def fitted(self, outputs: int, inputs: int) -> tuple[int, int]:
        """The least shape that it can hold and that is at least [outputs, inputs]."""
        return round_up(outputs, self.multiples[0]), round_up(inputs, self.multiples[1])


def int8_group_of(group_size: int | None) -> int | None:
    """`Format.int8_group` where `group_size` inputs share a scale. None is the whole row."""
    if group_size is None or group_size % 32 == 0:
        return 32
    return 16 if group_size % 16 == 0 else None
