"""Limit: the sum of 32 quantized activations is kept in float16.

Types with a minimum multiply it by that sum, which is infinite once a block's activations average
2,048, although the product itself may be small. This is the catalogue's `q8_1-sum-overflows`.
"""

import numpy as np
from _ggml import present

for g in present("cpu", "cuda"):
    w = g.tensor(np.full((1, 256), 0.001), "q4_1")
    under, over = g.run(g.mul_mat(w, g.tensor(np.outer([2000, 2100], np.ones(256)))))
    print(f"products of 512 and 537.6 are {under} and {over}")
    assert np.isfinite(under)
    assert not np.isfinite(over)
