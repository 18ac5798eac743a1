"""One plain product on the device, and its cutting into slices that bound the scratch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from qref.arguments.matmul import MatmulPlan
from qref.formats import Format
from qref.numerics import FLOATS
from qref.numerics.dtypes import DType
from qref_cuda.runtime.arrays import Matrix

# The most scratch that one operand's slice takes, unless a single tile's rows need more.
SLICE_BYTES = 2**27


@dataclass(frozen=True)
class Operands:
    """out = x @ w.T + bias: [M, K], [N, K], [N] -> [M, N]. Without a bias its address is 0."""

    plan: MatmulPlan
    format: Format
    x: Matrix
    w: Matrix
    settled: bool  # no kernel can still be writing w
    out: Matrix
    bias: int
    bias_dtype: DType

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


def rows_per_slice(row_bytes: int, multiple: int) -> int:
    return max(SLICE_BYTES // max(row_bytes * multiple, 1), 1) * multiple


def cut(count: int, length: int) -> Iterator[range]:
    return (range(start, min(start + length, count)) for start in range(0, count, length))
