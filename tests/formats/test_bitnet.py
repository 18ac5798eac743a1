"""BitNet against transformers' own layers."""

import numpy as np
import pytest
import torch
from oracles.layer_vectors import hard_weights
from safetensors.torch import save_file
from support.helpers import assert_same_bytes
from transformers.integrations import bitnet

import qref


@pytest.fixture(autouse=True)
def without_compiling():
    with torch.compiler.set_stance("force_eager"):
        yield


def load(tmp_path, arrays, **settings):
    save_file({f"a.{name}": array for name, array in arrays.items()}, tmp_path / "a.safetensors")
    settings["quant_method"] = "bitnet"
    return qref.load(tmp_path / "a.safetensors", quantization=settings)["a.weight"]


@pytest.mark.parametrize("linear_class", [None, "bitlinear", "autobitlinear"])
def test_a_layer_applied_to_the_identity(linear_class, tmp_path):
    ternary = torch.from_numpy(np.random.default_rng(0).integers(-1, 2, (12, 40)))
    arrays = {"weight": bitnet.pack_weights(ternary.clone()), "weight_scale": torch.tensor([3.0])}
    w = load(tmp_path, arrays, linear_class=linear_class)
    if linear_class == "autobitlinear":
        layer = bitnet.AutoBitLinear(40, 12, bias=False, dtype=torch.float32)
        arrays["weight"] = bitnet.unpack_weights(arrays["weight"], torch.float32)
    else:
        layer = bitnet.BitLinear(40, 12, bias=False, dtype=torch.float32)
    layer.load_state_dict(arrays)
    # It scales its input by 127 and back, which under a weight scale of 3 rounds nothing.
    assert_same_bytes(qref.dequantize(w), layer(torch.eye(40)).detach().numpy().T)


@pytest.mark.parametrize("size", [1, 2**-30, 0])
def test_encoding_where_every_order_gives_one_mean(size):
    x = (np.random.default_rng(0).integers(-99, 100, (24, 100)) * size).astype(np.float32)
    expected = bitnet.WeightQuant.apply(torch.from_numpy(x))
    for format in ("bitnet-div-f32", "bitnet-mul-f32"):
        w = qref.quantize(x, format)
        assert_same_bytes(qref.dequantize(w), expected.numpy() + 0)  # a code has no -0
        assert_same_bytes(w.parts["weight"], bitnet.pack_weights(expected.sign()).numpy())


def test_the_mean_is_within_its_bound_of_the_producers():
    x = hard_weights((32, 100))[16:]
    expected = bitnet.WeightQuant.apply(torch.from_numpy(x)).numpy()
    values = qref.dequantize(qref.quantize(x, "bitnet-mul-f32"))
    assert (np.abs(values - expected) <= x.size * 2.0**-23 * expected.max()).all()


def test_a_bad_layer_is_named_with_its_cause(tmp_path):
    codes = {"weight": torch.zeros((2, 8), dtype=torch.uint8)}
    with pytest.raises(qref.QrefError, match=r"'a\.weight': its part weight_scale is missing"):
        load(tmp_path, codes)
    with pytest.raises(qref.QrefError, match=r"'a\.weight': linear_class 'other'"):
        load(tmp_path, codes | {"weight_scale": torch.ones(1)}, linear_class="other")


def test_a_scale_that_vanishes_is_refused():
    with pytest.raises(qref.QrefError, match="is 0 in float16"):
        qref.quantize(np.full((4, 4), 1e9, np.float32), "bitnet-div-f16")
