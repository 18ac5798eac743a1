from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes, random_tensor

import qref
from qref.arguments.matmul import plan_matmul
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, TENSOR_CORES

X = np.ones((2, 32), np.float16)
W = random_tensor("q8_0", (3, 32))


def described(shape, dtype="float16"):
    """An array of which nothing can be read but its shape and dtype."""
    return SimpleNamespace(shape=shape, dtype=dtype)


def test_a_fused_batched_call_comes_down_to_plain_products():
    x = torch.empty((2, 5, 32), dtype=torch.bfloat16, device="meta")
    w = [random_tensor("q4_0", (2, 3, 32)), described((2, 0, 32)), described((2, 4, 32))]
    plan = plan_matmul(x, w, bias=described((7,)), arithmetic="sm90", dtype=torch.float32)
    assert (plan.shape, plan.compute_dtype, plan.dtype) == ((2, 5, 7), BFLOAT16, FLOAT32)
    assert [
        (p.part.format.name, p.weight_rows, p.rows, p.part.columns) for p in plan.products()
    ] == [
        ("q4_0", range(3), range(5), range(3)),
        ("q4_0", range(3, 6), range(5, 10), range(3)),
        ("f16", range(4), range(5), range(3, 7)),
        ("f16", range(4, 8), range(5, 10), range(3, 7)),
    ]


@pytest.mark.parametrize(
    ("arithmetic", "compute_dtype", "segment"),
    [("ieee", FLOAT32, 256), ("int8", FLOAT32, 256), ("sm75", FLOAT16, 1024)],
)
def test_defaults(arithmetic, compute_dtype, segment):
    plan = plan_matmul(X, W, arithmetic=arithmetic)
    assert (plan.compute_dtype, plan.dtype, plan.segment) == (compute_dtype, FLOAT16, segment)


def test_a_model_may_stand_for_a_name():
    x, w = qref.numerics.probe_operands("float16")
    model = replace(TENSOR_CORES["sm90"], name="sm90 by eights", step=8)
    out = qref.matmul(x, w, arithmetic=model, dtype="float32")
    assert_same_bytes(out, qref.numerics.dot(x, w, arithmetic=model))
    assert (out != qref.matmul(x, w, arithmetic="sm90", dtype="float32")).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1.0] * 32}, "x must be an array, not list"),
        ({"x": np.ones((2, 32))}, "x must be float32, float16 or bfloat16, not float64"),
        ({"x": np.array(1, np.float16)}, "x needs at least one axis"),
        ({"x": torch.ones(2, 32)}, "reads NumPy arrays; x is a Tensor"),
        ({"w": torch.ones(3, 32)}, "reads NumPy arrays"),
        ({"w": described((3, 32))}, "SimpleNamespace"),
        ({"w": None}, "w must be an array, not NoneType"),
        ({"w": []}, "needs at least one weight"),
        ({"w": np.ones(32)}, r"w must be a matrix \[N, K\], not shape \[32\]"),
        ({"w": np.ones((32, 3))}, r"w has shape \[32, 3\] and x has \[2, 32\].*x @ w.T"),
        ({"w": [W, np.ones((3, 33))]}, r"w\[1\] has shape \[3, 33\]"),
        ({"w": qref.QTensor("f16", (1, 1), {"data": b"00"}, "up")}, "^tensor 'up' has shape"),
        ({"w": np.ones((2, 3, 32))}, r"needs x \[\*batch, M, K\]"),
        ({"x": X[None], "w": [W, np.ones((1, 3, 32))]}, "batch axes differ"),
        ({"w": np.ones((3, 32), np.uint8)}, "packed bytes go in a QTensor"),
        ({"x": described((2**40, 32)), "w": described((2**40, 32))}, "past the limit"),
        ({"bias": np.ones(2, np.float16)}, r"bias must have shape \[3\], not \[2\]"),
        ({"bias": np.ones(3)}, "bias must be float32"),
        ({"bias": 1.0}, "bias must be an array"),
        ({"dtype": "int32"}, "dtype must be float32"),
        ({"compute_dtype": "float64"}, "compute_dtype must be float32"),
        ({"arithmetic": None}, "unknown arithmetic None"),
        ({"arithmetic": "sm90-fp8"}, "for numerics.dot alone"),
        ({"arithmetic": "int8", "w": [W, X]}, r"w\[1\] is f16, and int8 needs"),
        ({"arithmetic": "int8", "compute_dtype": "float16"}, "int8 takes no compute_dtype"),
        ({"arithmetic": "sm90", "x": X.astype("float32")}, "needs a compute_dtype of float16 or"),
        ({"arithmetic": "sm90", "compute_dtype": "float32"}, "bfloat16, not float32"),
        ({"arithmetic": "sm75", "x": X.astype("bfloat16")}, "needs a compute_dtype of float16$"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.matmul(**{"x": X, "w": W, **change})
