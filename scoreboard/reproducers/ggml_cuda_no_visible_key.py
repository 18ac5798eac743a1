"""Convention: on a GPU, a query that sees no key gets NaN.

It divides a sum of no values by a sum of no weights. qref and ggml's CPU backend give 0. In causal
attention every query sees its own key.
"""

import numpy as np
from _ggml import Ggml

g, mask, ones = Ggml("cuda"), np.zeros((64, 256)), np.ones((256, 128))
mask[0] = -np.inf
blind, seeing = g.attend(ones[:64], ones, ones, mask)[:2, 0]
print("the result is", blind, "without a key, and", seeing, "with them")
assert np.isnan(blind)
assert abs(seeing - 1) < 0.01
