"""HQQ against the library. tests/oracles/record_layers.py made the checkpoint and the digests."""

import numpy as np
import pytest
from oracles.layer_vectors import (
    HQQ,
    RECORDED,
    TYPE_WORDS,
    decoded_digests,
    digest,
    hard_weights,
    recorded,
)
from safetensors.numpy import load_file, save_file

import qref
from qref.formats.hqq import Hqq


def test_layers_that_it_saved():
    model = qref.load(RECORDED / "hqq.safetensors")
    formats = [model[name].format.name for name in sorted(model)]
    assert formats == ["hqq-4bit", "hqq-3bit-g32-axis0", "hqq-2bit", "hqq-8bit-g96"]
    assert decoded_digests(model, np.float16) == recorded("hqq.safetensors")


@pytest.mark.parametrize(("bits", "size", "axis", "dtype"), HQQ)
def test_both_ways(bits, size, axis, dtype):
    format = Hqq(bits=bits, group_size=size, axis=axis, scale_type=TYPE_WORDS[dtype])
    w = qref.quantize(hard_weights((48, 200)), format)
    found = {**w.parts, "values": qref.dequantize(w, dtype)}
    expected = recorded(("hqq", bits, size, axis, dtype))
    assert {name: digest(array) for name, array in found.items()} == expected


@pytest.mark.parametrize(
    ("part", "value", "cause"),
    [
        ("shape", np.array([3, 64]), "a multiple of 128 values, not 192"),
        ("shape", np.array([32, 96]), r"W_q is uint8 \[12, 64\]"),
        ("axis", np.ones(2, np.float32), "axis must be integers"),
        ("group_size", np.array(0), "no group_size of 0"),
        ("packing", np.zeros(3, np.uint8), "packing"),
    ],
)
def test_a_bad_layer_is_named_with_its_cause(part, value, cause, tmp_path):
    path = tmp_path / "a.safetensors"
    save_file(load_file(RECORDED / "hqq.safetensors") | {f"0.{part}": value}, path)
    with pytest.raises(qref.QrefError, match=f"'0.weight': .*{cause}"):
        qref.load(path)["0.weight"]
