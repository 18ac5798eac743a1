"""Which tensor stands for which, and what becomes of one that has no partner."""

import numpy as np
import pytest
from oracles import small_models
from support import conversion_bugs as bugs
from support.model_copies import arrays_of, finding_names, saved, statuses

from qref.checkpoint.difference import diff


def without(*starts):
    return lambda tensors: {n: w for n, w in tensors.items() if not n.startswith(starts)}


@pytest.mark.parametrize(
    ("family", "change", "settings", "found", "status"),
    [
        ("llama", without(bugs.UP), {}, {"missing"}, "missing"),
        ("llama", lambda t: t | {"blk.0.ffn_up.bias": t[bugs.NORM]}, {}, {"extra"}, "extra"),
        ("llama", without("output.weight"), {}, {"output-not-tied"}, "differs"),
        ("llama", without("rope_freqs"), {}, {"rope"}, "exact"),
        ("llama", lambda t: t | {bugs.UP: t[bugs.UP].T}, {}, {"transposed"}, "differs"),
        ("llama", lambda t: t | {bugs.UP: t[bugs.UP][:-1]}, {}, {"shape"}, "differs"),
        ("llama", without(), {"eos_token_id": 7, "tokens": ["a"] * 288}, {"stop-token"}, "exact"),
        ("qwen3", lambda t: t | {"output.weight": t["token_embd.weight"]}, {}, set(), "tied"),
        (
            "qwen3_5",
            without("blk.2."),
            {"block_count": 2, "nextn_predict_layers": 0},
            set(),
            "dropped",
        ),
        ("qwen3_5", without("blk.2.attn_k."), {}, {"missing"}, "missing"),
        (
            "gemma3",
            lambda t: t | {"token_embd.weight": t["token_embd.weight"][:280]},
            {},
            set(),
            "exact",
        ),
    ],
)
def test_every_tensor_is_accounted_for(family, change, settings, found, status, tmp_path):
    file = bugs.rewritten(
        small_models.converted(family), tmp_path / "m.gguf", change=change, **settings
    )
    report = diff(small_models.folder(family), file)
    assert finding_names(report) == found and status in statuses(report)


def test_fused_tensors_match_their_parts(tmp_path):
    def fused(tensors):
        for name, parts, axis in (
            ("blk.1.attn_qkv.weight", (bugs.Q, bugs.K, bugs.V), 0),
            ("blk.1.ffn_gate_up_exps.weight", (bugs.GATES, bugs.UPS), 1),
        ):
            tensors[name] = np.concatenate([tensors.pop(part) for part in parts], axis)
        return tensors

    file = bugs.rewritten(small_models.converted("qwen3_5_moe"), tmp_path / "m.gguf", change=fused)
    assert diff(small_models.folder("qwen3_5_moe"), file).findings == []


def test_an_unknown_architecture_is_compared_by_name_within_one_container(tmp_path, run):
    arrays = arrays_of("llama")
    first = saved(tmp_path / "a", "llama", arrays, model_type="novel")
    arrays["model.layers.0.mlp.up_proj.weight"] = arrays["model.layers.1.mlp.up_proj.weight"]
    report = diff(first, saved(tmp_path / "b", "llama", arrays, model_type="novel"))
    assert finding_names(report) == {"layers-swapped", "settings-unread"}
    refused = run("diff", first, small_models.converted("llama"))
    assert refused.status == 2 and "novel" in refused.err and refused.err.count("\n") == 1
