"""The arguments of `quantize`."""

from typing import Any

import numpy as np

from qref.arguments.arrays import float_dtype, shape_of
from qref.encoders.ggml import ENCODERS
from qref.encoders.ggml.fallback import fallback_for
from qref.encoders.layers import rules_of
from qref.errors import QrefError
from qref.formats import BlockFormat, Format, LayerFormat, PlainFormat, find_format
from qref.numerics import as_dtype


def quantize_format(x: Any, name: str | Format, importance: Any, fallback: bool) -> Format:
    """The format that `x` will have, once shapes and dtypes are seen to suit it."""
    format, shape = find_format(name), shape_of("x", x)
    if not shape:
        raise QrefError("x needs at least one axis")
    if isinstance(format, BlockFormat):
        if format.name not in ENCODERS:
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


def quantize_rule(format: Format, rule: str | None) -> str:
    """The name of the encoder to use. Each of ggml's types has only one."""
    rules = list(rules_of(format)) if isinstance(format, LayerFormat) else ["ggml"]
    if not rules:
        raise QrefError(f"{format} has no encoder")
    if rule is not None and rule not in rules:
        raise QrefError(f"{format} has no rule {rule!r}: the choices are {', '.join(rules)}")
    return rule or rules[0]


def _fitting(format: BlockFormat, width: int, fallback: bool) -> Format:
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
    elif (format.name, dtype) != ("f64", np.float64):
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
