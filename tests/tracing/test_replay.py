"""Replaying a real dump of llama.cpp, and dumps of qref's own decoder with a step spoiled."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.dumps import (
    FROZEN,
    IDS,
    MODEL,
    copied,
    first_finding,
    from_the_reference,
    named,
    replayed,
)

import qref
from qref.conformance.catalogue import all_mistakes
from qref.conformance.replay import sampling
from qref.conformance.replay.dump import open_dump


def test_llama_cpp_is_within_bounds_that_mean_something():
    outcome = replayed(FROZEN, expected=IDS)
    assert outcome.ok
    assert len(named(outcome, "within bound")) == len(outcome.steps) == 33
    looseness = {step.name: step.looseness for step in outcome.steps}
    assert looseness["layers.0.mlp.down"] < 1e-3  # although its activations are 8-bit codes
    assert max(looseness.values()) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in open_dump(FROZEN).entries if "layers.0" in n][::2])
def test_one_wrong_value_is_found_in_its_own_step(tmp_path, name):
    def nudged(values):
        values[-1] += np.abs(values).mean() / 2
        return values

    outcome = replayed(copied(FROZEN, tmp_path, change={name: nudged}))
    assert first_finding(outcome)[1] == (name,)


def test_inherited_error_is_not_blamed(tmp_path):
    outcome = replayed(from_the_reference(tmp_path, {"layers.0.mlp.up": lambda s: s.run() * 1.5}))
    assert named(outcome, "wrong") == ["layers.0.mlp.up"]
    assert "Every value is 1.5 times the right one" in first_finding(outcome)[2]


def _keys_permuted_as_queries(step):
    return step.run()[:, np.arange(64).reshape(4, 2, -1).swapaxes(1, 2).ravel()]


def _without_the_last_tile(step):
    x = step.arguments["x"]
    return step.run(x=x * (np.arange(x.shape[1]) < x.shape[1] - 32))


def _read_as_in_by_out(step):
    w = step.arguments["w"]
    return step.arguments["x"] @ qref.dequantize(w).reshape(w.width, w.rows)


def _with(argument, **fields):
    return lambda step: step.run(**{argument: replace(step.arguments[argument], **fields)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step", "spoil"),
    [
        ("norm-skipped", "mlp.norm", lambda step: step.arguments["x"]),
        ("rope-skipped", "attention.k_rope", lambda step: step.arguments["x"]),
        ("residual-dropped", "mlp.residual", lambda step: step.arguments["x"]),
        ("gqa-permute-head-count", "attention.k", _keys_permuted_as_queries),
        ("rope-base", "attention.q_rope", _with("rope", base=1e6)),
        ("attention-scale", "attention.mix", _with("attention", scale=1 / 32)),
        ("attention-not-causal", "attention.mix", _with("attention", causal=False)),
        ("sum-cut-short", "mlp.down", _without_the_last_tile),
        ("weight-transposed", "attention.k", _read_as_in_by_out),
    ],
)
def test_a_slip_between_operations_is_named(tmp_path, name, step, spoil):
    dump = from_the_reference(tmp_path, {f"layers.0.{step}": spoil}, lambda n: "layers.1" not in n)
    assert first_finding(replayed(dump))[:2] == (name, (f"layers.0.{step}",))


def test_ids_that_count_from_one_are_named(tmp_path):
    spoil = {"embedding": lambda step: step.run(ids=step.arguments["ids"] - 1)}
    dump = from_the_reference(tmp_path, spoil, lambda name: name == "embedding", ids=IDS[:2])
    assert first_finding(replayed(dump))[0] == "ids-off-by-one"


def test_an_undeclared_precision_is_named(tmp_path):
    name, steps, text = first_finding(replayed(copied(FROZEN, tmp_path, operands=None)))
    assert (name, steps) == ("lower-precision", ("layers.0.attention.q",))
    assert "'operands ggml'" in text
    assert replayed(copied(FROZEN, tmp_path, operands="int8")).ok


def test_a_bound_that_lets_anything_pass_does_not_blame_rounding(tmp_path):
    name = "layers.0.mlp.residual"
    spoil = {name: lambda step: -step.run()}
    dump = from_the_reference(tmp_path, spoil, lambda each: each in ("embedding", name))
    assert first_finding(replayed(dump))[:2] == ("wrong-values", (name,))


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_sampled_step_that_was_never_written(tmp_path, monkeypatch, fill):
    monkeypatch.setattr(sampling, "_WEIGHTS", 2**10)
    change = {"layers.0.mlp.up": lambda values: np.full_like(values, fill)}
    dump = copied(FROZEN, tmp_path, lambda name: "layers.1" not in name, change)
    text = first_finding(replayed(dump))[2]
    assert "Every value judged is" in text and "constant factor" not in text


def _misread(mistake, step):
    return step.run(w=mistake.kernels["dequantize"](step.arguments["w"], np.float32))


def test_a_mistake_in_decoding_is_named_through_quantized_activations(tmp_path):
    (mistake,) = (each for each in all_mistakes() if each.name == "q4k-nibbles-adjacent")
    spoil = {"layers.0.mlp.down": partial(_misread, mistake)}
    outcome = replayed(from_the_reference(tmp_path, spoil))
    assert first_finding(outcome)[:2] == (mistake.name, ("layers.0.mlp.down",))


def test_a_mistake_in_a_gptq_layer_is_named(tmp_path):
    model = MODEL.parents[1] / "gptqmodel-v2"
    (mistake,) = (each for each in all_mistakes() if each.name == "gptq-v2-zero-plus-one")
    spoil = {"layers.0.mlp.up": partial(_misread, mistake)}
    dump = from_the_reference(tmp_path, spoil, ids=(1, 2, 3), model=model, dtype="float16")
    assert first_finding(replayed(dump, model))[:2] == (mistake.name, ("layers.0.mlp.up",))


def _is_unpermuted(name):
    return not name.endswith((".q", ".k", "_rope"))


def test_weights_quantized_otherwise_are_told_from_a_bug(tmp_path):
    def requantized(step):
        return step.run(w=qref.quantize(qref.dequantize(step.arguments["w"]) * 1.01, "q5_0"))

    products = "attention.q attention.k attention.v attention.output mlp.gate mlp.up mlp.down"
    spoil = {f"layers.{n}.{role}": requantized for n in (0, 1) for role in products.split()}
    assert first_finding(replayed(from_the_reference(tmp_path / "a", spoil)))[0] == "other-weights"
    with pytest.raises(qref.QrefError, match="the very file that the runtime loaded"):
        replayed(copied(tmp_path / "a", tmp_path / "b", _is_unpermuted, container="huggingface"))


def _neighbours_as_halves(step):
    return step.run(rope=replace(step.arguments["rope"], pairing="half"))


_BOTH_ROPES = ("layers.1.attention.q_rope", "layers.1.attention.k_rope")
_PAIRING = dict.fromkeys(_BOTH_ROPES, _neighbours_as_halves)


def test_error_is_carried_through_fused_steps(tmp_path):
    def unfused(name):
        return not name.endswith(("_rope", "gate", "up"))

    outcome = replayed(copied(FROZEN, tmp_path, unfused))
    assert outcome.ok
    assert not named(outcome, "not checked")
    assert "In spans" in str(outcome)
    outcome = replayed(from_the_reference(tmp_path, _PAIRING, unfused))
    assert first_finding(outcome)[:2] == ("rope-pairing-swapped", _BOTH_ROPES)


def _ends_a_layer(name):
    return name.endswith(("embedding", "mlp.residual"))


@pytest.mark.slow
def test_spans_too_long_to_bound_are_no_pass(tmp_path):
    outcome = replayed(copied(FROZEN, tmp_path, _ends_a_layer))
    assert not outcome.ok
    assert not outcome.findings
    assert "layers.0.mlp.down" in named(outcome, "not checked")
    assert "NO LAYER JUDGED" in str(outcome)


@pytest.mark.slow
def test_a_span_of_two_layers_is_tried_with_more_tokens_than_a_diagnosis_takes(tmp_path):
    ends = ("embedding", "layers.1.attention.mix")
    dump = from_the_reference(tmp_path, keep=ends.__contains__, ids=(*IDS, 5))
    assert "NO LAYER JUDGED" in str(replayed(dump))


def test_a_wrong_step_of_which_only_the_last_token_is_dumped(tmp_path):
    name = "layers.0.attention.k"
    dump = from_the_reference(tmp_path, {name: lambda step: step.run() * 1.5}, name.__eq__)
    last = copied(dump, tmp_path / "last", change={name: lambda rows: rows[-1:]})
    assert first_finding(replayed(last))[:2] == ("wrong-values", (name,))


def test_what_a_dump_does_not_reach_is_said(tmp_path):
    outcome = replayed(copied(FROZEN, tmp_path, lambda name: name.startswith("layers.0")))
    assert "ok as far as checked" in str(outcome)
    assert "layers.1.mlp.down" in named(outcome, "not checked")


@pytest.mark.slow
def test_a_known_mistake_is_recognized_even_in_a_whole_layer(tmp_path):
    dump = from_the_reference(tmp_path, _PAIRING, _ends_a_layer, dtype="bfloat16")
    name, steps, text = first_finding(replayed(dump))
    assert (name, steps) == ("rope-pairing-swapped", _BOTH_ROPES)
    assert "The bound is too wide here" in text


def test_arrays_that_are_no_step_are_listed(tmp_path):
    dump = from_the_reference(tmp_path)
    (dump / "head.norm.bin").rename(dump / "final.bin")
    (dump / "index.txt").write_text((dump / "index.txt").read_text().replace("head.norm", "final"))
    assert replayed(dump).unknown == ["final"]


@pytest.mark.parametrize("count", [4096, 14336, 151_936])
def test_a_sample_meets_every_head_every_lane_and_the_tail(count):
    columns = sampling.some_columns(count, 8192)
    assert len(columns) < count / 8
    assert np.diff(columns).max() < 32
    assert set(columns[64:-64] % 64) == set(range(64))
    assert set(range(count - 64, count)) <= set(columns)


@pytest.mark.slow
def test_a_long_prompt_is_sampled_up_to_its_last_token(tmp_path):
    def last_head_of_last_token(step):
        output = step.run()
        output[-1, -1] *= -1
        return output

    ids = (1, *np.random.default_rng(0).integers(3, 288, 150).tolist())
    from_the_reference(tmp_path, {"layers.1.attention.mix": last_head_of_last_token}, ids=ids)
    outcome = replayed(tmp_path)
    assert named(outcome, "wrong") == ["layers.1.attention.mix"]
    assert "tokens 150; heads 3" in first_finding(outcome)[2]
    assert max(step.share for step in outcome.steps) < 0.7
