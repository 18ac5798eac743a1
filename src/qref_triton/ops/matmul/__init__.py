"""x @ w.T. From `call.py` a call goes through `product.py` to `schedule.py`, which plans the dot.

The kernels are in `floats.py` and `int8/`, their tiles in `ladders.py`, and what some formats do
before and after the dot in `transforms.py`.

With few rows, weights are decoded as they are read, and each segment of K has programs of its own.
With many, a slice of the weights is decoded into scratch for a kernel that knows no formats.
Within an arithmetic, every route gives the same bytes.
"""
