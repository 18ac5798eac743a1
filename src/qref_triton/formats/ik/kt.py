"""IQ1_KT to IQ4_KT, whose codes are generated from seeds.

IQ1_KT    0 sh        8 ql    40 qh        IQ3_KT    0 scales    4 ql     68 qh
IQ2_KT    0 scales    4 ql                 IQ4_KT    0 shb       32 ql    96 qh
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats import gives_minus_zero
from qref_triton.formats.ik.levels import field, low_bits, split_nibble
from qref_triton.formats.words import EACH, Octet, Pair, load_byte, load_short, load_word
from qref_triton.instructions import permute, sum_bytes


@triton.jit
def _generated(state: tensor) -> Pair:
    """Four steps -> a word of their codes, and the state after them."""
    codes: tl.tuple = ()
    for _ in tl.static_range(4):
        state *= 0xCBAC1FED
        codes += (sum_bytes(state & EACH * 63, -126),)
    front, back = permute(codes[0], codes[1], 0x40), permute(codes[2], codes[3], 0x40)
    return permute(front, back, 0x5410), state


@triton.jit
def _eight_codes(seed: tensor) -> Pair:
    first, state = _generated(seed.to(tl.uint32) + 4096)
    return first, _generated(state)[0]


@triton.jit
def _level(codebook: tensor, index: tensor) -> tensor:
    return tl.load(codebook + index).to(tl.int8).to(tl.float32)


@triton.jit
def decode_ik_iq1_kt(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    run, byte = 4 * group + octet, load_byte(block + group)
    middle = field(block + 40, 2 * (run & 15) + (run >> 4), 4)
    seed = load_byte(block + 8 + run) | middle << 8 | (byte >> 4 + octet & 1) << 12
    first, second = _eight_codes(seed)
    return first, second, _level(codebook, byte & 15), 0.0


@triton.jit
def decode_ik_iq2_kt(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = _eight_codes(load_short(block + 4 + 8 * group + 2 * octet))
    return first, second, _level(codebook, split_nibble(block, group)), 0.0


@triton.jit
def _with_signs(codes: tensor, minuses: tensor) -> tensor:
    """The magnitude of each byte, negated where `minuses` has a 1. Minus zero is -128."""
    below = codes >> 7 & EACH
    magnitudes = (codes ^ 255 * below) + below
    negated = (EACH * 128 - magnitudes) | EACH * 128
    return magnitudes ^ (magnitudes ^ negated) & 255 * minuses


@gives_minus_zero
@triton.jit
def decode_ik_iq3_kt(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = _eight_codes(load_short(block + 4 + 8 * group + 2 * octet))
    first_signs, second_signs = low_bits(block + 68, group, octet, 1, align=4)
    scale = split_nibble(block, group).to(tl.float32)
    return _with_signs(first, first_signs), _with_signs(second, second_signs), scale, 0.0


@triton.jit
def decode_ik_iq4_kt(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    shared = load_word(block + 4 * group, 4)
    words: tl.tuple = ()
    for which in tl.static_range(2):
        within = 2 * octet + which
        run = 8 * group + within
        middle = field(block + 96, 2 * (run & 31) + (run >> 5), 4)
        top = (shared >> 8 + 3 * within & 7) + 8 * (shared & 1)
        words += (_generated((load_byte(block + 32 + run) | middle << 8 | top << 12) + 4096)[0],)
    return words[0], words[1], (shared >> 1 & 127).to(tl.float32) - 64, 0.0
