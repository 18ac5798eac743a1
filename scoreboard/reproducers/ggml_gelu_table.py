"""Limit: on a CPU, float32 GELU is looked up in a table of float16.

`ggml_gelu` and `ggml_geglu` round their argument to float16 and read a float16 result, so 11 bits
are right and tiny values become 0. Below -10 the gated result is 0 whatever it multiplies.
"""

import math

from _ggml import Ggml

g, x = Ggml("cpu"), 2.501
right = x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
(got,) = g.run(g.geglu_split(g.tensor([x]), g.tensor([1])))
print(f"gelu({x}) is {right:.6f}, and ggml gives {got:.6f}")
assert abs(got - right) > 1e-4
assert got == got.astype("float16")
