"""Decoding a layer that is stored as several arrays: all of it, or chosen outputs."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.launch import ceil_div
from qref_triton.formats.layers.reading import Layer
from qref_triton.formats.layers.tiles import decode_columns, in_matrix, layer_values
from qref_triton.numerics import missing, rounded, unify_nans
from qref_triton.ops.dequantize.exl3 import exl3_kernel
from qref_triton.ops.rotation import BLOCK
from qref_triton.runtime.launch import Aligned, Launch
from qref_triton.runtime.layers import LayerWeights
from qref_triton.tiles import clamped, span


def layer_decoding(weights: LayerWeights, out: torch.Tensor, ids: torch.Tensor | None) -> Launch:
    """The launch that fills `out` [rows, width]."""
    (rows, width), matrices, decoder = out.shape, 1, weights.decoder
    if ids is None and rows > weights.outputs:
        rows, matrices = weights.outputs, rows // weights.outputs
    layer, target = weights.layer(), (Aligned(out), rows, Aligned(width))
    if weights.is_rotated:
        row_tiles = ceil_div(rows, BLOCK.value) if ids is None else rows
        blocks = (ceil_div(width, BLOCK.value), row_tiles, matrices)
        arguments: tuple[Any, ...] = (layer, decoder, ids, *target)
        return Launch(exl3_kernel, blocks, arguments, registers=168)  # three to a multiprocessor

    height, length, across = decoder.tile
    if ids is None and across > 1 and rows == weights.outputs and rows % 16 == 0:
        blocks = (ceil_div(width, length), ceil_div(rows, height), matrices)
        arguments = (Aligned(layer), decoder, *target, across, height, length)
        return Launch(across_kernel, blocks, arguments)

    bands = decoder.bands if ids is None else 1
    blocks = (ceil_div(width, length), ceil_div(bands * ceil_div(rows, bands), height), matrices)
    folds = math.gcd(bands, height)
    arguments = (layer, decoder, ids, *target, folds, bands // folds, height, length)
    return Launch(layer_kernel, blocks, arguments)


@triton.jit
def _banded(place: tensor, rows: tensor, folds: tl.constexpr, bands: tl.constexpr) -> tensor:
    """The row to make at each place, so that rows which share words of memory come together.

    The matrix is `folds` times `bands` equal bands. A tile holds every fold, and so shares through
    L1. The tiles that follow it have the other bands, and share through L2.
    """
    height = tl.cdiv(rows, folds * bands)
    band = place % folds * bands + place // folds % bands
    return band * rows // (folds * bands) + tl.minimum(place // (folds * bands), height - 1)


@triton.jit
def _store(out: tensor, row: tensor, width: tensor, start: tensor, values: tensor) -> None:
    """out[row, start:] = values. Rows past the edge repeat one, and need no mask."""
    column = tl.arange(0, values.shape[1])[None, :]
    places = out + (row * width + start)[:, None] + column
    tl.store(tl.max_contiguous(places, [1, 8]), values, column < width - start)


@triton.jit
def layer_kernel(
    first_column_tile: tl.int64,
    first_row_tile: tl.int64,
    first_matrix: tl.int32,
    w: Layer,
    decoder: tl.constexpr,
    ids: tensor,
    out: tensor,
    rows: tl.int64,
    width: tl.int64,
    FOLDS: tl.constexpr,
    BANDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """out [matrices, rows, width] = the outputs `ids` of a layer, or `rows` of each matrix."""
    dtype: tl.constexpr = out.dtype.element_ty
    start = (first_column_tile + tl.program_id(0)) * COLUMNS
    first_row, row_count = span(first_row_tile, 1, ROWS, rows)
    matrix = first_matrix + tl.program_id(2)
    if FOLDS * BANDS > 1:
        place = first_row.to(tl.uint32) + tl.arange(0, ROWS).to(tl.uint32)
        first_row, row = 0, _banded(place, rows.to(tl.uint32), FOLDS, BANDS).to(tl.int32)
    else:
        row = clamped(ROWS, row_count)

    if ids is None:
        n = w.first_output + tl.cast(first_row, tl.int32) + row
    else:
        source = tl.load(ids + first_row + row)
        exists = (source >= 0) & (source < w.outputs)
        n = tl.where(exists, source, 0).to(tl.int32)
    values = layer_values(in_matrix(w, matrix), n, start.to(tl.int32), COLUMNS, decoder, dtype)
    values = unify_nans(values)
    if ids is not None:
        values = tl.where(exists[:, None], values, missing(dtype))
    _store(out + (matrix * rows + first_row) * width, row, width, start, values)


@triton.jit
def across_kernel(
    first_column_tile: tl.int32,
    first_row_tile: tl.int32,
    first_matrix: tl.int32,
    w: Layer,
    decoder: tl.constexpr,
    out: tensor,
    rows: tl.int64,
    width: tl.int64,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """out [matrices, rows, width] = a whole layer. A thread takes `RUN` outputs of one input.

    They share the search for that input's place and group, and a run is one wide load.
    """
    dtype: tl.constexpr = out.dtype.element_ty
    start = (first_column_tile + tl.program_id(0)) * COLUMNS
    matrix = first_matrix + tl.program_id(2)
    run = (first_row_tile + tl.program_id(1)) * (ROWS // RUN) + tl.arange(0, ROWS // RUN)
    run = tl.minimum(run, w.outputs // RUN - 1)[:, None, None]
    n = RUN * run + tl.arange(0, RUN)[None, None, :]
    # Broadcast, so that each thread looks up its own inputs and none waits for another.
    k = tl.minimum(start + tl.arange(0, COLUMNS), w.inputs - 1)[None, :, None] + tl.zeros_like(run)
    lane = tl.zeros([1, 1, 1], tl.int32)
    values = decode_columns(in_matrix(w, matrix), n, k, lane, decoder, dtype)[0]
    values = unify_nans(rounded(values, dtype)).permute(0, 2, 1).reshape(ROWS, COLUMNS)
    _store(out + matrix * rows * width, n.reshape(ROWS), width, start, values)
