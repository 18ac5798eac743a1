from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from oracles import rational
from oracles.rational import as_array, edge_values
from safetensors.numpy import load_file
from support.helpers import assert_same_bytes

import qref
from qref.numerics import FLOATS, TENSOR_CORES, behaves_like, dot
from qref.numerics.int8 import quantize_activations

SM90 = TENSOR_CORES["sm90"]
HOPPER = load_file(Path(rational.__file__).parent / "recorded" / "hopper.safetensors")
MODELS = [(model, dtype) for model in TENSOR_CORES.values() for dtype in model.operand_dtypes]


def each_pair(chain, a, b):
    return as_array([[chain(left, right) + 0.0 for right in b] for left in a])


def operands(a_dtype, b_dtype, width):
    a = edge_values(a_dtype, (6, width), seed=width)
    return a, edge_values(b_dtype, (9, width), seed=width + 1, non_finite=0.4 / width)


@pytest.mark.parametrize("a_dtype", FLOATS, ids=str)
@pytest.mark.parametrize("b_dtype", FLOATS, ids=str)
@pytest.mark.parametrize("width", [1, 3, 70])
def test_ieee_is_a_chain_of_c_fmaf(a_dtype, b_dtype, width):
    a, b = operands(a_dtype, b_dtype, width)
    assert_same_bytes(dot(a, b), each_pair(rational.fma_chain, a, b))


@pytest.mark.parametrize(("model", "dtype"), MODELS, ids=str)
@pytest.mark.parametrize("width", [1, 7, 16, 33, 70])
def test_tensor_cores_against_fractions(model, dtype, width):
    a, b = operands(dtype, dtype, width)
    expected = each_pair(partial(rational.tensor_core_chain, model=model), a, b)
    assert_same_bytes(dot(a, b, arithmetic=model.name), expected)


def test_the_two_8_bit_types_mix():
    model = TENSOR_CORES["sm90-fp8"]
    a, b = operands(*model.operand_dtypes, 40)
    expected = each_pair(partial(rational.tensor_core_chain, model=model), a, b)
    assert_same_bytes(dot(a, b, arithmetic=model), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("kind", ["normal", "sparse", "tiny", "wide"])
def test_sm90_gives_what_an_h100_gave(dtype, kind):
    a, b, recorded = (HOPPER[f"{dtype}.{kind}.{name}"] for name in ("a", "b", "out"))
    arithmetic = "sm90-fp8" if a.itemsize == 1 else "sm90"
    assert_same_bytes(dot(a.view(dtype), b.view(dtype), arithmetic=arithmetic), recorded)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        pytest.param([1, 3 * 2.0**-25], [1, 1], 1, id="the sum is cut toward zero"),
        pytest.param([1, -(2.0**-26)], [1, 1], 1, id="a term is cut before it is added"),
        pytest.param([1, -(2.0**-25)], [1, 1], 1 - 2.0**-24, id="25 bits are kept"),
        pytest.param([1.5, -(2.0**-25)], [1.5, 1], 2.25 - 2.0**-22, id="no normalising"),
        pytest.param([0, 2.0**-30], [2.0**127, 1], 2.0**-30, id="a zero does not align"),
        pytest.param([2.0**100] * 2, [2.0**100, -(2.0**100)], 0, id="huge products cancel"),
        pytest.param([2.0**64], [-(2.0**64)], -np.inf, id="overflow"),
        pytest.param([np.inf, 2.0**100], [1, -(2.0**100)], np.inf, id="infinity stays"),
        pytest.param([np.inf, np.inf], [1, -1], np.nan, id="opposite infinities"),
        pytest.param([np.inf], [0], np.nan, id="infinity times zero"),
        pytest.param(
            [2.0**-74, 2.0**-79], [2.0**-74, -(2.0**-79)], 2.0**-149, id="above the floor"
        ),
        pytest.param([2.0**-74, 2.0**-80], [2.0**-74, -(2.0**-79)], 2.0**-148, id="below it"),
    ],
)
def test_sm90_rule_by_rule(a, b, expected):
    a, b = (as_array([row], "bfloat16") for row in (a, b))
    assert_same_bytes(dot(a, b, arithmetic="sm90"), as_array([[expected]]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_int8_quantizes_both_operands(dtype):
    def chain(left, right):
        blocks = [rational.quantize_32(block) for block in np.pad(right, (0, 26)).reshape(3, 32)]
        codes = [code for own, _ in blocks for code in own]
        scales = np.repeat([scale for _, scale in blocks], 32)
        return rational.int8_chain(np.pad(left, (0, 26)), codes, scales, None, 32)

    a, b = operands(dtype, dtype, 70)
    assert_same_bytes(dot(a, b, arithmetic="int8"), each_pair(chain, a, b))


@pytest.mark.parametrize(
    ("values", "codes", "scale"),
    [
        ([127, 0.5, 1.5, 2.5, -0.5, -126.5], [127, 0, 2, 2, 0, -126], 1),
        ([190 * 2.0**-149, -190 * 2.0**-149], [127, -127], 2.0**-149),
        ([63 * 2.0**-149], [0], 0),
        ([1, -np.inf], [0, 0], np.nan),
        ([1, -np.nan], [0, 0], np.nan),
    ],
    ids=["ties", "clamped", "scale underflows", "infinity", "nan"],
)
def test_activation_codes(values, codes, scale):
    padding = [0] * (32 - len(values))
    actual_codes, actual_scales = quantize_activations(np.array([values + padding], np.float32))
    assert actual_codes.tolist() == [codes + padding]
    assert_same_bytes(actual_scales, as_array([[scale]]))


@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "sm80", "sm90"])
class TestEveryArithmetic:
    def test_a_chain_can_be_continued(self, arithmetic):
        a, b = operands("bfloat16", "bfloat16", 100)
        first = dot(a[:, :64], b[:, :64], arithmetic=arithmetic)
        continued = dot(a[:, 64:], b[:, 64:], arithmetic=arithmetic, start=first)
        assert_same_bytes(continued, dot(a, b, arithmetic=arithmetic))

    def test_a_zero_result_is_positive(self, arithmetic):
        tiny = as_array([[2.0**-76]], "bfloat16")
        assert_same_bytes(dot(tiny, -tiny, arithmetic=arithmetic), as_array([[0]]))

    @pytest.mark.parametrize("shape", [(0, 3, 8), (3, 0, 8), (2, 3, 0)])
    def test_empty(self, arithmetic, shape):
        a, b = (np.ones((rows, shape[2]), np.float16) for rows in shape[:2])
        assert_same_bytes(dot(a, b, arithmetic=arithmetic), np.zeros(shape[:2], np.float32))

    def test_results_do_not_depend_on_their_neighbours(self, arithmetic):
        a, b = edge_values("float16", (19, 20), 0), edge_values("float16", (4200, 20), 1)
        rows, columns = [0, 7, 8, 18], [0, 4095, 4096, 4199]
        whole = dot(a, b, arithmetic=arithmetic)[np.ix_(rows, columns)]
        assert_same_bytes(whole, dot(a[rows], b[columns], arithmetic=arithmetic))


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        ("float16", "float16", {"arithmetic": "sm91"}, "unknown arithmetic 'sm91'.*sm90-fp8"),
        ("float64", "float16", {}, "a is float64, and ieee takes"),
        ("float16", "float32", {"arithmetic": "sm90"}, "b is float32, and sm90 takes"),
        ("bfloat16", "bfloat16", {"arithmetic": "sm75"}, "sm75 takes float16$"),
        ("float16", "bfloat16", {"arithmetic": "sm90"}, "cannot multiply float16 by bfloat16"),
        ("float16", "float16", {"start": np.zeros((2, 2))}, "start must be a float32 array"),
    ],
)
def test_wrong_types_are_refused(a, b, options, message):
    with pytest.raises(qref.QrefError, match=message):
        dot(np.ones((2, 4), a), np.ones((2, 4), b), **options)


@pytest.mark.parametrize(("shape", "message"), [((4,), "two axes"), ((2, 5), "rows of 5")])
def test_wrong_shapes_are_refused(shape, message):
    with pytest.raises(qref.QrefError, match=message):
        dot(np.ones((2, 4), np.float32), np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "change", [{"step": 0}, {"fraction_bits": 50}, {"operand_dtypes": (np.dtype("float32"),)}]
)
def test_a_model_that_float64_cannot_hold_is_refused(change):
    with pytest.raises(qref.QrefError, match="tensor core 'sm90' needs"):
        replace(SM90, **change)


@pytest.mark.parametrize(("model", "dtype"), MODELS, ids=str)
def test_the_probe_tells_a_model_from_its_neighbours(model, dtype):
    model = replace(model, operand_dtypes=(dtype,))
    assert behaves_like(partial(dot, arithmetic=model), model)
    others = [
        replace(model, step=model.step // 2),
        replace(model, step=model.step * 2),
        replace(model, fraction_bits=model.fraction_bits + 1),
        *(
            replace(model, step=step, fraction_bits=bits)
            for step, bits in [(4, 23), (8, 24), (16, 25)]
        ),
    ]
    for other in others:
        assert behaves_like(partial(dot, arithmetic=other), model) == (other == model)
    assert not behaves_like(lambda a, b: dot(a.astype("float32"), b.astype("float32")), model)


def test_the_probe_tries_every_operand_type():
    def right_in_float16_only(a, b):
        return dot(a, b, arithmetic="sm90" if a.dtype == np.float16 else "sm80")

    assert not behaves_like(right_in_float16_only, "sm90")
    with pytest.raises(qref.QrefError, match="only tensor-core"):
        behaves_like(dot, "ieee")
