"""The arguments of a backend's `quantize`, which has only the encoders that inference uses."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.arguments.decoding import require_qtensor
from qref.arguments.quantize import quantize_format, quantize_rule, quantize_scale, require_finite
from qref.encoders.ggml import CACHE_RULE
from qref.errors import QrefError, UnsupportedError
from qref.formats import BlockFormat, CacheFormat, Format, LayerFormat, QTensor
from qref.formats.fp8 import Fp8
from qref.formats.minifloats import scale_values
from qref.formats.mx import Mx
from qref.formats.nvfp4 import Nvfp4
from qref.numerics import Array, as_dtype
from qref.numerics.dtypes import DType

_GGML = ("q8_0", "q8_1", "q4_0", "q4_1", "q5_0", "q5_1", "ggml.mxfp4", "ggml.nvfp4")


@dataclass(frozen=True, eq=False)
class QuantizePlan:
    """`parts` are the dtype and the shape of each array to fill, padding included.

    `scale` is the part of an FP8 cache that is read and not filled: float32 [], on host or device.
    """

    format: Format
    rule: str
    shape: tuple[int, ...]
    x_dtype: DType
    parts: dict[str, tuple[DType, tuple[int, ...]]]
    scale: Any


def is_one_pass(format: Format, rule: str) -> bool:
    """Whether backends have this encoder. The searches are the reference's alone."""
    by_kind = isinstance(format, CacheFormat | Fp8 | Mx | Nvfp4)
    return by_kind or format.name in _GGML or rule == CACHE_RULE


def plan_quantize(
    x: Any,
    format: str | Format,
    importance: Any = None,
    *,
    fallback: bool = False,
    rule: str | None = None,
    scale: Any = None,
    out: QTensor | None = None,
) -> QuantizePlan:
    """Check the arguments of a backend's `quantize`."""
    format = quantize_format(x, format, importance, fallback)
    rule, shape = quantize_rule(format, rule, importance), tuple(x.shape)
    if importance is not None or not is_one_pass(format, rule):
        how = f"by the rule {rule!r}" if importance is None else "with an importance matrix"
        raise UnsupportedError(f"only the reference encodes {format} {how}")
    checked_scale = quantize_scale(format, scale)
    if out is not None:
        require_qtensor(out)
        if (out.format, out.shape) != (format, shape):
            raise QrefError(f"out must be {format} {[*shape]}, not {out.format} {[*out.shape]}")
        if scale is not None and scale is not out.parts["scale"]:
            raise QrefError("out has its own scale: leave scale= out")
        checked_scale = checked_scale if checked_scale is None else out.parts["scale"]
    parts = _parts(format, shape)
    return QuantizePlan(format, rule, shape, as_dtype(x.dtype), parts, checked_scale)


def checked_result(x: Array, w: QTensor) -> QTensor:
    """A result that has come back to the host, unless the reference would have refused `x`."""
    if isinstance(w.format, CacheFormat):
        return w
    require_finite(x)
    if any(np.isnan(scales).any() for scales in _scales(w)):
        raise QrefError(f"{w.format} cannot hold x: a scale overflows or vanishes")
    return w


def _parts(format: Format, shape: tuple[int, ...]) -> dict[str, tuple[DType, tuple[int, ...]]]:
    if isinstance(format, CacheFormat):
        return {field.name: format.parts(shape)[field.name] for field in format.fields}
    if isinstance(format, LayerFormat):
        parts = format.checked_parts(shape)
        return {part.name: (np.dtype(part.dtype), (*shape[:-2], *part.shape)) for part in parts}
    assert isinstance(format, BlockFormat)
    return {"data": (np.dtype(np.uint8), (math.prod(shape[:-1]), format.row_bytes(shape[-1])))}


def _scales(w: QTensor) -> list[Array]:
    """The scales that finite input can make overflow or vanish. ggml's FP4 formats have none."""
    if isinstance(w.format, LayerFormat):
        parts = w.format.checked_parts(w.shape)
        return [scale_values(w.parts[part.name]) for part in parts if part.is_scale]
    blocks = w.parts["data"].view(w.row_format.layout)
    return [blocks[field.name] for field in w.row_format.fields if field.type == "float16"]
