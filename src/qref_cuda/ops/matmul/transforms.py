"""A product as an input transform, a plain product of rows of blocks, and an output transform."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from qref.arguments.matmul import MatmulPlan, Part
from qref.formats import RowFormat
from qref.formats.exl3 import Exl3
from qref.integers import round_up
from qref.launch import ceil_div
from qref.numerics import FLOAT32
from qref.numerics.dtypes import DType
from qref_cuda.ops.matmul.operands import Operands
from qref_cuda.ops.repack import inner_shape
from qref_cuda.ops.weights import ordering_of, rows_format
from qref_cuda.runtime.arrays import Matrix
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type

_THREADS = 128


class Inner(NamedTuple):
    """The plain product, from shapes alone. Rungs are chosen for this."""

    plan: MatmulPlan
    format: RowFormat
    columns: int
    reorders: bool
    rotates: bool

    @classmethod
    def of(cls, plan: MatmulPlan, part: Part) -> "Inner":
        format = rows_format(part.format, plan.width, plan.compute_dtype)
        columns, width = inner_shape(part.format, len(part.columns), plan.width)
        if rotates := isinstance(part.format, Exl3):
            plan = replace(plan, width=width, dtype=FLOAT32)
        return cls(plan, format, columns, ordering_of(part.format) is not None, rotates)

    @property
    def row_bytes(self) -> int:
        """The scratch that the transforms take for each row of the result."""
        return self._x_pitch * (self.reorders or self.rotates) + 4 * self.columns * self.rotates

    @property
    def _x_pitch(self) -> int:
        return round_up(self.plan.width * self.plan.x_dtype.itemsize, 16)

    def run(
        self, call: Call, whole: Operands, scratch: int, multiply: Callable[[Operands], None]
    ) -> None:
        """Compute `whole`, with `multiply` for the plain product."""
        if not self.reorders and not self.rotates:
            multiply(whole)
            return
        order, input_scales, output_scales, are_signs = whole.transforms
        rows, chosen = whole.out.rows, whole.routing.ids_argument()
        x = Matrix(scratch, rows, self.plan.width, self._x_pitch)

        def launch(name: str, dtype: DType, threads: int, *arguments: int) -> None:
            """`threads` for each row."""
            kernel = Kernel("ops/matmul/transforms.cu", name, (element_type(dtype),))
            call.launch(kernel, (ceil_div(threads, _THREADS), rows), (_THREADS, 1), arguments)

        x_dtype, source = self.plan.x_dtype, (*whole.x, *chosen)
        if self.reorders:
            launch("reorder_inputs", x_dtype, x.width, *source, order.address, order.width, *x)
            multiply(replace(whole, x=x))
        else:
            totals = Matrix(scratch + rows * x.pitch, rows, self.columns, 4 * self.columns)
            launch("rotate_inputs", x_dtype, x.width // 4, *source, *input_scales, are_signs, *x)
            multiply(replace(whole, plan=self.plan, x=x, out=totals, bias=0))
            arguments = (*totals, *chosen, *output_scales, are_signs, *whole.result_argument())
            launch("rotate_outputs", whole.plan.dtype, totals.width // 4, *arguments)
