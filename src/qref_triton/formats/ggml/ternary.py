"""TQ1_0 and TQ2_0.

TQ1_0    0 qs    48 qh    52 d        TQ2_0    0 qs    64 d
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.ggml.q2_k import two_bits
from qref_triton.formats.words import Octet, centred, load_half, load_word
from qref_triton.instructions import permute


@triton.jit
def _digits(word: tensor, place: tensor) -> tensor:
    """Digit `place` of each byte, which is a base-3 fraction. Products need 16 bits, so the even
    and the odd bytes go separately."""
    power = permute(0x1B090301, 81, place) & 255
    even = ((word & 0x00FF00FF) * power & 0x00FF00FF) * 3
    odd = ((word >> 8 & 0x00FF00FF) * power & 0x00FF00FF) * 3
    return permute(even, odd, 0x7351)


@triton.jit
def decode_tq1_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    # Octets 0 to 19 are five digits of 32 bytes, and 20 to 29 are five digits of 16 bytes. The
    # last two take their four words from four digits of the same 4 bytes.
    index = 4 * group + octet
    start = tl.where(index < 20, 8 * octet, tl.where(index < 30, 32 + 8 * (octet & 1), 48))
    place = tl.where(index < 20, group, tl.where(index < 30, (index >> 1) - 10, 2 * (octet & 1)))
    first = _digits(load_word(block + start, 2), place)
    second_start = tl.where(index < 30, start + 4, start)
    second = _digits(load_word(block + second_start, 2), tl.where(index < 30, place, place + 1))
    return centred(first, 1), centred(second, 1), load_half(block + 52), 0.0


@triton.jit
def decode_tq2_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = two_bits(block, group, octet, align=2)
    return centred(first, 1), centred(second, 1), load_half(block + 64), 0.0
