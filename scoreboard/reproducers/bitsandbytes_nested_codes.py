"""Limit: in double quantization, the CPU encoder does not always take the nearest code.

It tells values apart only to about 3 parts in 100,000, so near a midpoint it may take the farther
code, and 0 becomes 0.00002. Its PyTorch backend, which qref follows, takes the nearest. The error
that this adds is negligible, but the bytes differ.
"""

import torch
from _bitsandbytes import F

x = torch.tensor([1.0, 0.0, 0.24062906])
codes, state = F.quantize_blockwise(x, blocksize=256)
nearest = (state.code - x[:, None]).abs().argmin(1)
print("codes", codes.tolist(), "and the nearest are", nearest.tolist())
assert (codes != nearest).tolist() == [False, True, True]
