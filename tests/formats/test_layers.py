"""What holds for every listed `LayerFormat`, whatever its family."""

import pickle

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes

import qref
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.catalogue import all_mistakes
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.generator import Generator
from qref.conformance.inputs import layer_weights
from qref.formats import find_format, layer_formats, pack, stack, unpack
from qref.formats.selection import select
from qref.numerics import dot
from qref.ops.matmul import factored, int8_operands

FORMATS = layer_formats()
NAMES = {format.name for format in FORMATS}


def tensor(format, *shape, fill=None, seed=""):
    return layer_weights.layer_tensor(format, Generator(seed), shape, fill)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_name_says_everything(format):
    assert find_format(format.name) == find_format(format.name.upper()) == format
    w = tensor(format, 8, 128)
    assert_same_bytes(qref.dequantize(pickle.loads(pickle.dumps(w))), qref.dequantize(w))


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_packing_loses_nothing(format):
    w = tensor(format, 133, 333, fill=layer_weights.any_bits)
    numbers = unpack(w)
    again = pack(format, w.shape, numbers)
    assert_same_bytes(qref.dequantize(again), qref.dequantize(w))
    for part in format.parts(*w.shape):
        assert_same_bytes(unpack(again)[part.holds], numbers[part.holds])
        if 8 * part.nbytes == numbers[part.holds].size * (part.bits or part.word_bits):
            assert_same_bytes(again.parts[part.name], w.parts[part.name])


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_any_rows_and_columns_decode_alone(format):
    w = tensor(format, 133, 333)
    rows, columns = np.array([132, 0, 7, 7, 64]), np.array([332, 1, 0, 129])
    whole = qref.dequantize(w, np.float16)
    assert_same_bytes(qref.gather(w, rows, np.float16), whole[rows])
    window = select(select(w, rows, columns), slice(1, 4), slice(1, None))
    assert_same_bytes(qref.dequantize(window, np.float16), whole[rows[1:4]][:, columns[1:]])


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_stack_is_its_matrices(format):
    matrices = [tensor(format, 128, 128, seed=seed) for seed in "abc"]
    bank = stack(matrices)
    assert_same_bytes(qref.dequantize(bank), np.stack([qref.dequantize(w) for w in matrices]))
    if bank.shape[1] == bank.shape[2]:
        x, ids = activations((1, bank.width), np.float32), np.array([[2]])
        layer = qref.ExpertBank(gate=bank, up=bank, down=bank)
        inner = qref.matmul(x, matrices[2])
        expected = qref.matmul(qref.glu(inner, inner), matrices[2])
        assert_same_bytes(qref.experts(x, ids, np.ones((1, 1), np.float32), layer), expected)


@pytest.mark.parametrize("format", [f for f in FORMATS if not f.rotates], ids=str)
@pytest.mark.parametrize("arithmetic", ["ieee", "sm90"])
def test_matmul_is_the_dot_with_the_decoded_weight_in_the_formats_order(format, arithmetic):
    w = tensor(format, 8, 256)
    x, ordered = activations((3, w.width)), factored(w).before
    weights = qref.dequantize(w, np.float32 if arithmetic == "ieee" else np.float16)
    expected = dot(ordered(x), ordered(weights), arithmetic=arithmetic)
    assert_same_bytes(qref.matmul(x, w, arithmetic=arithmetic, dtype=np.float32), expected)


@pytest.mark.parametrize("format", [f for f in FORMATS if f.int8_group], ids=str)
def test_the_int8_operands_stand_for_the_weight(format):
    inner = factored(tensor(format, 24, 384, fill=layer_weights.dyadic)).inner
    codes, scales, offsets = int8_operands(inner)
    values = codes.reshape(*scales.shape, -1) * scales[..., None].astype(np.float64)
    values += 0 if offsets is None else offsets[..., None]
    assert np.array_equal(values.reshape(inner.shape), qref.dequantize(inner))


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_the_small_cases_are_those_of_the_manifest(format):
    assert manifest.mismatches(select_cases(f"*/{format}", large=False)) == {}


@pytest.mark.parametrize(
    "mistake", [m for m in all_mistakes() if NAMES.issuperset(m.subjects)], ids=lambda m: m.name
)
def test_a_mistake_fails_in_each_subject_and_is_named(mistake):
    operation = next(iter(mistake.kernels))
    for subject in mistake.subjects:
        variant = "float32" if operation == "dequantize" else "*"  # the others only round it
        pattern = f"{operation}/{subject}/{variant}"
        report = qref.check(mistake.kernels[operation], pattern, large=False)
        failures = [result for result in report.results if result.verdict == Verdict.FAIL]
        assert failures and report.findings[0].lead.mistake is mistake, str(report)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_the_reference_is_within_the_bounds_and_a_wrong_expert_is_not(format):
    for case in select_cases(f"matmul/{format}/*/few-rows", f"experts/{format}/ieee"):
        trial = Trial.of(case)
        (expected,), (bound,) = trial.expected, trial.bounds
        assert (np.abs(expected - bound.value) <= bound.radius).all(), case.id
        if case.operation.name == "experts":
            other = trial.call.having(ids=(trial.call.inputs["ids"] + 1) % 3)
            assert not trial.accepts(other.outputs_of(qref.experts))
