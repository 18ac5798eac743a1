"""bitsandbytes against what the library wrote, which tests/oracles/record_layers.py recorded."""

import json

import numpy as np
import pytest
from oracles.layer_vectors import BNB, RECORDED, decoded_digests, digest, hard_weights, recorded
from safetensors.numpy import load_file, save_file
from support.helpers import assert_same_bytes

import qref
from qref.encoders.layers.bnb import encode_nested
from qref.formats import pack, unpack
from qref.formats.bnb import Bnb
from qref.numerics import FLOATS

LAYER = "model.layers.0.mlp.up_proj"
STATE = "weight.quant_state.bitsandbytes__nf4"


@pytest.mark.parametrize(
    ("folder", "format", "dtype"),
    [
        ("bnb-nf4", "bnb-nf4-dq", "bfloat16"),
        ("bnb-fp4", "bnb-fp4", "bfloat16"),
        ("bnb-int8", "bnb_int8", "float32"),
    ],
)
def test_a_model_that_it_saved(folder, format, dtype):
    model = qref.load(RECORDED / folder)
    assert not model.refused and model[f"{LAYER}.weight"].format.name == format
    assert all(name.endswith(".weight") for name in model)
    if format == "bnb-fp4":  # as the AVX-512 kernel read it
        model = {
            name: qref.QTensor("bnb-fp4pz", w.shape, w.parts, name)
            for name, w in model.items()
            if w.format.name == format
        }
    assert decoded_digests(model, dtype) == recorded(folder)


@pytest.mark.parametrize(("kind", "size", "shape"), BNB)
def test_4_bits_both_ways(kind, size, shape):
    expected = recorded(("bnb", kind, size, shape))
    options = {"kind": "fp4pz" if kind == "fp4" else kind, "group_size": size}
    w = qref.quantize(hard_weights(shape), Bnb(**options))
    numbers = unpack(w)
    codes = w.parts["weight"]
    assert (digest(codes), digest(numbers["scales"])) == (expected["codes"], expected["scales"])

    nested = encode_nested(numbers["scales"], np.array(expected["offset"], np.float32))
    for name in ("scale_codes", "nested_scales", "nested_table"):
        assert digest(nested[name]) == expected[name], name
    twice = pack(Bnb(**options, nested=True), shape, {"codes": numbers["codes"], **nested})
    for dtype in FLOATS:
        assert digest(qref.dequantize(w, dtype)) == expected[dtype.name]
        assert digest(qref.dequantize(twice, dtype)) == expected[f"nested {dtype}"]

    own = unpack(qref.quantize(hard_weights(shape), twice.format))
    bound = len(numbers["scales"]) * 2.0**-23 * expected["offset"]
    assert abs(own["nested_offset"] - expected["offset"]) <= bound
    for name, value in encode_nested(numbers["scales"], own["nested_offset"]).items():
        assert_same_bytes(own[name], value)


@pytest.mark.parametrize(
    ("backend", "format"),
    [("scalar", "bnb-fp4"), ("avx512", "bnb-fp4pz"), ("pytorch", "bnb-fp4pz")],
)
def test_fp4s_code_8(backend, format):
    w = pack(format, (1, 1), {"codes": np.array([[8]]), "scales": np.ones(1, np.float32)})
    expected = np.full((1, 1), recorded("bnb fp4 code 8")[backend], np.float32)
    assert_same_bytes(qref.dequantize(w), expected)


def test_int8_both_ways():
    w = qref.quantize(hard_weights((40, 333)), "bnb_int8")
    found = {**w.parts, "float32": qref.dequantize(w)}
    assert {name: digest(array) for name, array in found.items()} == recorded("bnb_int8")


def saved_layer(folder, tmp_path, change):
    """One layer in a file of its own, with no config."""
    arrays = load_file(RECORDED / folder / "model.safetensors")
    prefix = f"{LAYER}."
    parts = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
    change(parts)
    save_file({f"a.{name}": part for name, part in parts.items()}, tmp_path / "a.safetensors")
    return qref.load(tmp_path / "a.safetensors")


def with_state(**changes):
    def change(parts):
        text = json.dumps(json.loads(parts[STATE].tobytes()) | changes)
        parts[STATE] = np.frombuffer(text.encode(), np.uint8)

    return change


@pytest.mark.parametrize("folder", ["bnb-nf4", "bnb-int8"])
def test_a_layer_needs_no_config(folder, tmp_path):
    w = saved_layer(folder, tmp_path, lambda parts: None)["a.weight"]
    expected = qref.load(RECORDED / folder)[f"{LAYER}.weight"]
    assert_same_bytes(qref.dequantize(w), qref.dequantize(expected))


@pytest.mark.parametrize(
    ("folder", "change", "cause"),
    [
        ("bnb-nf4", lambda parts: parts.pop(STATE), "quant_state.* is missing"),
        ("bnb-nf4", lambda parts: parts.pop("weight.nested_absmax"), "nested_absmax is missing"),
        ("bnb-nf4", lambda parts: parts.update({STATE: parts[STATE][:9]}), "not JSON"),
        ("bnb-nf4", lambda parts: parts["weight.quant_map"].fill(0), "not the nf4 table"),
        ("bnb-nf4", with_state(shape=[64, 128]), r"weight is uint8 \[2048, 1\]"),
        ("bnb-nf4", with_state(shape=[4096]), "no matrix"),
        ("bnb-nf4", with_state(shape=["a", 1]), "shape"),
        ("bnb-nf4", with_state(blocksize=0), "no group_size of 0"),
        ("bnb-nf4", with_state(nested_blocksize=128), "nested_blocksize is 128"),
        ("bnb-nf4", with_state(nested_offset=None), "do not give nested_offset"),
        ("bnb-int8", lambda parts: parts["weight_format"].fill(2), "tiled"),
    ],
)
def test_a_bad_layer_is_named_with_its_cause(folder, change, cause, tmp_path):
    with pytest.raises(qref.QrefError, match=f"'a.weight': .*{cause}"):
        saved_layer(folder, tmp_path, change)["a.weight"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.nan, r"x\[1, 2, 3\] is nan"),
        (1e5, "rounds weights to float16, which 100000.0 overflows"),
    ],
)
def test_what_cannot_be_encoded_is_named(value, cause):
    x = np.ones((2, 4, 8), np.float32)
    x[1, 2, 3] = value
    with pytest.raises(qref.QrefError, match=cause):
        qref.quantize(x, "bnb_int8")
