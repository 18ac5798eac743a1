"""Bug: on a CPU with AVX-512, 4-bit weights take the wrong scales if a row is not whole blocks.

Blocks run on from one row into the next, but the AVX-512 decoder finds a scale as if each row
started a block. It runs where the width is a multiple of 16, so a layer of 352 inputs in blocks of
64 comes back with the scales of other blocks, and its product is wrong with no error.
"""

import sys

import torch
from _bitsandbytes import F

if torch.backends.cpu.get_cpu_capability() != "AVX512":
    sys.exit(77)

# Two rows of 96 are three blocks, and each block is constant, so NF4 holds it exactly.
weight = torch.tensor([1.0, 2.0, 4.0]).repeat_interleave(64).reshape(2, 96)
back = F.dequantize_4bit(*F.quantize_4bit(weight, blocksize=64, quant_type="nf4"))
print("the second row is", weight[1, ::32].tolist(), "and comes back as", back[1, ::32].tolist())
assert (weight[1, ::32].tolist(), back[1, ::32].tolist()) == ([2, 4, 4], [2, 2, 4])
