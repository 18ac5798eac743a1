"""Limit: casts from float64 and wide integers to 16 bits round twice.

They go through float32. A value just past the midpoint of two 16-bit numbers is first rounded onto
it, and then to the even one, which is one step off.
"""

import torch

integer = torch.tensor([2**24 + 2**16 + 1], dtype=torch.int32).bfloat16().item()
double = torch.tensor([1 + 2**-11 + 2**-30], dtype=torch.float64).half().item()
print(f"{integer} should be {2**24 + 2**17}, and {double} should be {1 + 2**-10}")
assert (integer, double) == (2**24, 1)
