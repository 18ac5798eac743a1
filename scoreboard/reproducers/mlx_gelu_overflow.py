"""Limit: GELU overflows from 2^127 on.

`nn.gelu` takes x · (1 + erf) before it halves. No working model comes near.
"""

import mlx.core as mx
import mlx.nn as nn

mx.set_default_device(mx.cpu)
mx.disable_compile()  # which changes nothing here, but takes seconds
print("gelu(2^127) is", result := nn.gelu(mx.array(2.0**127)).item())
assert result == float("inf")
