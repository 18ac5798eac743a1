"""Limit: some kernels multiply two scales in float16.

For small batches, Q4_1 multiplies the weights' scale by the activations', and a product under 6e-5
loses bits. For large ones, Q4_K multiplies a block's scale by a group's, and a product over 65,504
is infinite. The other kernel of each type gives the right result.
"""

import numpy as np
from _ggml import Ggml

g = Ggml("cuda")
for type, weight, activation in (("q4_1", 1e-3, 0.03), ("q4_k", 1.5e7, 1)):
    row = np.resize([0, weight], (1, 256))
    w, x = g.tensor(row, type), np.full(256, activation)
    right = g.run(g.get_rows(w, g.tensor([0], "int32"))).astype(float) @ x
    ratios = [g.run(g.mul_mat(w, g.tensor([x] * rows)))[0] / right for rows in (1, 128)]
    print(type, "gives the right product times", *ratios, "for 1 and 128 tokens")
    assert [abs(ratio - 1) < 0.01 for ratio in ratios] == [type == "q4_k", type == "q4_1"]
