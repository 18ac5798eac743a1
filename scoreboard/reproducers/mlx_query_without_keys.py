"""Convention: a query that sees no key gets the mean of the values.

A masked score becomes the least finite number, so a row that is all masked has equal weights. qref
and PyTorch give 0. Such a query is padding, whose result a model does not read.
"""

import mlx.core as mx

mx.set_default_device(mx.cpu)
q, k, v = mx.ones((1, 1, 1, 1)), mx.ones((1, 1, 2, 1)), mx.array([1.0, 3.0]).reshape(1, 1, 2, 1)
out = mx.fast.scaled_dot_product_attention(q, k, v, scale=1, mask=mx.array([[False, False]]))
print("with the values 1 and 3 both masked, the result is", out.item())
assert out.item() == 2
