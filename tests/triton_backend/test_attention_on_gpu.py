"""Every attention rung on a real card, also as the code that older cards get."""

import numpy as np
import pytest
from support.attention_calls import (
    LARGE,
    SMALL,
    every_option,
    expected,
    latent,
    long_extend,
    many_rows,
    odd_sizes,
    quantized,
    wider,
)
from support.helpers import assert_same_bytes

import qref
import qref_triton
from qref.launch.device import SHARED_BYTES
from qref.launch.ladder import force_rung
from qref.numerics import TENSOR_CORES
from qref_triton.ops.attention.ladder import ladder

pytestmark = pytest.mark.gpu

LADDERS = {"ieee": ladder("ieee"), "native": ladder(TENSOR_CORES["sm90"])}
RUNGS = [(name, rung.name) for name, rungs in LADDERS.items() for rung in rungs]


def assert_exact(call, arithmetic, rung=None):
    if arithmetic == "native" and (arithmetic := qref_triton.native_arithmetic()) == "ieee":
        pytest.skip("Triton has no tensor-core code for this card")
    try:
        with force_rung(rung):
            result = qref_triton.attention(**call(), arithmetic=arithmetic, dtype=np.float32)
    except qref.UnsupportedError as error:
        is_small_card = qref_triton.device().shared_bytes < max(SHARED_BYTES.values())
        if rung and is_small_card and "no rung fits" in str(error):
            pytest.skip(str(error))
        raise
    assert_same_bytes(result, expected(call, arithmetic))


@pytest.mark.parametrize("arithmetic", LADDERS)
@pytest.mark.parametrize("call", SMALL + LARGE)
def test_the_chosen_rung(call, arithmetic):
    assert_exact(call, arithmetic)


@pytest.mark.parametrize(("arithmetic", "rung"), RUNGS)
@pytest.mark.parametrize("call", [every_option, long_extend])
def test_every_rung(call, arithmetic, rung):
    assert_exact(call, arithmetic, rung)


@pytest.mark.parametrize("rung", [rung.name for rung in LADDERS["native"] if rung.rows >= 64])
@pytest.mark.parametrize("call", [many_rows, quantized, odd_sizes, wider])
def test_tall_rungs_on_unlike_heads(call, rung):
    """These use wgmma on Hopper, whose code depends on how each operand lies in shared memory."""
    assert_exact(call, "native", rung)


@pytest.mark.parametrize(("arch", "arithmetic"), [("sm_75", "ieee"), ("sm_80", "native")])
@pytest.mark.parametrize("call", [every_option, latent, quantized, *LARGE])
def test_as_older_code(call, arch, arithmetic):
    if qref_triton.device().arch < qref.launch.Device.of_arch(arch).arch:
        pytest.skip(f"this card cannot run {arch} code")
    with qref.launch.restrict(arch, grid_limit=3):
        assert_exact(call, arithmetic)
