"""`Rope.from_config` on GGUF files with keys that llama.cpp's converter does not write today."""

import re

import numpy as np
import pytest

import qref
from qref import Rope


def gguf_model(tmp_path, architecture, values, tensors=()):
    import gguf

    writer = gguf.GGUFWriter(tmp_path / "model.gguf", architecture)
    for key, value in {"block_count": 2, **values}.items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name in tensors:
        writer.add_tensor(name, np.arange(1, 5, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return qref.load(tmp_path / "model.gguf")


def test_an_old_gguf_scale_and_a_factor_tensor(tmp_path):
    model = gguf_model(tmp_path, "llama", {"rope.scale_linear": 4.0}, ["rope_freqs.weight"])
    expected = Rope(pairing="adjacent", schedule="linear", factor=4, divisors=(1, 2, 3, 4))
    assert Rope.from_config(model) == expected
    with pytest.raises(qref.QrefError, match="not its metadata"):  # the tensor would be missed
        Rope.from_config(model.metadata)


def test_a_delta_net_has_attention_at_intervals_and_in_its_prediction_block(tmp_path):
    values = {"block_count": 7, "full_attention_interval": 3, "nextn_predict_layers": 1}
    model = gguf_model(tmp_path, "qwen3next", values)
    turning = [layer for layer in range(7) if Rope.from_config(model, layer=layer).width != 0]
    assert turning == [2, 5, 6]
    assert Rope.from_config(model) == Rope()


@pytest.mark.parametrize(
    ("architecture", "values", "tensors", "message"),
    [
        ("plamo", {}, [], "general.architecture 'plamo' is not in the family table"),
        ("llama", {"rope.scaling.type": "ntk"}, [], "llama.rope.scaling.type is 'ntk'"),
        ("llama", {"rope.scaling.type": "yarn"}, [], "llama.rope.scaling.factor is missing"),
        ("llama", {"rope.scaling.alpha": 9.0}, [], "'llama.rope.scaling.alpha' has no known"),
        ("llama", {"rope.scaling.factor": 2.0, "rope.scale_linear": 4.0}, [], "contradicts"),
        ("qwen2vl", {}, [], "qwen2vl.rope.dimension_sections is missing"),
        ("phi3", {}, ["rope_factors_long.weight"], "'rope_factors_short.weight' is missing"),
        (
            "phi3",
            {"rope.scaling.factor": 2.0},
            ["rope_factors_long.weight", "rope_factors_short.weight"],
            "phi3.rope.scaling.factor has no known meaning with LongRoPE",
        ),
    ],
)
def test_gguf_errors(tmp_path, architecture, values, tensors, message):
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        Rope.from_config(gguf_model(tmp_path, architecture, values, tensors))
