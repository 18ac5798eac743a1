"""Bug: on x86, float32 GELU overflows from 2^127 on, and gives NaN for infinity.

GELU of a large x is x. `F.gelu` hands contiguous tensors to oneDNN, whose result overflows. With
oneDNN turned off, PyTorch's own kernel gives the finite answer. No working model comes near.
"""

import platform
import sys

import torch
import torch.nn.functional as F

if platform.machine() not in ("x86_64", "AMD64"):
    sys.exit(77)

x = torch.tensor([2.0**127, torch.inf] * 8)
with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
    own = F.gelu(x)
print("oneDNN gives", F.gelu(x)[:2].tolist(), "and PyTorch's kernel", own[:2].tolist())
assert F.gelu(x)[0].isinf() and F.gelu(x)[1].isnan() and own[0] == x[0]
