"""`Attention.from_config`. tests/model holds its windows to transformers' logits."""

import json

import pytest
from oracles import small_models

import qref


@pytest.mark.parametrize("name", ["qwen2-window", "qwen2_moe-window-dense", "gemma2", "gemma3"])
def test_windows_follow_from_a_config_that_lists_no_layer_types(name):
    config = json.loads((small_models.folder(name) / "config.json").read_text())
    expected = [4 if kind == "sliding_attention" else None for kind in config.pop("layer_types")]
    read = [qref.Attention.from_config(config, layer=layer) for layer in range(len(expected))]
    assert [each.window for each in read] == expected and set(expected) == {4, None}


def test_qwen_has_a_window_only_if_it_is_switched_on():
    config = {"model_type": "qwen2", "sliding_window": 4, "max_window_layers": 0}
    assert qref.Attention.from_config(config).window is None
    assert qref.Attention.from_config(config | {"use_sliding_window": True}).window == 4
    with pytest.raises(qref.QrefError, match="windows are not known"):
        qref.Attention.from_config({"model_type": "phi3"})
