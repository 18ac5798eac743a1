"""From numbers to packed bytes, for the formats that declare an encoder."""

import numpy as np

from qref.errors import QrefError
from qref.formats import BlockFormat, Format, QTensor, all_formats, find_format
from qref.numerics import FLOAT32, FLOATS, Array, cast

# Encoding this many blocks at a time bounds the scratch memory.
_SLICE = 2**10


def quantize(x: Array, format: str | Format) -> QTensor:
    """Encode `x`, [..., width] of float32, float16 or bfloat16, in blocks along its last axis.

    The bytes are those of the producer's reference encoder. Where that would store an infinity
    or a NaN, `QrefError` names the value or the block instead.
    """
    format = find_format(format)
    if not isinstance(format, BlockFormat) or format.encode is None:
        choices = [f.name for f in all_formats() if isinstance(f, BlockFormat) and f.encode]
        raise QrefError(f"{format} has no encoder: the choices are {', '.join(choices)}")
    _check_input(x, format)
    values = np.asarray(x).reshape(-1, format.block_size)
    blocks = np.empty(len(values), format.layout)
    for start in range(0, len(values), _SLICE):
        span = slice(start, start + _SLICE)
        widened = cast(values[span], FLOAT32)
        if (bad := _first_non_finite(widened)) is not None:
            place = _place(start * format.block_size + bad, x)
            raise QrefError(
                f"{place} is {widened.flat[bad]}, and {format} holds finite values only"
            )
        with np.errstate(over="ignore", divide="ignore"):
            for name, field in format.encode(widened).items():
                blocks[name][span] = field  # floats round to nearest even
    _check_fields_fit(blocks, format, x)
    return QTensor(format, x.shape, {"data": blocks.view(np.uint8)})


def _check_input(x: Array, format: Format) -> None:
    if not isinstance(x, np.ndarray):
        raise QrefError(f"x must be a NumPy array, not {type(x).__name__}")
    if x.dtype not in FLOATS:
        raise QrefError(f"x must be float32, float16 or bfloat16, not {x.dtype}")
    if x.ndim == 0:
        raise QrefError("x needs at least one axis")
    format.row_bytes(x.shape[-1])


def _check_fields_fit(blocks: Array, format: Format, x: Array) -> None:
    for field in format.fields:
        if field.type == "float16" and (bad := _first_non_finite(blocks[field.name])) is not None:
            place = _place(bad // field.count * format.block_size, x)
            raise QrefError(
                f"the block at {place} is too large for {format}: "
                f"its {field.name} ({field.meaning}) overflows float16"
            )


def _first_non_finite(values: Array) -> int | None:
    found = np.flatnonzero(~np.isfinite(values))
    return int(found[0]) if found.size else None


def _place(flat_index: int, x: Array) -> str:
    return f"x{[int(index) for index in np.unravel_index(flat_index, x.shape)]}"
