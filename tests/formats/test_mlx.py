"""MLX's formats against the library itself, and a model that mlx-lm saved."""

import json

import mlx.core as mx
import pytest
from oracles.layer_vectors import RECORDED, TYPE_WORDS, decoded_digests, hard_weights, recorded
from support.helpers import assert_same_bytes

import qref
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.conformance.runtimes import mlx
from qref.conformance.runtimes.mlx import from_mlx, to_mlx
from qref.formats.mlx import Mlx
from qref.numerics import as_dtype, cast

PARTS = ("weight", "scales", "biases")
WIDTHS = [(1, 32), (2, 64), (3, 128), (4, 64), (5, 32), (6, 64), (8, 128)]


@pytest.mark.parametrize("dtype", TYPE_WORDS)
@pytest.mark.parametrize(("bits", "size"), WIDTHS)
def test_decoding(bits, size, dtype):
    format = Mlx(bits=bits, group_size=size, scale_type=TYPE_WORDS[dtype])
    w = layer_tensor(format, Generator(""), (2, 24, 384))
    assert_same_bytes(qref.dequantize(w, dtype), mlx.dequantize(w, as_dtype(dtype)))


@pytest.mark.parametrize("dtype", TYPE_WORDS)
@pytest.mark.parametrize(("bits", "size"), WIDTHS)
def test_encoding(bits, size, dtype):
    x = cast(hard_weights((64, 512)), dtype).reshape(2, 32, 512)
    w = qref.quantize(x, Mlx(bits=bits, group_size=size, scale_type=TYPE_WORDS[dtype]))
    for name, expected in zip(PARTS, mx.quantize(to_mlx(x), size, bits), strict=True):
        assert_same_bytes(w.parts[name], from_mlx(expected))


def test_it_passes_the_quantize_cases():
    report = qref.check(mlx, "quantize/mlx-*", strict=True)
    assert report.ok, str(report)


def test_a_model_of_mixed_widths_that_mlx_lm_saved():
    model = qref.load(RECORDED / "mlx-lm")
    assert model["model.embed_tokens.weight"].format.name == "mlx-3bit-bf16"
    assert model["model.layers.0.mlp.down_proj.weight"].format.name == "mlx-6bit-g32-bf16"
    assert decoded_digests(model, "bfloat16") == recorded("mlx-lm")


def saved(folder, arrays, **settings):
    mx.save_safetensors(folder / "model.safetensors", {f"a.{k}": v for k, v in arrays.items()})
    (folder / "config.json").write_text(json.dumps({"quantization": settings}))
    return qref.load(folder)


@pytest.mark.parametrize("mode", ["affine", "mxfp4", "mxfp8", "nvfp4"])
def test_a_stack_of_experts_in_each_mode(mode, tmp_path):
    x = to_mlx(cast(hard_weights((64, 128)), "bfloat16").reshape(2, 32, 128))
    parts = mx.quantize(x, mode=mode)
    model = saved(tmp_path, dict(zip(PARTS, parts, strict=False)), mode=mode, bits=4, group_size=64)
    assert list(model) == ["a.weight"]
    expected = from_mlx(mx.dequantize(*parts, mode=mode))
    assert_same_bytes(qref.dequantize(model["a.weight"], "bfloat16"), expected)


@pytest.mark.parametrize(
    ("count", "settings", "cause"),
    [
        (2, {}, "biases is missing"),
        (3, {"bits": 8}, r"scales is float32 \[4, 2\]"),
        (3, {"mode": "mxfp4"}, "scales uint8"),
        (3, {"mode": "other"}, "mode 'other'"),
    ],
)
def test_a_bad_layer_is_named_with_its_cause(count, settings, cause, tmp_path):
    arrays = dict(zip(PARTS[:count], mx.quantize(mx.ones((4, 128))), strict=False))
    with pytest.raises(qref.QrefError, match=f"'a.weight': .*{cause}"):
        saved(tmp_path, arrays, **{"bits": 4, "group_size": 64} | settings)["a.weight"]
