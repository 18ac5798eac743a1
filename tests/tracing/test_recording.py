"""Recording the reference, and watching for values that float16 cannot hold."""

import pytest
from oracles import small_models
from support.dumps import IDS, MODEL, first_finding, named, replayed

import qref
from qref.conformance.replay.dump import open_dump
from qref.conformance.replay.recording import record


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_recording_is_a_dump_of_the_decoder(tmp_path, dtype):
    model, labels = qref.Model(MODEL, dtype=dtype), []
    assert record(model, IDS, tmp_path, lambda label, amount: labels.append(label)).ok
    assert list(open_dump(tmp_path).entries) == labels
    assert open_dump(tmp_path).read("logits").tobytes() == model.logits(IDS, [-1]).tobytes()
    assert named(replayed(tmp_path), "within bound") == labels


def test_a_recording_of_experts_and_a_delta_layer(tmp_path):
    model = small_models.folder("qwen3_5_moe")
    assert record(qref.Model(model), IDS, tmp_path).ok
    outcome = replayed(tmp_path, model)
    assert named(outcome, "within bound") == list(open_dump(tmp_path).entries)


def _louder(tmp_path, norm):
    """The model with a gain that takes what follows it past float16."""
    data, w = bytearray(MODEL.read_bytes()), qref.load(MODEL)[norm]
    gain = qref.dequantize(w)
    (tmp_path / "loud.gguf").write_bytes(data.replace(gain.tobytes(), (gain * 150).tobytes()))
    return tmp_path / "loud.gguf"


def test_large_scores_are_foreseen(tmp_path):
    warning = record(qref.Model(_louder(tmp_path, "blk.0.attn_norm.weight")), IDS).warnings[0]
    assert warning[1:3] == ("scores-near-float16-limit", ("layers.0.attention.mix",))


def test_overflow_is_foreseen_in_float32_and_found_in_float16(tmp_path):
    loud = _louder(tmp_path, "blk.0.ffn_norm.weight")
    outcome = record(qref.Model(loud), IDS)
    assert outcome.ok
    warned = {warning.name: warning.steps for warning in outcome.warnings}
    assert warned["values-near-float16-limit"] == ("layers.0.mlp.glu",)
    assert warned["squares-near-float16-limit"] == ("layers.1.attention.norm",)

    overflow = ("non-finite", ("layers.0.mlp.glu",))
    outcome = record(qref.Model(loud, dtype="float16"), IDS, tmp_path / "dump")
    assert first_finding(outcome)[:2] == overflow
    outcome = replayed(tmp_path / "dump", loud)
    assert [finding[1:3] for finding in outcome.findings] == [overflow]  # and rounded rightly
    assert "layers.1.mlp.down" in named(outcome, "not checked")
