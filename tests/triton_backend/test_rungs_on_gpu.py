"""Every rung of every ladder on a real card, also as the code that older cards get."""

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes, weights

import qref
import qref_triton
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from qref.numerics.dots import find_arithmetic
from qref_triton.ops.matmul.ladders import ladder

pytestmark = pytest.mark.gpu


def assert_every_rung_is_exact(arithmetic, format, width, dtype):
    if arithmetic == "native":
        arithmetic = qref_triton.native_arithmetic()
    x, w = activations((19, width), dtype), weights(format, (70, width))
    options = {"arithmetic": arithmetic, "dtype": np.float32, "bias": activations((70,), dtype)}
    if arithmetic != "int8" and dtype == FLOAT32:
        options["compute_dtype"] = FLOAT16
    expected = qref.matmul(x, w, **options)
    for rung in ladder(find_arithmetic(arithmetic)):
        with force_rung(rung.name):
            assert_same_bytes(qref_triton.matmul(x, w, **options), expected)


@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "native"])
@pytest.mark.parametrize(
    ("format", "width", "dtype"),
    [
        ("q4_k", 2304, FLOAT32),
        ("q2_k", 1280, FLOAT16),
        ("iq3_s", 1280, BFLOAT16),
        ("q8_0", 1056, FLOAT16),
        ("mxfp4", 1120, BFLOAT16),
    ],
    ids=str,
)
def test_every_rung(arithmetic, format, width, dtype):
    assert_every_rung_is_exact(arithmetic, format, width, dtype)


@pytest.mark.parametrize(
    ("arch", "arithmetic"), [("sm_75", "ieee"), ("sm_75", "int8"), ("sm_80", "native")]
)
def test_every_rung_as_older_code(arch, arithmetic):
    """sm_80 code uses `mma.sync`, where the order of K is at the compiler's mercy."""
    if qref_triton.device().arch < qref.launch.Device.of_arch(arch).arch:
        pytest.skip(f"this card cannot run {arch} code")
    with qref.launch.restrict(arch):
        assert_every_rung_is_exact(arithmetic, "q6_k", 1280, FLOAT16)
