"""EXL3's trellis. The rotations that make it a weight are in `ops/dequantize/exl3.py`.

trellis [K / 16, N / 16, 16 * bits]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref.formats.exl3_trellis import MULTIPLIERS
from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.reading import Layer, address, funnel
from qref_triton.formats.layers.terms import Decoded, without_codes
from qref_triton.formats.words import half
from qref_triton.instructions import sum_bytes


@triton.jit
def _value(state: tensor, format: tl.constexpr) -> tensor:
    hashed = state * tl.full((), format.multiplier, tl.uint32)
    if format.codebook == "mul1":  # exact until the end
        # 1024 plus the unsigned bytes, times the float16 0x1EEE, plus the float16 0xC931.
        total = sum_bytes(hashed ^ 0x80808080, 1024 + 4 * 128).to(tl.float32)
        value = total * (887 / 2**17) - 10.3828125
    else:
        if format.codebook == "3inst":
            hashed += 64248484
        halves = hashed & 0x8FFF8FFF ^ 0x3B603B60
        value = half(halves) + half(halves >> 16)
    return value.to(tl.float16)


@triton.jit
def decode_trellis(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    k += lane
    words: tl.constexpr = 4 * format.half_bits
    ring = address(w, w.parts.codes, k >> 4).to(tl.pointer_type(tl.uint32)) + (n >> 4) * words
    pair = 16 * (n & 7) + 4 * (k >> 1 & 3) + 2 * (n >> 3 & 1) + (k >> 3 & 1)
    # Two inputs share the 32 bits up to this one. The ring runs down each word from the top.
    last_bit = (pair + 1) * format.half_bits - 1
    last = last_bit >> 5
    before, word = tl.load(ring + tl.where(last == 0, words - 1, last - 1)), tl.load(ring + last)
    both = funnel(before, word, 31 - (last_bit & 31))
    state = tl.where(k & 1 == 0, both >> (format.half_bits + 1) // 2, both) & 0xFFFF
    return without_codes(_value(state, format))


TRELLIS = Family(
    ("exl3", "exl3_trellis"),
    decode_trellis,
    is_input_major=True,
    tile=lambda format: Tile(32, 128),
    constants=lambda format: {
        "half_bits": int(2 * format.bits),
        "multiplier": MULTIPLIERS[format.codebook],
    },
)
