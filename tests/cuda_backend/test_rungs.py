"""Every rung of every ladder gives the reference's bytes, here and as Turing code."""

from dataclasses import replace

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes, weights
from support.on_device import OnDevice

import qref
import qref_cuda
from qref.launch import Device
from qref.launch.ladder import force_rung
from qref.numerics import FLOAT16
from qref.numerics.dots import find_arithmetic
from qref_cuda.ops.matmul.ladder import ladder

pytestmark = pytest.mark.gpu

# Between them: every alignment, both group sizes, offsets, a codebook, a ragged K and plain floats.
UNLIKE = {"q4_k": 4608, "q6_k": 4352, "iq3_s": 4352, "mxfp4": 4384, "f16": 4355}
RUNGS = [
    (arithmetic, rung.name, name)
    for arithmetic in ("ieee", "int8", "sm90")
    for rung in ladder(find_arithmetic(arithmetic), Device.of_arch("sm_90"))
    for name in UNLIKE
    if (arithmetic, name) != ("int8", "f16")
]


def assert_exact_on(rung, name, arithmetic):
    x, w = activations((67, UNLIKE[name])), weights(name, (141, UNLIKE[name]))
    options = {"arithmetic": arithmetic, "dtype": np.float32, "bias": activations((141,), seed=1)}
    try:
        with force_rung(rung):
            actual = OnDevice(qref_cuda).matmul(x, w, **options)
    except qref.UnsupportedError as refusal:
        if "no rung" not in str(refusal):
            raise
        pytest.skip(str(refusal))
    assert_same_bytes(actual[::3], qref.matmul(x[::3], w, **options))
    assert_same_bytes(actual, qref_cuda.matmul(x, w, **options))


@pytest.mark.parametrize(("arithmetic", "rung", "name"), RUNGS)
def test_on_this_card(arithmetic, rung, name):
    assert_exact_on(
        rung, name, qref_cuda.native_arithmetic() if arithmetic == "sm90" else arithmetic
    )


@pytest.mark.parametrize(
    ("arithmetic", "rung", "name"),
    [row for row in RUNGS if not row[1].startswith(("dense", "wgmma"))],
)
def test_as_turing(arithmetic, rung, name):
    if arithmetic == "sm90":  # Turing's instruction takes steps of 8, at this card's width
        native = find_arithmetic(qref_cuda.native_arithmetic())
        arithmetic = replace(native, name="steps of 8", step=8, operand_dtypes=(FLOAT16,))
    with qref.launch.restrict("sm_75", grid_limit=3):
        assert_exact_on(rung, name, arithmetic)


def test_another_generation_is_refused():
    other = "sm80" if qref_cuda.native_arithmetic() in ("sm90", "sm100") else "sm90"
    with pytest.raises(qref.UnsupportedError, match=other):
        qref_cuda.matmul(activations((1, 32)), activations((1, 32)), arithmetic=other)


@pytest.mark.parametrize(
    ("name", "scale"),
    [("q8_0", np.float16(np.inf)), ("mxfp4", np.uint8(232)), ("q8_k", np.float32(1 / 3))],
)
def test_scales_that_cannot_be_fused_with_the_conversion(name, scale):
    """One is infinite, one overflows and one is too long; see `Run::can_fuse`."""
    x, w = activations((16, 256), np.float32) / 2**20, weights(name, (40, 256))
    w.parts["data"][::7, : scale.nbytes] = np.frombuffer(scale.tobytes(), np.uint8)
    expected = qref.matmul(x, w, arithmetic="int8")
    assert_same_bytes(qref_cuda.matmul(x, w, arithmetic="int8"), expected)
