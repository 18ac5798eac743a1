"""Limit: bfloat16 `rsqrt` gives other bits for a short tensor than for a long one.

The scalar loop rounds the root and then its reciprocal, and the vector loop rounds once. So an L2
norm in bfloat16 depends on the size of the batch. Both results are within the bound.
"""

import torch

x = torch.linspace(1, 4, 256).bfloat16()
differ = (x.rsqrt() != torch.stack([each.rsqrt() for each in x])).sum().item()
print(differ, "of 256 values differ")
assert differ > 0
