"""Limit: on a CPU with AVX512-BF16, 4-bit weights under 2^-126 decode to 0 in bfloat16.

The processor's own conversion to bfloat16 takes subnormal numbers for zeros. Decoding to float32
keeps them. No working model comes near.
"""

import sys

import torch
from _bitsandbytes import F

if not torch.cpu._is_avx512_bf16_supported():
    sys.exit(77)


def decoded(dtype):
    codes, state = F.quantize_4bit(torch.ones(1, 64, dtype=dtype), blocksize=64, quant_type="nf4")
    state.absmax[:] = 2.0**-128
    return F.dequantize_4bit(codes, state)[0, 0].item()


print("2^-128 is", wide := decoded(torch.float32), "and", narrow := decoded(torch.bfloat16))
assert (wide, narrow) == (2.0**-128, 0)
