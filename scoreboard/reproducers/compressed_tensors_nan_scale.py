"""Limit: the MX scale 255 is read as infinity.

The standard makes it NaN, and with it the whole block. It matters only in a checkpoint that holds
such a block, which is not finite either way.
"""

import torch
from compressed_tensors.compressors.mx_utils import decompress_mx_scale

scale = decompress_mx_scale(torch.tensor([255], dtype=torch.uint8))
print("the scale 255 is", scale.item())
assert scale.isinf()
