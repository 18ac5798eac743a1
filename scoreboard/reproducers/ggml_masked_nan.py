"""Limit: a NaN in a masked slot of the cache reaches every query.

The tiled kernels add the mask to the scores and multiply the values by weights of 0, and neither
hides a NaN. This is the catalogue's `masked-values-times-nan`. llama.cpp clears its cache when it
makes it, so only a NaN that some token has written can spread.
"""

import numpy as np
from _ggml import present

for g in present("cpu", "cuda"):
    q, k, v, mask = (
        np.ones((64, 128)),
        np.ones((256, 128)),
        np.ones((256, 128)),
        np.zeros((64, 256)),
    )
    v[-1], mask[:, -1] = np.nan, -np.inf
    out = g.attend(q, k, v, mask)
    print(f"{np.isnan(out).sum()} of {out.size} results are NaN, and all should be 1")
    assert np.isnan(out).all()
