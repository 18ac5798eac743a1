"""Bug: the fused router names one expert several times if too few logits are above -infinity.

It marks a chosen expert with -infinity, and then finds it again among the others that have that
logit. It takes a router that chooses before its softmax, as gpt-oss's does, and masked logits.
"""

import numpy as np
from _ggml import Ggml

g = Ggml("cuda")
logits = g.tensor([[1] + [-np.inf] * 31])
ids = g.argsort_top_k(logits, 4)
weights = g.get_rows(g.reshape_3d(logits, 1, 32, 1), ids)
weights = g.reshape_3d(g.soft_max(g.reshape_2d(weights, 4, 1)), 1, 4, 1)
chosen = g.run(weights, g.cont(ids), dtype="int32")
print("the four best experts are", chosen)
assert len(set(chosen)) < 4
