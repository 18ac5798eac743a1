"""Limit: for small batches, four IQ types drop the fraction of each integer sum.

The kernels for IQ2_XXS, IQ2_XS, IQ2_S and IQ3_XXS apply a group's scale by an integer division,
which rounds toward zero. The loss is under one unit for each 32 weights. The tiled kernels and the
CPU backend keep the fraction, so a token's result depends on the size of its batch.
"""

import numpy as np
from _ggml import Ggml

g = Ggml("cuda")
block = np.zeros(66, np.uint8)  # every group has a scale of 1/8 and the grid's first entry, all 8s
block[:2], block[2] = np.ones(1, np.float16).view(np.uint8), 1  # but this entry starts with 43
w, x = g.packed(block, "iq2_xxs", 256), np.zeros(256)
x[0] = 127  # so that activations are quantized exactly
right = 127 * g.run(g.get_rows(w, g.tensor([0], "int32")))[0]
alone, in_a_batch = (g.run(g.mul_mat(w, g.tensor([x] * rows)))[0] for rows in (1, 64))
print(f"a product of {right} is {alone} for one token, and {in_a_batch} among 64")
assert alone == np.trunc(right) != right
assert abs(in_a_batch - right) < 0.001
