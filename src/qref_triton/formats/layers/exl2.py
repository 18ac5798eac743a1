"""EXL2. `k` is a stored position.

q_weight [words, N]    q_scale [groups, N / 8]    q_scale_max [groups]

Nearly every layer of a model has its own mix of widths, so that is a table and not a constant.
"""

import numpy as np
import triton
import triton.language as tl
from triton.language import tensor

from qref.formats.exl2 import Exl2
from qref.numerics import Array
from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.reading import (
    Layer,
    address,
    by_fours,
    in_two_windows,
    read_float,
    window,
)
from qref_triton.formats.layers.terms import Decoded, less_zero
from qref_triton.numerics import round_to


def _tables(format: Exl2, inputs: int) -> dict[str, Array]:
    """int32 [K, 3]: the first bit, the width and the group of each position."""
    places, start, first_group = np.empty((inputs, 3), np.int32), 0, 0
    for bits, size, groups in format.runs:
        run = places[start : start + groups * size if groups else inputs]
        run[:, 1], run[:, 2] = bits, first_group + np.arange(len(run)) // size
        start, first_group = start + len(run), first_group + groups
    places[:, 0] = np.cumsum(places[:, 1]) - places[:, 1]
    return {"places": places}


@triton.jit
def decode_exl2(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    place = address(w, w.parts.places, 0, 3 * k)
    first_bit, bits, group = tl.load(place), tl.load(place + 1), tl.load(place + 2)
    stream, step = address(w, w.parts.codes, 0, n), w.parts.codes.pitch
    if lane.numel == 1:
        codes = window(stream, step, first_bit, bits, True).to(tl.int32) & (1 << bits) - 1
    else:
        codes = in_two_windows(stream, step, first_bit, lane, bits, True)

    root = by_fours(address(w, w.parts.scales, group), n, 4) + 1
    least = round_to(read_float(w, w.parts.largest_scales, 0, group) * (1 / 256), tl.float16)
    scale = round_to((root * root).to(tl.float32) * least, tl.float16)
    return less_zero(codes, 1 << bits - 1, scale, False)


EXL2 = Family(
    ("exl2",),
    decode_exl2,
    is_input_major=True,
    tile=lambda format: Tile(128, 32, across=4),
    constants=lambda format: {"mix": None},  # it is all in the table
    stretches=lambda format, *shape: tuple(run.group_size for run in format.runs),
    tables=_tables,
)
