"""The arguments and errors of `quantize`. Its bytes are tested in tests/encoders."""

import tracemalloc

import numpy as np
import pytest
import torch
from support.helpers import activations, assert_same_bytes

import qref
from qref.encoders.ggml import ENCODERS

ONES = np.ones(256, np.float32)


@pytest.mark.parametrize("shape", [(0, 256), (3, 0), (2, 0, 256)])
@pytest.mark.parametrize("format", ["q8_k", "q4_0", "iq2_xs", "f16"])
def test_empty(format, shape):
    w = qref.quantize(np.zeros(shape, np.float32), format, np.ones(shape[-1], np.float32))
    assert (w.shape, w.nbytes) == (shape, 0)


@pytest.mark.parametrize("format", ENCODERS)
def test_inputs_are_left_alone_and_the_result_is_near_them(format):
    x, importance = activations((4, 256), np.float32), ONES.copy()
    x.flags.writeable = importance.flags.writeable = False
    w = qref.quantize(x, format, importance)
    ternary = format in ("q2_0", "tq1_0", "tq2_0")  # their one step is the largest value
    limit = 0.9 if ternary else 3 * 2**-w.format.bits_per_weight
    assert np.std(qref.dequantize(w) - x) < min(max(limit, 0.01), 0.9)


def test_each_matrix_of_a_stack_has_its_own_importance():
    x, importance = activations((3, 200, 256)), np.square(activations((3, 256), np.float32, 1))
    apart = [qref.quantize(x[matrix], "q4_0", importance[matrix]) for matrix in range(3)]
    together = qref.quantize(x, "q4_0", importance).parts["data"]
    assert_same_bytes(together, np.vstack([w.parts["data"] for w in apart]))


@pytest.mark.parametrize(("format", "shape"), [("q4_0", (2**22,)), ("q3_k", (2**12, 2**10))])
def test_scratch_memory_is_less_than_one_copy(format, shape):
    x, importance = np.resize(activations(2**16, np.float32), shape), np.ones(shape[-1], np.float32)
    tracemalloc.start()
    w = qref.quantize(x, format, importance if format == "q4_0" else None)
    scratch = tracemalloc.get_traced_memory()[1] - w.nbytes
    tracemalloc.stop()
    assert scratch < 14 * 2**20 < x.nbytes


@pytest.mark.parametrize(
    ("format", "width", "written"),
    [
        *((name, 576, "iq4_nl") for name in ENCODERS if name.startswith("iq")),
        *((name, 96, "q4_0") for name in ("q2_k", "q3_k", "tq1_0", "tq2_0", "q2_0")),
        ("q4_k", 576, "q5_0"),
        ("q5_k", 576, "q5_1"),
        ("q6_k", 576, "q8_0"),
        ("q4_k", 512, "q4_k"),
        ("q2_0", 576, "q2_0"),
        ("q4_k", 48, "f16"),
        ("mxfp4", 48, "f16"),
    ],
)
def test_fallback(format, width, written):
    x = activations((2, width))
    w, direct = qref.quantize(x, format, fallback=True), qref.quantize(x, written)
    assert w.format == direct.format
    assert_same_bytes(w.parts["data"], direct.parts["data"])


@pytest.mark.parametrize(
    ("format", "x"),
    [
        ("i8", np.array([-128, 127])),
        ("i16", np.array([0, 255], np.uint8)),
        ("i32", np.array([-(2**31), 2**31 - 1])),
        ("i64", np.array([2**63 - 1], np.uint64)),
        ("f64", np.array([0.1, 1e300])),
        ("f64", np.array([0.1], np.float16)),
    ],
)
def test_plain_types_that_ggml_only_stores(format, x):
    w = qref.quantize(x, format)
    assert qref.dequantize(w, w.format.dtype).tolist() == x.tolist()


@pytest.mark.parametrize(
    ("format", "value", "message"),
    [
        ("q8_0", np.nan, r"x\[600, 40\] is nan, and only finite"),
        ("q4_k", np.nan, r"x\[600, 40\] is nan, and only finite"),
        ("iq2_xs", -np.inf, r"x\[600, 40\] is -inf, and only finite"),
        ("bf16", np.inf, r"x\[600, 40\] is inf, and only finite"),
        ("f16", 65520, r"x\[600, 40\] is 65520.0, which overflows f16"),
        ("bf16", 3.4e38, r"x\[600, 40\] is 3.4e\+38, which overflows bf16"),
        ("q8_0", 65520 * 127, r"block at x\[600, 32\] is too large for q8_0: its scale overflows"),
        ("q8_1", 3000, r"block at x\[600, 32\] is too large for q8_1: its sum "),
        ("q4_1", -7e4, r"block at x\[600, 32\] is too large for q4_1: its minimum "),
        ("q6_k", 1e30, r"x\[600, 40\] is 1e\+30: q6_k's scale would overflow float16"),
    ],
)
def test_values_that_cannot_be_stored(format, value, message):
    x = np.ones((700, 256), np.float32)
    x[600, 40:64] = value
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize(x, format, ONES if format == "iq2_xs" else None)


@pytest.mark.parametrize("format", sorted(set(ENCODERS) - {"q8_k", "ggml.mxfp4", "ggml.nvfp4"}))
def test_a_float16_scale_that_overflows_is_never_stored(format):
    x = activations((2, 256), np.float32).clip(-2, 2) * np.float32([[1], [5e8]])
    for importance in [ONES, ONES * 2**48] + [None] * (ENCODERS[format].importance != "required"):
        with pytest.raises(qref.QrefError, match=r"block at x\[1, 0\] .* overflows float16"):
            qref.quantize(x, format, importance)


@pytest.mark.parametrize(
    ("x", "format", "importance", "message"),
    [
        (ONES, "iq2_xxs", None, "iq2_xxs needs an importance matrix: .* each of the 256 columns"),
        (ONES, "q4_k", ONES[:255], r"importance has shape \[255\], and x of \[256\] takes \[256\]"),
        (np.ones((3, 2, 32), np.float32), "q4_0", ONES[:2], r"takes \[32\] or \[3, 32\]"),
        (ONES, "q4_k", np.ones(256), "importance must be float32, .* not float64"),
        (ONES, "q4_k", [1.0] * 256, "importance must be an array, not list"),
        (
            ONES,
            "q4_k",
            ONES - 2 * (np.arange(256) == 7).astype(np.float32),
            r"importance\[7\] is -1",
        ),
        (ONES, "q4_k", ONES * np.nan, r"importance\[0\] is nan"),
        (ONES, "q4_k", ONES * 1e20, r"must be from 0 to 2\^48"),
        (ONES[:96], "q4_k", None, "96 values is no multiple .*: fallback=True gives q5_0"),
        (ONES[:96], "q1_0", None, "96 values is no multiple .*: it has no fallback"),
        (ONES, "i8", None, "x must be integers for i8, not float32"),
        (np.array([1, 128]), "i8", None, r"x\[1\] is 128, which overflows i8"),
        (np.ones(32), "q8_0", None, "not float64"),
        (np.array(1, np.float32), "q8_0", None, "at least one axis"),
        ([1.0] * 32, "q8_0", None, "not list"),
        (torch.ones(32), "q8_0", None, "reads NumPy arrays; x is a Tensor"),
        (ONES, "q4_k", torch.ones(256), "reads NumPy arrays; importance is a Tensor"),
    ],
)
def test_bad_arguments(x, format, importance, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize(x, format, importance)
