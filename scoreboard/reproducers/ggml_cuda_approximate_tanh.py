"""Limit: `tanh` is the GPU's approximate instruction.

Under `-use_fast_math`, `tanhf` is `tanh.approx`, whose relative error reaches 1e-5 on an H100.
Softcaps inherit it, and tanh-GELU magnifies it for negative arguments, where 1 + tanh cancels.
"""

import numpy as np
from _ggml import Ggml

g, x = Ggml("cuda"), np.linspace(0.01, 4, 10_000, dtype=np.float32)
error = np.abs(g.run(g.tanh(g.tensor(x))) / np.tanh(x.astype(float)) - 1).max()
print(f"the largest relative error is {error:.2g}, or {error * 2**24:.0f} roundings of float32")
assert 100 * 2**-24 < error < 2**-11
