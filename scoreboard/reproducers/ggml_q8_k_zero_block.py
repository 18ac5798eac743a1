"""Bug: a Q8_K block of zeros keeps whatever its sums held before.

The encoder leaves early, having written the scale and the codes. Products are unharmed, since the
sums are multiplied by a scale of 0, but the block's bytes depend on what was in memory.
"""

import ctypes

import numpy as np
from _ggml import Ggml

x, block = np.zeros(256, np.float32), np.full(4 + 256 + 32, 7, np.uint8)
Ggml("cpu").library.quantize_row_q8_K(x.ctypes, block.ctypes, ctypes.c_int64(256))
print("the sums of sixteen zeros are", block[260:].view(np.int16))
assert block[260:].all()
