"""Both routes of the expert layer on a real card, also as the code that older cards get."""

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes, weights

import qref
import qref_triton
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from qref_triton.ops.matmul import scratch

pytestmark = pytest.mark.gpu


def assert_both_rungs_are_exact(arithmetic, format, hidden, inner, dtype, **options):
    """Expert 2 has more pairs than its lanes hold, expert 4 has none, and K has two segments."""

    def stacked(rows, width, seed):
        if not isinstance(format, str):
            return activations((5, rows, width), format, seed)
        return qref.QTensor(
            format, (5, rows, width), weights(format, (5 * rows, width), seed).parts
        )

    bank = qref.ExpertBank(
        gate_up=stacked(2 * inner, hidden, 1),
        down=stacked(hidden, inner, 2),
        gate_up_bias=activations((5, 2 * inner), dtype, 3),
        down_bias=activations((5, hidden), dtype, 4),
    )
    ids = np.random.default_rng(0).choice(4, (75, 2), p=[0.02, 0.02, 0.94, 0.02])
    arrays = (activations((75, hidden), FLOAT32) / 256).astype(dtype), ids, activations(ids.shape)
    options["arithmetic"] = (
        qref_triton.native_arithmetic() if arithmetic == "native" else arithmetic
    )
    if arithmetic != "int8" and dtype == FLOAT32:
        options["compute_dtype"] = FLOAT16
    results = []
    for rung in ("pairs", "grouped"):
        with force_rung(rung):
            results.append(qref_triton.experts(*arrays, bank, dtype=FLOAT32, **options))
    assert_same_bytes(*results)
    expected = qref.experts(*(each[-3:] for each in arrays), bank, dtype=FLOAT32, **options)
    assert np.isfinite(expected).all()
    assert_same_bytes(results[0][-3:], expected)


@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "native"])
@pytest.mark.parametrize(
    ("format", "hidden", "inner", "dtype"),
    [("q2_k", 1280, 256, FLOAT32), ("q5_1", 1056, 96, BFLOAT16)],
    ids=str,
)
def test_both_rungs_in_slices(monkeypatch, arithmetic, format, hidden, inner, dtype):
    monkeypatch.setattr(scratch, "SLICE_BYTES", 2**20)
    options = {"weight_input": dtype == BFLOAT16}
    assert_both_rungs_are_exact(arithmetic, format, hidden, inner, dtype, **options)


@pytest.mark.parametrize("arithmetic", ["ieee", "native"])
def test_plain_weights_of_ragged_shapes(arithmetic):
    assert_both_rungs_are_exact(arithmetic, FLOAT16, 1031, 37, FLOAT16)


@pytest.mark.parametrize(
    ("arch", "arithmetic"), [("sm_75", "ieee"), ("sm_75", "int8"), ("sm_80", "native")]
)
def test_both_rungs_as_older_code(arch, arithmetic):
    if qref_triton.device().arch < qref.launch.Device.of_arch(arch).arch:
        pytest.skip(f"this card cannot run {arch} code")
    with qref.launch.restrict(arch):
        assert_both_rungs_are_exact(arithmetic, "q4_0", 1056, 96, BFLOAT16)
