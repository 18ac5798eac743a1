"""Convention: on a CPU, K and IQ types quantize activations in blocks of 256.

qref's `int8`, like ggml's CUDA backend, has a scale for each 32. Q8_K has one for each 256, so a
large activation coarsens eight times as many others. Dense rows stay inside the bound all the
same, and rows of a few values of unlike size do not.
"""

import numpy as np
from _ggml import Ggml

g, x, w = Ggml("cpu"), np.zeros((1, 256)), np.zeros((1, 256))
x[0, 0], x[0, 255], w[0, 224:] = 300, 1, 1
by_32, by_256 = (g.run(g.mul_mat(g.tensor(w, type), g.tensor(x)))[0] for type in ("q8_0", "q4_k"))
print(f"a product of 1 is {by_32} under Q8_0 weights and {by_256} under Q4_K")
assert abs(by_32 - 1) < 0.01
assert by_256 == 0
