"""Limit: float32 numbers under 2^-126 count as 0.

The CUDA backend is built with `-use_fast_math`, which flushes subnormal arguments and results of
every float32 operation. It shows in scalings, activations, norms and MXFP4's two least scales.
"""

from _ggml import Ggml

g = Ggml("cuda")
normal, subnormal = g.run(g.scale(g.tensor([2e-38, 1e-38]), 1000.0))
print("1000 times 2e-38 and 1e-38 are", normal, "and", subnormal)
assert normal > 0
assert subnormal == 0
