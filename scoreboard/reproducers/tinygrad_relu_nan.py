"""Convention: ReLU of NaN is 0.

It is `(x > 0).where(x, 0)`. qref and PyTorch pass the NaN on, so that an earlier fault shows.
"""

import math
import shutil
import sys

from tinygrad import Tensor

if not shutil.which("clang"):
    sys.exit(77)

print("relu(nan) is", result := Tensor([math.nan], device="CPU").relu().item())
assert result == 0
