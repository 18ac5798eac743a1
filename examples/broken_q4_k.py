"""A Q4_K decoder ported from the C struct, with one mistake in it. Let qref find it:

    qref conform dequantize/q4_k --kernel examples/broken_q4_k.py:dequantize

Its weights have the right mean, spread and range, so a quick look at them shows nothing wrong.
"""

import numpy as np

BLOCK_BYTES = 144  # half d, half dmin, uint8 scales[12], uint8 qs[128]


def get_scale_min(j, q):
    if j < 4:
        return q[:, j] & 63, q[:, j + 4] & 63
    scale = (q[:, j + 4] & 0xF) | ((q[:, j - 4] >> 6) << 4)
    minimum = (q[:, j + 4] >> 4) | ((q[:, j] >> 6) << 4)
    return scale, minimum


def dequantize(w, dtype):
    blocks = np.ascontiguousarray(w.parts["data"]).reshape(-1, BLOCK_BYTES)
    d, dmin = blocks[:, 0:4].view(np.float16).astype(np.float32).T
    scales, qs = blocks[:, 4:16], blocks[:, 16:]

    codes = np.empty((len(blocks), 256), np.uint8)
    codes[:, 0::2] = qs & 0xF
    codes[:, 1::2] = qs >> 4

    out = np.empty((len(blocks), 256), np.float32)
    for j in range(8):
        scale, minimum = get_scale_min(j, scales)
        group = slice(32 * j, 32 * j + 32)
        out[:, group] = (d * scale)[:, None] * codes[:, group] - (dmin * minimum)[:, None]
    return out.reshape(w.shape).astype(dtype)
