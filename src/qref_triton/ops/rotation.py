"""EXL3's rotation by blocks of 128, and its scales. They apply to a weight, or around a product."""

import math

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.reading import Layer, Part, address, number, read_float

BLOCK = tl.constexpr(128)
NORMALIZER = tl.constexpr(1 / math.sqrt(128))


@triton.jit
def butterfly_stages(values: tensor, stages: tl.constexpr) -> tensor:
    """The next `stages` strides along the rows of [rows, 128].

    Each stage pairs neighbours and moves that bit of the index to the top. So the next stride's
    pairs are neighbours in their turn, and after all seven everything is back in its place.
    """
    rows: tl.constexpr = values.shape[0]
    for _ in tl.static_range(stages):
        low, high = values.reshape(rows, BLOCK // 2, 2).split()
        values = tl.join(low + high, low - high).permute(0, 2, 1).reshape(rows, BLOCK)
    return values


@triton.jit
def rotated(values: tensor) -> tensor:
    """float32 [rows, 128] @ H."""
    return butterfly_stages(values, 7) * NORMALIZER


@triton.jit
def input_scales(w: Layer, k: tensor, format: tl.constexpr) -> tensor:
    return (
        _signs(w, w.parts.input_signs, k)
        if format.signs
        else read_float(w, w.parts.input_scales, k)
    )


@triton.jit
def output_scales(w: Layer, n: tensor, format: tl.constexpr) -> tensor:
    return (
        _signs(w, w.parts.output_signs, n)
        if format.signs
        else read_float(w, w.parts.output_scales, n)
    )


@triton.jit
def _signs(w: Layer, part: Part, index: tensor) -> tensor:
    return (1 - 2 * number(address(w, part, 0), index, 1)).to(tl.float32)
