"""Limit: quantized activations have float16 scales.

A block's scale is its largest magnitude over 127, kept in float16. Under 0.008 the scale is
subnormal and loses bits, under 4e-6 the whole block is 0, and over 8.3e6 it is infinite. The
activations between an expert's two products are the likeliest to be that small.
"""

import numpy as np
from _ggml import present

for g in present("cpu", "cuda"):
    sizes = np.array([1, 1e-5, 1e-6, 1e7])
    x = g.tensor(np.outer(sizes, np.ones(256)))
    ratios = g.run(g.mul_mat(g.tensor(np.ones((1, 256)), "q8_0"), x)) / (256 * sizes)
    print("activations of", sizes, "give the right product times", ratios)
    assert abs(ratios[0] - 1) < 0.001
    assert abs(ratios[1] - 1) > 0.1
    assert ratios[2] == 0
    assert not np.isfinite(ratios[3])
