"""Limit: decoding MX to float16 rounds the scale to float16 first.

A scale of 2^16 or more becomes infinite, so a zero element gives NaN and a small one infinity,
where the product would fit. One below 2^-24 becomes 0. Its encoder takes no float16, and bfloat16
has the range.
"""

import torch
from torchao.prototype.mx_formats.mx_tensor import to_dtype

elements = torch.tensor([[0.0, 0.5] * 16]).to(torch.float8_e4m3fn)
scale = torch.tensor([[127 + 16]], dtype=torch.uint8)
values = to_dtype(elements, scale, torch.float8_e4m3fn, 32, torch.float16)[0, :2]
print("0 and 32768 are decoded as", values.tolist())
assert values[0].isnan() and values[1].isinf()
