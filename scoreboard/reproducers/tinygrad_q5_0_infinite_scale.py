"""Limit: a Q5_0 block with an infinite scale decodes to NaN.

It takes `code * d - 16 * d`, where ggml takes `(code - 16) * d` and gets an infinity. With a finite
scale both are exact.
"""

import math
import shutil
import struct
import sys

from tinygrad import Tensor
from tinygrad.llm.gguf import ggml_data_to_tensor

if not shutil.which("clang"):
    sys.exit(77)

Q5_0 = 6
block = Tensor(struct.pack("<e", math.inf) + b"\xff" * 20, device="CPU")
print("15 times infinity is", result := ggml_data_to_tensor(block, 32, Q5_0).flatten().tolist()[0])
assert math.isnan(result)
