"""bitsandbytes.

4 bits    weight [N * K / 2, 1]    absmax [blocks]        int8    weight [N, K]    SCB [N]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import (
    Layer,
    address,
    number,
    numbers,
    read,
    read_float,
    signed_bytes,
)
from qref_triton.formats.layers.terms import Decoded, without_codes


@triton.jit
def decode_bnb(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    flat = n * w.inputs + k
    start = address(w, w.parts.codes, flat >> 1)  # the first of two codes is the high nibble
    codes = number(start, ~flat & 1, 4) if lane.numel == 1 else numbers(start, 0, lane ^ 1, 4)
    block = flat // format.group_size
    if format.nested:
        scale_code = read(w, w.parts.scale_codes, block).to(tl.int32)
        level = read_float(w, w.parts.nested_table, scale_code)
        centred = level * read_float(w, w.parts.nested_scales, block >> 8)
        scale = centred + read_float(w, w.parts.nested_offset, 0)
    else:
        scale = read_float(w, w.parts.scales, block)
    return without_codes(read_float(w, w.parts.levels, codes) * scale)


@triton.jit
def decode_bnb_int8(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes = signed_bytes(address(w, w.parts.codes, n), k, lane)
    largest = read_float(w, w.parts.scales, n)
    return codes.to(tl.float32) * largest * (1 / 127), codes, largest * (1 / 127), 0.0


BNB = Family(
    ("bnb",),
    decode_bnb,
    constants=lambda format: {"kind": None},  # kinds differ only in their levels
    tables=lambda format, inputs: {"levels": format.table},
)
BNB_INT8 = Family(("bnb_int8",), decode_bnb_int8)
