"""Convention: a NaN is dropped where ggml takes a maximum or a minimum.

ReLU, `ggml_clamp` and the floor of `ggml_l2_norm` follow C's `fmaxf` or a bare comparison, where
PyTorch keeps the NaN. So does the search for a block's largest activation before a quantized
matmul: a row of x that holds a NaN can give finite products, which hides the fault that made it.
"""

import numpy as np
from _ggml import present

for g in present("cpu", "cuda"):
    row = np.ones((1, 256))
    row[0, -1] = np.nan
    x = g.tensor(row)
    results = {
        "relu": g.run(g.relu(x))[-1],
        "clamp": g.run(g.clamp(x, -2.0, 2.0))[-1],
        "l2_norm, beside the NaN": g.run(g.l2_norm(x, 1e-6))[0],
        "mul_mat": g.run(g.mul_mat(g.tensor(np.ones((1, 256)), "q4_k"), x))[0],
    }
    print(results)
    assert np.isfinite(list(results.values())).all()
