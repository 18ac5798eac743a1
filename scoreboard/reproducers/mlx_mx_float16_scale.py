"""Limit: decoding MX to float16 rounds the scale to float16 first.

A scale of 2^16 or more becomes infinite, so a zero element gives NaN and a small one infinity,
where the product would fit. The default, bfloat16, has the range.
"""

import math

import mlx.core as mx

mx.set_default_device(mx.cpu)
codes = mx.full((1, 4), 0x10101010, mx.uint32)  # 0, then 0.5
scale = mx.array([[127 + 16]], mx.uint8)
zero, half = mx.dequantize(codes, scale, mode="mxfp4", dtype=mx.float16)[0, :2].tolist()
print("0 and 32768 are decoded as", zero, "and", half)
assert math.isnan(zero) and math.isinf(half)
