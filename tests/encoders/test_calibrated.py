"""The calibrated encoders: against AutoGPTQ and ExLlama, and on Hessians that go wrong."""

import functools

import numpy as np
import pytest
from oracles.exllama_vectors import recorded
from oracles.record_calibration import SETTINGS
from oracles.smollm2_activations import CALIBRATION_ROWS, RECORDED, layers, output_error
from safetensors.numpy import load_file
from support.helpers import activations, assert_same_bytes

import qref
from qref.encoders.calibrated import exl3
from qref.encoders.calibrated.exl2 import group_scales
from qref.encoders.calibrated.feedback import feedback_matrix, round_in_turn
from qref.encoders.calibrated.viterbi import nearest_states
from qref.formats import unpack
from qref.formats.exl2 import bits_per_weight
from qref.numerics import BFLOAT16

VITERBI = recorded("exl3_viterbi")[0]
WEIGHT, X = activations((32, 64), np.float32, 1), activations((256, 64), np.float32, 2)
GRIDS = ["gptq-4bit-g32-act", "0.5:5b_32g/0.5:4b_32g s4"]


def hessian_of(x):
    hessian = qref.Hessian(x.shape[-1])
    hessian.add(x)
    return hessian


@functools.cache
def real_hessian(name):
    return hessian_of(layers()[name][1][:CALIBRATION_ROWS])


def error_of(name, format, hessian, **options):
    weight, inputs = layers()[name]
    w = qref.quantize_calibrated(weight, format, hessian, **options)
    return output_error(weight, qref.dequantize(w), inputs)


@pytest.mark.parametrize("name", ["v_proj", "down_proj"])
@pytest.mark.parametrize("format", SETTINGS)
def test_gptq_beats_rounding_and_is_within_5_percent_of_autogptq(name, format):
    published = load_file(RECORDED)
    error = error_of(name, format, real_hessian(name), symmetric=SETTINGS[format][3])
    assert error < 0.85 * published[f"{name}.{format}.nearest"]
    assert abs(error / published[f"{name}.{format}.gptq"] - 1) < 0.05


def test_exl2_gains_from_feedback_and_from_its_wider_groups():
    hessian, mixed = real_hessian("v_proj"), "0.1:4b_64g/0.9:3b_64g s4"
    error = error_of("v_proj", mixed, hessian)
    assert error < 0.85 * error_of("v_proj", mixed, np.diag(hessian.matrix.diagonal()))
    assert error < 0.85 * error_of("v_proj", "1:3b_64g s4", hessian)


def test_exl2_has_exllamav2s_layout_and_its_first_scales():
    """Later groups depend on calibration data that was not recorded."""
    case = recorded("exl2")[0]["b4"]
    source, order = case["source"], np.argsort(case["q_invperm"])
    importance = np.diag(256.0 - case["q_invperm"])
    w = qref.quantize_calibrated(source.T, case["setting"], importance)
    assert 8 * w.nbytes / source.size == bits_per_weight(case["setting"], *w.shape)
    for name in ("q_groups", "q_invperm"):
        assert_same_bytes(w.parts[name], case[name])
    assert_same_bytes(w.parts["q_scale"][0], case["q_scale"][0])
    assert group_scales(source[order[:32]].astype(np.float64), 4)[1] == case["q_scale_max"][0]


@pytest.mark.slow
def test_exl3_at_3_bits_beats_gptq_at_3_bits_and_more():
    """One block of a real layer. benchmarks/calibrated_error.py takes more."""
    weight, inputs = layers()["v_proj"]
    weight, inputs = weight[:128, :128], inputs[:, :128]
    hessian = hessian_of(inputs[:CALIBRATION_ROWS])
    trellis, grid = (
        qref.quantize_calibrated(weight, format, hessian)
        for format in ("exl3-3bit-mul1", "gptq-3bit-g64-act")
    )
    assert trellis.nbytes < grid.nbytes
    errors = [output_error(weight, qref.dequantize(w), inputs) for w in (trellis, grid)]
    assert errors[0] < 0.75 * errors[1]


@pytest.mark.parametrize("size", [0, 1e-12, 1])
def test_exl3_pads_and_keeps_an_output_of_zeros(size, monkeypatch):
    """The search is left out, since it is slow and has its own test."""
    monkeypatch.setattr(exl3, "nearest_states", lambda tile, *_: np.zeros(256, np.int64))
    weight = WEIGHT * np.float32(size)
    weight[3] = weight[:, 5] = 0
    decoded = qref.dequantize(qref.quantize_calibrated(weight, "exl3-2bit-3inst", hessian_of(X)))
    assert decoded.shape == weight.shape and np.isfinite(decoded).all() and not decoded[3].any()


@pytest.mark.slow
@pytest.mark.parametrize(("index", "name"), list(enumerate(VITERBI)))
def test_the_search_finds_exllamav3s_states(index, name):
    """One of the four recorded tiles of each rate and codebook, in turn."""
    case, tile = VITERBI[name], index % 4
    states = nearest_states(case["tiles"][tile], case["K"], case["codebook"])
    assert_same_bytes(states.astype(np.uint16), case["states"][tile].view(np.uint16))


@pytest.mark.parametrize("block", [1, 16])
def test_each_target_is_the_best_one_given_the_errors_so_far(block):
    x = activations((400, 160), np.float32).astype(np.float64)
    hessian, weights, targets = x.T @ x / 400, x[:160, :3] * 4, []

    def rounder(rows):
        targets.append(rows.copy())
        return np.zeros_like(rows), np.rint(rows)

    round_in_turn(weights.copy(), feedback_matrix(hessian, 0, block), range(160), rounder, block)
    targets = np.vstack(targets)
    errors = np.rint(targets) - weights
    for done in range(block, 160, block):
        moves = np.linalg.solve(hessian[done:, done:], -hessian[done:, :done] @ errors[:done])
        np.testing.assert_allclose(targets[done:][:block], (weights[done:] + moves)[:block], 1e-9)


def test_a_hessian_takes_batches_of_any_shape_and_float_type():
    x, hessian = np.rint(4 * activations((2100, 8), np.float32)), qref.Hessian(8)
    for batch in (x[:2090].astype(np.float16), x[2090:].reshape(2, 5, 8).astype(BFLOAT16), x[:0]):
        hessian.add(batch)
    assert hessian.rows == 2100 and np.array_equal(hessian.matrix, x.T @ x)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_non_finite_activation_is_named_and_leaves_no_trace(bad):
    hessian, x = hessian_of(X), X.astype(np.float16)
    x[7, 41] = bad
    with pytest.raises(qref.QrefError, match=rf"row 263 \(row 7 .* {bad} in channel 41.*overflow"):
        hessian.add(x)
    assert hessian.rows == 256 and np.array_equal(hessian.matrix, hessian_of(X).matrix)
    with (
        np.errstate(invalid="ignore"),
        pytest.raises(qref.QrefError, match=r"channel 41.*overflow"),
    ):
        qref.quantize_calibrated(WEIGHT, GRIDS[0], x.T @ x)


@pytest.mark.parametrize("format", GRIDS)
@pytest.mark.parametrize("x", [X[:8], X * (np.arange(64) != 9), X[:, np.arange(64) // 2]])
def test_a_retry_starts_from_a_clean_copy(format, x):
    """Too few rows, a dead channel and twin channels: each makes the Hessian singular."""
    hessian = hessian_of(x)
    with pytest.warns(RuntimeWarning, match=r"raised from 0 to 0.0001"):
        retried = qref.quantize_calibrated(WEIGHT, format, hessian, damping=0)
    direct = qref.quantize_calibrated(WEIGHT, format, hessian, damping=1e-4)
    assert_same_bytes(qref.dequantize(retried), qref.dequantize(direct))
    assert np.array_equal(hessian.matrix, hessian_of(x).matrix)


@pytest.mark.parametrize("format", GRIDS)
@pytest.mark.parametrize("live", [0, 48])
def test_a_dead_channel_keeps_its_weights_to_the_nearest_step(format, live):
    w = qref.quantize_calibrated(WEIGHT, format, hessian_of(X * (np.arange(64) < live)))
    assert np.square(qref.dequantize(w) - WEIGHT)[:, live:].mean() < 0.02


@pytest.mark.parametrize("format", ["gptq-4bit-g32", "gptq-2bit-v1carry", "gptq-4bit-g48-bf16-v2"])
def test_weights_of_one_sign_get_a_zero_that_the_version_can_store(format):
    weight = np.abs(WEIGHT)
    w = qref.quantize_calibrated(weight, format, np.eye(64))
    assert np.abs(qref.dequantize(w) - weight).max() <= 0.51 * unpack(w)["scales"].max().item()


@pytest.mark.parametrize("format", GRIDS)
@pytest.mark.parametrize("size", [0, 1e-30])
def test_weights_too_small_for_a_scale_become_zero(format, size):
    w = qref.quantize_calibrated(WEIGHT * np.float32(size), format, hessian_of(X))
    assert not qref.dequantize(w).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.where(np.arange(64) == 3, np.inf, WEIGHT)}, r"x\[0, 3\] is inf"),
        ({"x": WEIGHT * 1e7}, "overflows float16"),
        ({"x": WEIGHT * 1e7, "format": GRIDS[1]}, "overflows float16"),
        ({"x": WEIGHT[0]}, "must be a matrix"),
        ({"x": WEIGHT[:30]}, "multiple of 8 outputs"),
        ({"format": "q4_k"}, "no calibrated encoder"),
        ({"format": "exl3-3bit-mcg-signs"}, "leave out signs"),
        ({"format": GRIDS[1], "symmetric": True}, "gptq alone"),
        ({"damping": np.nan}, "damping must be"),
        ({"hessian": None}, "must be a qref.Hessian"),
        ({"hessian": qref.Hessian(64)}, "no activations"),
        ({"hessian": np.eye(32)}, "x has 64 inputs"),
        ({"hessian": np.tri(64)}, "not symmetric"),
        ({"hessian": -np.eye(64)}, "negative in channel 0"),
        ({"hessian": 2 * np.eye(64) - 1}, "even with a damping of 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize_calibrated(**{"x": WEIGHT, "format": GRIDS[0], "hessian": X.T @ X, **changes})
