"""One plain product on the device, and its cutting into slices that bound the scratch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from qref.arguments.matmul import MatmulPlan
from qref.errors import QrefError
from qref.formats import RowFormat
from qref.numerics import FLOAT32, FLOATS
from qref.numerics.dtypes import DType
from qref_cuda.ops.weights import Transforms, Weight
from qref_cuda.runtime.arrays import ABSENT, Matrix
from qref_cuda.runtime.call import Call

# The most scratch that one operand's slice takes, unless a single tile's rows need more.
SLICE_BYTES = 2**27


class Routing(NamedTuple):
    """See routing.cuh. The defaults make a plain product."""

    ids: Matrix = ABSENT
    are_64_bits: bool = False
    experts: int = 0
    expert_of_tile: int = 0
    pair_of_slot: int = 0

    def ids_argument(self) -> tuple[int, ...]:
        return (*self.ids, self.are_64_bits, self.experts)

    def argument(self) -> tuple[int, ...]:
        return (*self.ids_argument(), self.expert_of_tile, self.pair_of_slot)


@dataclass(frozen=True)
class Operands:
    """out = x @ w.T + bias: [M, K], [N, K], [N] -> [M, N]. Without a bias its address is 0.

    With a `routing`, w and bias hold every expert's N rows, and out has a row for each pair.
    """

    plan: MatmulPlan
    format: RowFormat
    x: Matrix
    w: Matrix
    settled: bool  # no kernel can still be writing w
    out: Matrix
    bias: int
    bias_dtype: DType
    transforms: Transforms = Transforms()  # noqa: RUF009
    routing: Routing = Routing()  # noqa: RUF009

    @classmethod
    def of(
        cls, plan: MatmulPlan, x: Matrix, w: Weight, out: Matrix, bias: tuple[int, DType]
    ) -> "Operands":
        return cls(plan, w.format, x, w.rows, w.settled, out, *bias, w.transforms)

    @property
    def is_routed(self) -> bool:
        return self.routing.experts > 0

    def result_argument(self) -> tuple[int, ...]:
        """The members of result.cuh's Result."""
        return (*self.out, FLOATS.index(self.plan.dtype), self.bias, FLOATS.index(self.bias_dtype))

    def with_tokens(self, tokens: range) -> "Operands":
        return replace(self, x=self.x.take(tokens), out=self.out.take(tokens))

    def with_columns(self, weight_rows: range, columns: range) -> "Operands":
        address = self.out.address + columns.start * self.plan.dtype.itemsize
        return replace(
            self,
            w=self.w.take(weight_rows),
            out=self.out._replace(address=address, width=len(columns)),
            bias=self.bias and self.bias + columns.start * self.bias_dtype.itemsize,
        )


def read_bias(call: Call, bias: Any, what: str) -> tuple[int, DType]:
    """The `bias` and `bias_dtype` of `Operands`."""
    if bias is None:
        return 0, FLOAT32
    seen = call.read(bias, what)
    if seen.strides is not None:
        raise QrefError(f"{what} must be contiguous")
    return seen.address, seen.dtype


def rows_per_slice(row_bytes: int, multiple: int) -> int:
    return max(SLICE_BYTES // (max(row_bytes, 1) * multiple), 1) * multiple


def cut(count: int, length: int) -> Iterator[range]:
    return (range(start, min(start + length, count)) for start in range(0, count, length))
