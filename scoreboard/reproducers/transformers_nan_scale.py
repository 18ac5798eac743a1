"""Limit: gpt-oss's MXFP4 decoder reads the scale 255 as 2^128.

The standard makes it NaN, and with it the whole block. Here such a block is infinite, zero or even
finite. It matters only in a checkpoint that holds one.
"""

import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

blocks = torch.full((1, 1, 1, 16), 0x21, dtype=torch.uint8)  # 0.5, then 1
values = convert_moe_packed_tensors(blocks, torch.full((1, 1, 1), 255, dtype=torch.uint8))
print("0.5 and 1 under the scale 255 are", values.flatten()[:2].tolist())
assert not values.isnan().any()
