"""From numbers to packed bytes. The encoders are in `qref.encoders`."""

import math
from typing import Any

import numpy as np

from qref.arguments.quantize import quantize_format, quantize_rule, quantize_scale, require_finite
from qref.encoders.caches import encode_cache
from qref.encoders.declaration import Blocks, Encoder, Overflow
from qref.encoders.ggml import CACHE_ENCODERS, CACHE_RULE, ENCODERS
from qref.encoders.ggml.arithmetic import row_totals
from qref.encoders.ik import encode_q6_0, encode_q8_kv
from qref.encoders.layers import rules_of
from qref.encoders.plain import encode_plain
from qref.errors import QrefError
from qref.formats import BlockFormat, CacheFormat, Format, LayerFormat, PlainFormat, QTensor
from qref.formats.ik.linear import Q6_0, Q8_KV
from qref.formats.selection import slices
from qref.numerics import FLOAT32, Array, cast
from qref.ops.rows import cut, require_host

# Encoding this many values at a time bounds the scratch memory.
_SLICE = 2**17
# Values are checked in larger slices, for speed: once glibc has freed an array of this size, it
# keeps a search's smaller temporaries too. Returning each to the system costs more than the search.
_CHECKED_SLICE = 2**21

# No float16 scale reaches this far, and a search that tried would overflow float32 unnoticed.
_SEARCH_LIMIT = 2**30
_IMPORTANCE_LIMIT = 2**48


def quantize(
    x: Array,
    format: str | Format,
    importance: Array | None = None,
    *,
    fallback: bool = False,
    rule: str | None = None,
    scale: float | Array | None = None,
) -> QTensor:
    """Encode `x`, [..., width] of float32, float16 or bfloat16, in blocks along its last axis.

    The bytes are those of the producer's encoder. Where that would store an infinity or a NaN,
    `QrefError` names the value or the block instead.

    `importance` says how much the error in each column counts: [width], or one such vector for
    each matrix of a stack. With `fallback`, rows that are no multiple of the format's block get
    the format that llama.cpp would give them.

    Where several programs write a format, `rule` names the one whose scales and ties to follow.

    The `kv.*` formats refuse no value. Those in FP8 hold x / `scale`, which is 1 by default.
    """
    format = quantize_format(x, format, importance, fallback)
    rule, scale = quantize_rule(format, rule, importance), quantize_scale(format, scale)
    require_host(x=x, importance=importance, scale=scale)
    if isinstance(format, CacheFormat):
        return _quantize_cache(np.asarray(x), format, scale)
    if isinstance(format, LayerFormat):
        return _quantize_layers(np.asarray(x), format, rule)
    if not isinstance(format, BlockFormat | PlainFormat):
        raise QrefError(f"{format} has no encoder")
    if importance is not None:
        importance = _checked_importance(cast(np.asarray(importance), FLOAT32))
    return _quantize_rows(np.asarray(x), format, rule, importance)


@np.errstate(all="ignore")  # a search divides by zero in groups that it then discards
def _quantize_rows(
    x: Array, format: BlockFormat | PlainFormat, rule: str, importance: Array | None
) -> QTensor:
    """The formats of GGUF, which are one array of bytes."""
    size = math.prod(x.shape[:-1]) * format.row_bytes(x.shape[-1])
    w = QTensor(format, x.shape, {"data": np.empty(size, np.uint8)})
    matrix = x.reshape(w.rows, w.width)
    _check_values(w, matrix)
    if isinstance(format, PlainFormat):
        _fill_plain(w, format, matrix)
    elif format == Q6_0:
        _fill_blocks(w, format, Encoder(encode_q6_0), matrix, None)
    elif format == Q8_KV:
        _fill_q8_kv(w, matrix)
    else:
        encoders = CACHE_ENCODERS if rule == CACHE_RULE else ENCODERS
        _fill_blocks(w, format, encoders[format.name], matrix, importance)
    return w


@np.errstate(all="ignore")  # what overflows is refused below
def _quantize_layers(x: Array, format: LayerFormat, rule: str) -> QTensor:
    """A matrix at a time, since a scale may depend on all of it."""
    parts, encode = format.checked_parts(x.shape), rules_of(format)[rule]
    stored = {part.name: np.zeros((*x.shape[:-2], *part.shape), part.dtype) for part in parts}
    for matrix in np.ndindex(x.shape[:-2]) if x.size else ():
        require_finite(x, matrix)
        numbers = encode(x[matrix])
        for part in parts:
            if part.is_scale and not np.isfinite(numbers[part.holds]).all():
                sizes = np.abs(cast(x[matrix], FLOAT32))
                at = (*matrix, *map(int, np.unravel_index(sizes.argmax(), sizes.shape)))
                raise QrefError(
                    f"{format} cannot hold x: its {part.name} overflows {part.dtype}. "
                    f"The largest value is x{list(at)}, {x[at]!s}"
                )
            stored[part.name][matrix] = part.pack(numbers[part.holds])
    return QTensor(format, x.shape, stored)


def _quantize_cache(x: Array, format: CacheFormat, scale: Any) -> QTensor:
    parts = {name: np.empty(shape, dtype) for name, (dtype, shape) in format.parts(x.shape).items()}
    blocks, step = x.reshape(-1, format.block_size), _SLICE // format.block_size
    for chunk in cut(range(len(blocks)), step):
        fields = encode_cache(blocks[chunk], format, scale)
        for field in format.fields:
            stored = parts[field.name].reshape(-1, field.count)
            stored[chunk] = fields[field.name].reshape(-1, field.count)
    return QTensor(format, x.shape, parts | ({"scale": scale} if format.shared else {}))


def _checked_importance(importance: Array) -> Array:
    # The least and the largest value decide. If there is a NaN, either search finds it.
    for find in (np.argmin, np.argmax) if importance.size else ():
        at = np.unravel_index(find(importance), importance.shape)
        if not 0 <= importance[at] <= _IMPORTANCE_LIMIT:
            raise QrefError(
                f"importance{list(map(int, at))} is {importance[at]!s}, and must be from 0 to 2^48"
            )
    return importance


def _check_values(w: QTensor, x: Array) -> None:
    """Refuse a value that cannot be stored before the encoding starts, which may take minutes."""
    searched = w.format.name in ENCODERS and ENCODERS[w.format.name].importance != "ignored"
    for rows, columns in slices(w, _CHECKED_SLICE):
        values = x[rows, columns]
        fits = np.abs(cast(values, FLOAT32)) < _SEARCH_LIMIT if searched else np.isfinite(values)
        if not fits.all():
            place, value = _place(w, rows, columns, int(fits.argmin())), values.flat[fits.argmin()]
            if np.isfinite(value):
                raise QrefError(f"{place} is {value!s}: {w.format}'s scale would overflow float16")
            raise QrefError(f"{place} is {value}, and only finite values can be quantized")


def _fill_plain(w: QTensor, format: PlainFormat, x: Array) -> None:
    for rows, columns in slices(w, _SLICE):
        values = x[rows, columns]
        stored, fits = encode_plain(values, format.dtype)
        if not fits.all():
            place = _place(w, rows, columns, int(fits.argmin()))
            raise QrefError(f"{place} is {values.flat[fits.argmin()]!s}, which overflows {format}")
        w.parts["data"].view(format.dtype)[rows, columns] = stored


def _fill_q8_kv(w: QTensor, x: Array) -> None:
    """Whole rows at a time, since a scale depends on all of its row."""
    step = max(1, _SLICE // max(1, w.width))
    for rows in cut(range(w.rows), step):
        w.parts["data"][rows] = encode_q8_kv(cast(x[rows], FLOAT32))


def _fill_blocks(
    w: QTensor, format: BlockFormat, encoder: Encoder, x: Array, importance: Array | None
) -> None:
    size = format.block_size
    reads_rows = encoder.reads_rows and importance is not None
    mean_squares = _row_mean_squares(w, x) if reads_rows else None
    for rows, columns in slices(w, _SLICE):
        values = cast(x[rows, columns], FLOAT32)
        blocks = Blocks(
            values.reshape(-1, size),
            None if importance is None else _importance_of_blocks(importance, w, rows, columns),
            None if mean_squares is None else mean_squares[rows].repeat(values.shape[1] // size),
        )
        try:
            fields = encoder.encode(blocks)
        except Overflow as overflow:
            raise QrefError(
                f"the block at {_place(w, rows, columns, overflow.block * size)} is too large for "
                f"{format}: its {overflow.quantity} overflows float16"
            ) from None
        span = slice(columns.start // size, columns.stop // size)
        records = w.parts["data"].view(format.layout)[rows, span]
        for field in format.fields:
            records[field.name] = fields[field.name].reshape(*records.shape, field.count)


def _importance_of_blocks(importance: Array, w: QTensor, rows: slice, columns: slice) -> Array:
    """[blocks, block size] for a slice, in which each row takes the vector of its own matrix."""
    vectors = importance.reshape(-1, w.width)[:, columns]
    matrices = np.arange(*rows.indices(w.rows)) // (w.rows // len(vectors))
    return vectors[matrices].reshape(-1, w.row_format.block_size)


def _row_mean_squares(w: QTensor, x: Array) -> Array:
    """float32 [rows]. A row may span many slices, and its sum runs on from one to the next."""
    sums = np.zeros(w.rows, np.float32)
    for rows, columns in slices(w, _SLICE):
        sums[rows] = row_totals(np.square(cast(x[rows, columns], FLOAT32)), start=sums[rows])
    return sums / np.float32(w.width)


def _place(w: QTensor, rows: slice, columns: slice, index: int) -> str:
    """Element `index` of a slice, as in "x[2, 40]". A slice is whole rows, or part of one."""
    flat = rows.start * w.width + columns.start + index
    return f"x{[int(each) for each in np.unravel_index(flat, w.shape)]}"
