"""Convention: activations in 16 bits round inside as well.

`nn.silu` and `nn.gelu_approx` are chains of operations, each rounded to the input's type, where
PyTorch rounds only the result. Most results move by a step or two. Small ones on the negative side
become 0, because `1 + tanh` cancels and float16's `exp` overflows.
"""

import mlx.core as mx
import mlx.nn as nn

mx.set_default_device(mx.cpu)
mx.disable_compile()  # which changes nothing here, but takes seconds
for function, x, dtype in ((nn.silu, -12, mx.float16), (nn.gelu_approx, -3.5, mx.bfloat16)):
    narrow, once = function(mx.array(x, dtype)), function(mx.array(x, mx.float32)).astype(dtype)
    print(f"at {x}: {narrow.item()}, and rounded once {once.item()}")
    assert narrow.item() == 0 and once.item() < 0
