"""Convention: on a CPU, a score or a sink of +infinity takes all the weight.

That is the limit of the softmax. qref and PyTorch give NaN, from infinity minus infinity, as
ggml's own tiled kernel does for a larger batch.
"""

import numpy as np
from _ggml import Ggml

g, k, v = Ggml("cpu"), np.ones((2, 32)), np.outer([3, 5], np.ones(32))
k[1, 0] = np.inf
alone, in_a_batch = (g.attend(np.ones((queries, 32)), k, v)[0, 0] for queries in (1, 64))
print(f"the result is {alone} for one query, and {in_a_batch} among 64")
assert alone == 5
assert np.isnan(in_a_batch)
