"""The arguments of `quantize`."""

from typing import Any

import numpy as np

from qref.arguments.arrays import float_dtype, shape_of
from qref.config.fields import positive
from qref.encoders.ggml import CACHE_ENCODERS, CACHE_RULE, ENCODERS
from qref.encoders.ggml.fallback import fallback_for
from qref.encoders.ik import IK_ENCODED
from qref.encoders.layers import rules_of
from qref.errors import QrefError
from qref.formats import BlockFormat, CacheFormat, Format, LayerFormat, PlainFormat, find_format
from qref.formats.exl2 import Exl2
from qref.formats.exl3 import Exl3
from qref.numerics import Array, as_dtype


def quantize_format(x: Any, name: str | Format, importance: Any, fallback: bool) -> Format:
    """The format that `x` will have, once shapes and dtypes are seen to suit it."""
    format, shape = find_format(name), shape_of("x", x)
    if not shape:
        raise QrefError("x needs at least one axis")
    if isinstance(format, BlockFormat):
        if format.name not in ENCODERS and format not in IK_ENCODED:
            raise QrefError(f"{format} has no encoder")
        format = _fitting(format, shape[-1], fallback)
    _check_dtype(x, format)
    if importance is not None:
        _check_importance(importance, shape)
    elif format.name in ENCODERS and ENCODERS[format.name].importance == "required":
        raise QrefError(
            f"{format} needs an importance matrix: pass importance=, one number for each of "
            f"the {shape[-1]} columns, such as the mean square of that input's activations"
        )
    return format


def quantize_rule(format: Format, rule: str | None, importance: Any = None) -> str:
    """The name of the encoder to use."""
    if isinstance(format, LayerFormat):
        rules = list(rules_of(format))
    elif isinstance(format, CacheFormat):
        rules = ["vllm" if format.shared else "exllama"]
    elif format in IK_ENCODED:
        rules = ["ik-nearest"]
    else:
        rules = ["ggml", CACHE_RULE] if format.name in CACHE_ENCODERS else ["ggml"]
    if importance is not None and (rule == CACHE_RULE or isinstance(format, CacheFormat)):
        raise QrefError("a KV cache is written without an importance matrix")
    if isinstance(format, Exl2 | Exl3):
        raise QrefError(f"{format} is written from activations: use qref.quantize_calibrated")
    if not rules:
        raise QrefError(f"{format} has no encoder")
    if importance is not None and isinstance(format, LayerFormat):
        raise QrefError(f"importance is for GGML types, and {format} is rounded without it")
    if importance is not None and format in IK_ENCODED:
        raise QrefError(f"{format} is rounded to nearest, without an importance matrix")
    if rule is not None and rule not in rules:
        raise QrefError(f"{format} has no rule {rule!r}: the choices are {', '.join(rules)}")
    return rule or rules[0]


def quantize_scale(format: Format, scale: Any) -> Any:
    """An FP8 cache's "scale" part: float32 [], on the host unless it was given on a device.

    Other formats find their own scales, and get None.
    """
    if not (isinstance(format, CacheFormat) and format.shared):
        if scale is not None:
            raise QrefError(f"{format} takes no scale=, which is for FP8 caches such as kv.e4m3")
        return None
    if hasattr(scale, "dtype") and not isinstance(scale, np.generic):
        if (given := f"{as_dtype(scale.dtype)} {list(scale.shape)}") != "float32 []":
            raise QrefError(f"scale must be a number or a float32 array of no axes, not {given}")
        if not isinstance(scale, np.ndarray):
            return scale
        scale = scale.item()
    return np.array(1 if scale is None else positive("scale", scale), np.float32)


def require_finite(x: Array, matrix: tuple[int, ...] = ()) -> None:
    """Refuse an infinity or a NaN in a host array, or in the `matrix` of it with that index."""
    is_finite = np.isfinite(x[matrix])
    if not is_finite.all():
        at = (*matrix, *map(int, np.unravel_index(is_finite.argmin(), is_finite.shape)))
        raise QrefError(f"x{list(at)} is {x[at]}, and only finite values can be quantized")


def _fitting(format: BlockFormat, width: int, fallback: bool) -> Format:
    """`format` if its blocks fill a row of `width`, or else its fallback if that is allowed."""
    other = fallback_for(format, width)
    if other == format or (other and fallback):
        return other
    advice = f"fallback=True gives {other}, as in llama.cpp" if other else "it has no fallback"
    raise QrefError(
        f"a row of {width} values is no multiple of {format}'s block of {format.block_size}: "
        f"{advice}"
    )


def _check_dtype(x: Any, format: Format) -> None:
    dtype = as_dtype(x.dtype)
    if isinstance(format, PlainFormat) and format.dtype.kind == "i":
        if dtype.kind not in "iu":
            raise QrefError(f"x must be integers for {format}, not {dtype}")
    elif format.name != "f64" or dtype != np.float64:
        float_dtype("x", dtype)


def _check_importance(importance: Any, shape: tuple[int, ...]) -> None:
    """One vector for all the rows, or one for each matrix of a stack, such as each expert."""
    given, choices = shape_of("importance", importance), {shape[-1:], (*shape[:-2], shape[-1])}
    float_dtype("importance", importance.dtype)
    if given not in choices:
        wanted = " or ".join(str(list(choice)) for choice in sorted(choices, key=len))
        raise QrefError(
            f"importance has shape {list(given)}, and x of {list(shape)} takes {wanted}"
        )
