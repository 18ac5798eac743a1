"""Bug: on a GPU, xIELU is NaN below -2e19 and at +infinity.

The kernel computes both branches and adds them under weights of 0 and 1. Where the other branch
overflows, that is 0 times infinity. The CPU backend chooses one branch.
"""

import numpy as np
from _ggml import Ggml

g = Ggml("cuda")
near, far = g.run(g.xielu(g.tensor([-1e19, -1e20]), 0.0, 0.0, 0.5, -1e-6))
print("xielu of -1e19 and -1e20 are", near, "and", far)
assert np.isfinite(near)
assert np.isnan(far)
