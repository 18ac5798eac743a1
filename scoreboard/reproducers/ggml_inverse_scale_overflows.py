"""Limit: blocks of values under 4e-37 are lost when they are quantized.

The codes are the values times 127 over the largest magnitude, and that quotient overflows float32.
A matmul then gives 0. A Q8_0 cache gets codes of -128 under a scale of 0, which decode to 0.
"""

import numpy as np
from _ggml import Ggml

g, sizes = Ggml("cpu"), np.array([1e-36, 1e-37])
w, x = g.tensor(np.full((1, 256), 1000), "q4_k"), g.tensor(np.outer(sizes, np.ones(256)))
ratios = g.run(g.mul_mat(w, x)) / (256_000 * sizes)
print("activations of", sizes, "give the right product times", ratios)
assert abs(ratios[0] - 1) < 0.01
assert ratios[1] == 0
