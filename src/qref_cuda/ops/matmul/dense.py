"""Launching dense.cu: decode a slice of the weights into scratch, then multiply by wgmma."""

from dataclasses import dataclass
from typing import Literal

from qref.arguments.matmul import MatmulPlan, plain_format
from qref.formats import RowFormat
from qref.integers import round_up
from qref.launch import ceil_div
from qref_cuda.formats import is_plain
from qref_cuda.ops.dequantize import decode_rows
from qref_cuda.ops.matmul.operands import SLICE_BYTES, Operands, cut, rows_per_slice
from qref_cuda.runtime.arrays import Matrix
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type
from qref_cuda.runtime.tensor_maps import can_map, tensor_map

_BOX = 64  # values along K in one copy: the 128 bytes that the swizzle spans
_THREADS = 384  # two warpgroups multiply, and one copies
_MOST_ROWS = 2**20  # in a slice of either operand, so that tile numbers fit 32 bits


@dataclass(frozen=True)
class DenseRung:
    """Tiles of `tokens` by `rows` weight rows, copied `depth` boxes ahead."""

    depth: int
    instruction: Literal["dense"] = "dense"
    rows: int = 176
    tokens: int = 128

    @property
    def name(self) -> str:
        return f"{self.instruction}-{self.rows}x{self.tokens}-{self.depth}"

    def shared_bytes(self, plan: MatmulPlan, format: RowFormat, alignment: int) -> int:
        """The kernel asserts this figure, so the compiler vouches for it."""
        return self.depth * (self.rows + self.tokens) * 2 * _BOX + 1024

    def scratch_bytes(self, plan: MatmulPlan, format: RowFormat, tokens: int, columns: int) -> int:
        most_tokens, most_columns = self._slice_rows(plan)
        return (min(tokens, most_tokens) + min(columns, most_columns)) * _pitch(plan)

    def run(self, call: Call, whole: Operands, scratch: int) -> None:
        plan = whole.plan
        (kernel,) = self.kernels(plan, whole.format, 16, bulk=True)
        shared_bytes = self.shared_bytes(plan, whole.format, 16)
        most_tokens, most_columns = self._slice_rows(plan)
        x_format = plain_format("x", plan.x_dtype)
        x_scratch = scratch + min(whole.w.rows, most_columns) * _pitch(plan)
        for columns in cut(whole.w.rows, most_columns):
            strip = whole.with_columns(columns, columns)
            w = _in_compute_dtype(call, plan, strip.format, strip.w, scratch)
            for part in map(strip.with_tokens, cut(strip.x.rows, most_tokens)):
                x = _in_compute_dtype(call, plan, x_format, part.x, x_scratch)
                tiles = ceil_div(x.rows, self.tokens) * ceil_div(w.rows, self.rows)
                blocks = min(tiles, call.device.multiprocessors)
                maps = (*_boxes(x, self.tokens), *_boxes(w, self.rows))
                arguments = (blocks, plan.width, *part.result_argument(), *maps)
                call.launch(kernel, (blocks, 1), (_THREADS, 1), arguments, shared_bytes)

    def kernels(
        self, plan: MatmulPlan, format: RowFormat, alignment: int, bulk: bool
    ) -> tuple[Kernel]:
        types = (element_type(plan.compute_dtype), element_type(plan.dtype))
        sizes = (self.depth, self.shared_bytes(plan, format, alignment))
        return (Kernel("ops/matmul/dense.cu", "multiply_dense", (*types, *sizes)),)

    def _slice_rows(self, plan: MatmulPlan) -> tuple[int, int]:
        row_bytes = max(_pitch(plan), SLICE_BYTES // _MOST_ROWS)
        return rows_per_slice(row_bytes, self.tokens), rows_per_slice(row_bytes, self.rows)


def _pitch(plan: MatmulPlan) -> int:
    return round_up(plan.width, _BOX) * 2


def _in_compute_dtype(
    call: Call, plan: MatmulPlan, format: RowFormat, source: Matrix, scratch: int
) -> Matrix:
    """`source` itself if the copy engine can read it, or else its decoding in `scratch`."""
    if is_plain(format, plan.compute_dtype) and can_map(source, 2 * source.width):
        return source
    target = source._replace(address=scratch, pitch=_pitch(plan))
    decode_rows(call, format, source, target, plan.compute_dtype)
    return target


def _boxes(matrix: Matrix, rows: int) -> tuple[int, ...]:
    return tensor_map(matrix, 2, (_BOX, rows), swizzled=True)
