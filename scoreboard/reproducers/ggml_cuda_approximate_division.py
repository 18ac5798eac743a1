"""Limit: a Q8_0 cache that a GPU writes has a few codes that differ from the portable encoder's.

Under `-use_fast_math`, the inverse of the scale is approximate, which moves values that lie within
a rounding of midway between two codes. That is about one code in two million.
"""

import numpy as np
from _ggml import TYPES, Ggml

g, x = Ggml("cuda"), np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
portable = g.run(g.tensor(x, "q8_0"), dtype="int8").reshape(-1, 34)[:, 2:]
cache = g.set_rows(
    g.new_tensor_2d(TYPES["q8_0"], *x.shape), g.tensor(x), g.tensor(range(4096), "int32")
)
steps = g.run(cache, dtype="int8").reshape(-1, 34)[:, 2:] - portable.astype(int)
print(np.count_nonzero(steps), "of", x.size, "codes differ")
assert np.abs(steps).max() == 1
