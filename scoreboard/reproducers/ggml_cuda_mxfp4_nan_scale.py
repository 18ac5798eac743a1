"""Convention: on a GPU, MXFP4's scale byte 255 is NaN.

That is the OCP's reading, which CUDA's conversion has from release 12.8. ggml's C code, which qref
follows, reads it as the next power of two. No encoder of finite values writes it.
"""

import numpy as np
from _ggml import Ggml

g = Ggml("cuda")
w = g.packed([255, *[0x11] * 16] * 8, "mxfp4", 256)
got = g.run(g.get_rows(w, g.tensor([0], "int32")))[0]
print("the C code gives 2^127, and the GPU", got)
assert np.isnan(got)
