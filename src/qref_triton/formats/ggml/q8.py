"""Q8_0, Q8_1 and Q8_K.

Q8_0    0 d    2 qs        Q8_1    0 d    2 s    4 qs        Q8_K    0 d    4 qs    260 bsums
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import Octet, load_half, load_pair, load_word


@triton.jit
def decode_q8_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_pair(block + 2, octet, 2)
    return first, second, load_half(block), 0.0


@triton.jit
def decode_q8_1(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_pair(block + 4, octet, 4)
    return first, second, load_half(block), 0.0


@triton.jit
def decode_q8_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_pair(block + 4 + 32 * group, octet, 4)
    return first, second, load_word(block, 4).to(tl.float32, bitcast=True), 0.0
