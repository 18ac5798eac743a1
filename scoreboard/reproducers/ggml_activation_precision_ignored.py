"""Bug: on a CPU, a request to keep activations in float32 is accepted and ignored.

By `ggml.h`, `ggml_prec_set_src(node, GGML_PREC_F32, 1)` forbids converting them to anything
narrower. The CUDA backend then declines a quantized matmul. The CPU backend says that it supports
it, and quantizes the activations to 8 bits as ever.
"""

import numpy as np
from _ggml import Ggml

g, x, w = Ggml("cpu"), np.zeros((1, 32)), np.zeros((1, 32))
x[0, :2], w[0, 1] = (1000, 1), 127
node = g.mul_mat(g.tensor(w, "q8_0"), g.tensor(x))
assert g.call("prec_set_src", node, 10, 1).value & 1
assert g.call("backend_supports_op", g.backend, node).value & 1
(got,) = g.run(node)
print("127 times 1 is", got)
assert got == 0
