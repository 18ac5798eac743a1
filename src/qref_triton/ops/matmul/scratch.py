"""The arrays that a product keeps between its kernels."""

import torch

from qref.arguments.matmul import MatmulPlan
from qref.formats import Format, PlainFormat
from qref.launch import ceil_div
from qref.numerics import FLOAT32, FLOATS, TensorCore
from qref_triton.ops.matmul.int8.activations import RUN_GROUPS
from qref_triton.runtime.arrays import torch_dtype
from qref_triton.runtime.workspace import Layout, size_of

# Weights are taken in slices whose scratch fits in this, or else one row at a time.
SLICE_BYTES = 128 * 2**20


class Scratch:
    """What a call needs: a copy of x in the arithmetic's terms, and room for one slice."""

    def __init__(self, plan: MatmulPlan, is_few: bool) -> None:
        widest = max(len(part.columns) for part in plan.parts)
        self.slice_columns = max(min(widest, fitting_columns(plan, is_few)), 1)
        self.layout = staged(plan, is_few) | per_slice(plan, is_few, self.slice_columns)
        self.nbytes = size_of(self.layout)


def fitting_columns(plan: MatmulPlan, is_few: bool) -> int:
    """The most rows of a weight that a slice may have."""
    fitting = SLICE_BYTES // max(size_of(per_slice(plan, is_few, 128)) // 128, 1)
    return max(fitting // 128 * 128 or fitting, 1)


def staged(plan: MatmulPlan, is_few: bool) -> Layout:
    if plan.arithmetic == "int8":
        width = ceil_div(plan.width, 32 * RUN_GROUPS.value) * 32 * RUN_GROUPS.value
        return {
            "x_codes": ((plan.rows, width), torch.int8 if is_few else torch.float16),
            "x_scales": ((plan.rows, width // 32), torch.float32),
            "x_sums": ((plan.rows, width // 16), torch.float32),
        }
    is_rounded = isinstance(plan.arithmetic, TensorCore) and plan.x_dtype != plan.compute_dtype
    if is_rounded and not is_few:
        return {"x": ((plan.rows, plan.width), torch_dtype(plan.compute_dtype))}
    return {}


def per_slice(plan: MatmulPlan, is_few: bool, columns: int) -> Layout:
    if is_few:
        segments = ceil_div(plan.width, plan.segment)
        return {"chains": ((segments, plan.rows // max(plan.batch, 1), columns), torch.float32)}
    if plan.arithmetic == "int8":
        return {
            "w": ((columns, plan.width), torch.float16),
            "w_scales": ((plan.width // 16, columns), torch.float32),
            "w_offsets": ((plan.width // 16, columns), torch.float32),
        }
    if all(is_read_in_place(part.format, plan) for part in plan.parts):
        return {}
    return {"w": ((columns, plan.width), torch_dtype(plan.compute_dtype))}


def is_read_in_place(format: Format, plan: MatmulPlan) -> bool:
    """Whether rounding to the compute dtype would leave weights as they are."""
    if not isinstance(format, PlainFormat) or format.dtype not in FLOATS:
        return False
    return plan.compute_dtype in (format.dtype, FLOAT32)
