"""Convention: in double quantization, the CPU encoder gives a block of zeros the code 0.

Its PyTorch backend, which qref follows, writes 127, the code whose value is 0. The block's scale is
0 or next to it, so both decode alike. It happens when all blocks of a weight have one absmax.
"""

import torch
from _bitsandbytes import F

codes, state = F.quantize_blockwise(torch.zeros(256), blocksize=256)
print("the code is", codes[0].item(), "whose value is", state.code[0].item())
assert not codes.any()
