"""Convention: GGUF weights are decoded to 16 bits in 16-bit arithmetic.

Scales and products are rounded on the way, where ggml decodes in float32 and rounds once. So a
model loaded in float16 or bfloat16 has other last bits in about a tenth to a third of its weights.
Decoded to float32, every type is exact.
"""

import torch
from transformers.integrations.gguf.dequant import dequantize

Q8_0 = 8
scale, codes = torch.tensor([1 + 2**-8], dtype=torch.float16), torch.arange(32, dtype=torch.uint8)
block = torch.cat([scale.view(torch.uint8), codes])
direct, once = dequantize(block, Q8_0, torch.bfloat16), dequantize(block, Q8_0).bfloat16()
print(f"3 times the scale is {direct[3]}, and rounded once it is {once[3]}")
assert direct[3] != once[3]
