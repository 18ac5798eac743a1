"""MXFP4 and NVFP4 as ggml packs them. Codes are doubled, so scales are halved.

MXFP4    0 e    1 qs        NVFP4    0 d    4 qs
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import (
    Octet,
    half,
    load_byte,
    load_fields,
    load_nibbles,
    look_up_levels,
)


@triton.jit
def decode_ggml_mxfp4(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_nibbles(block + 1, octet, align=1)
    first, second = look_up_levels(codebook, first, second)
    e = load_byte(block)
    # 2^(e - 128) as bits. The two smallest are subnormal.
    bits = tl.where(e < 2, 0x00200000 + 0x00200000 * e, e - 1 << 23)
    return first, second, bits.to(tl.float32, bitcast=True), 0.0


@triton.jit
def decode_ggml_nvfp4(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    index = 2 * group + (octet >> 1)  # of the 16 values that share a scale and 8 bytes
    first, second = load_fields(block + 4, index, 4 * (octet & 1), 4, align=4)
    first, second = look_up_levels(codebook, first, second)
    d = load_byte(block + index)
    # As the top of a float16, E4M3's fields give 1/256 of their value. The sign is ignored.
    return first, second, tl.where(d == 0x7F, 0.0, half((d & 0x7F) << 7) * 128), 0.0
