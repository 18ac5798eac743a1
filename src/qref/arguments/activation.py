"""The arguments of `glu`, `softcap` and `scale`. Only shapes and dtypes are read."""

from dataclasses import dataclass
from typing import Any

from qref.arguments.arrays import companion, constant, convention, float_array, result_dtype
from qref.arguments.norm import MAX_GROUP_SIZE
from qref.config import Glu, fields
from qref.config.glu import CASTS
from qref.config.scalings import as_scale
from qref.errors import QrefError
from qref.numerics import FLOAT32
from qref.numerics.dtypes import DType

# Float32 constants of the two GELUs: √½, then -2·√(2/π) and 0.044715 times that.
ROOT_HALF = float.fromhex("0x1.6a09e6p-1")
GELU_LINEAR = float.fromhex("-0x1.988454p+0")
GELU_CUBIC = float.fromhex("-0x1.2444f2p-4")


@dataclass(frozen=True)
class GluPlan:
    """A checked call. Each float is a float32, to be used as it stands."""

    glu: Glu
    shape: tuple[int, ...]
    dtype: DType
    step_dtype: DType  # what each step is rounded to: float32 unless the casts are stepwise
    alpha: float
    limit: float | None
    up_offset: float
    gate_softcap: float | None
    up_softcap: float | None
    sparsity: float | None
    xielu: tuple[float, ...]


@dataclass(frozen=True)
class SoftcapPlan:
    shape: tuple[int, ...]
    dtype: DType
    step_dtype: DType
    cap: float  # a float32


@dataclass(frozen=True)
class ScalePlan:
    shape: tuple[int, ...]
    dtype: DType
    step_dtype: DType  # what the scaled x is rounded to: x's own type if a residual follows
    factor: float  # a float32
    divide: bool


def plan_glu(gate: Any, up: Any, glu: object, *, dtype: object = None) -> GluPlan:
    """Check the arguments of `qref.glu`, and round its constants."""
    glu = convention(glu, Glu)
    shape, gate_dtype = float_array("gate", gate)
    if up is not None:
        companion("up", up, "gate", shape)
    elif glu.up_offset or glu.up_softcap:
        raise QrefError("Glu.up_offset and Glu.up_softcap each need up")
    if glu.sparsity is not None and shape[-1] > MAX_GROUP_SIZE:
        raise QrefError(f"sparsity over {shape[-1]} channels is past the limit of 2^24")
    result = result_dtype(dtype, gate_dtype)
    step = result if glu.casts == "stepwise" else FLOAT32
    return GluPlan(
        glu=glu,
        shape=shape,
        dtype=result,
        step_dtype=step,
        alpha=constant(glu.alpha),
        limit=None if glu.limit is None else constant(glu.limit, step),
        up_offset=constant(glu.up_offset),
        gate_softcap=None if glu.gate_softcap is None else constant(glu.gate_softcap),
        up_softcap=None if glu.up_softcap is None else constant(glu.up_softcap),
        sparsity=None if glu.sparsity is None else constant(glu.sparsity, step),
        xielu=tuple(constant(value, step) for value in glu.xielu),
    )


def plan_softcap(
    x: Any, cap: object, *, casts: object = "once", dtype: object = None
) -> SoftcapPlan:
    """Check the arguments of `qref.softcap`."""
    shape, x_dtype = float_array("x", x)
    result = result_dtype(dtype, x_dtype)
    step = result if fields.choice("casts", casts, CASTS) == "stepwise" else FLOAT32
    return SoftcapPlan(shape, result, step, constant(fields.positive("cap", cap)))


def plan_scale(x: Any, factor: object, *, residual: Any = None, dtype: object = None) -> ScalePlan:
    """Check the arguments of `qref.scale`."""
    scale = as_scale("factor", factor)
    shape, x_dtype = float_array("x", x)
    default = x_dtype if residual is None else companion("residual", residual, "x", shape)
    result = result_dtype(dtype, default)
    step = result if residual is None else x_dtype
    value = constant(scale.value, x_dtype if scale.rounded else FLOAT32)
    return ScalePlan(shape, result, step, value, scale.divide)
