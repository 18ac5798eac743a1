"""The converter's transforms, and tensors by role, against llama.cpp's converter."""

import gguf
import numpy as np
import pytest
from oracles import small_models
from support import gguf_files as files
from support.helpers import assert_same_bytes, weights

import qref
from qref.checkpoint.conversion import Weights
from qref.checkpoint.conversion.transforms import AdjacentPairs, TiledValueHeads
from qref.checkpoint.conversion.weights import counted_prediction_blocks


@pytest.mark.parametrize("family", small_models.FAMILIES)
def test_the_transforms_give_the_converters_tensors_and_undo_them(family):
    original = Weights(qref.load(small_models.folder(family)))
    converted = Weights(qref.load(small_models.converted(family)))
    assert (original.layers, original.sizes) == (converted.layers, converted.sizes)
    assert original.sources.keys() == converted.sources.keys()
    assert {*original.unclaimed, *converted.unclaimed} <= {"rope_freqs.weight"}
    for layer, role in original.sources:
        w = before = original.get(role, layer)
        for transform in converted.transforms(role):
            w = transform.apply(w)
        for pair in ((w, converted.get(role, layer)), (converted.original(role, layer), before)):
            if role == "decay":  # torch's exp is not correctly rounded
                np.testing.assert_allclose(*map(qref.dequantize, pair), rtol=2**-22, atol=2**-23)
            else:
                assert_same_bytes(*map(qref.dequantize, pair))


@pytest.mark.parametrize(
    ("transform", "format", "result"),
    [
        (AdjacentPairs(2), "q4_k", "q4_k"),
        (TiledValueHeads(2, 6, skipped=4), "q4_k", "q4_k"),
        (TiledValueHeads(2, 6, of_columns=True), "q4_0", "q4_0"),
        (TiledValueHeads(2, 6, of_columns=True), "q4_k", "f32"),
    ],
)
def test_packed_tensors_are_decoded_only_where_a_block_would_split(transform, format, result):
    w = weights(format, (16, 768))
    moved, plain = transform.apply(w), qref.quantize(qref.dequantize(w), "f32")
    assert moved.format.name == result
    assert_same_bytes(qref.dequantize(moved), qref.dequantize(transform.apply(plain)))
    assert_same_bytes(qref.dequantize(transform.undo(moved)), qref.dequantize(w))


def test_a_tensor_that_does_not_fit_its_heads_is_named():
    w = qref.QTensor("f32", (10, 1), {"data": bytes(40)}, "k")
    with pytest.raises(qref.QrefError, match="'k': 10 rows are not 2 heads of an even size"):
        AdjacentPairs(2).apply(w)


@pytest.mark.parametrize(
    ("last", "count"),
    [
        ("blk.2.nextn.enorm", 1),
        ("blk.1.attn_norm", 1),
        ("blk.2.attn_norm", 0),
        ("blk.3.nextn.enorm", 0),
    ],
)
def test_the_tensors_say_whether_block_count_includes_prediction_blocks(last, count, tmp_path):
    names = {last, "blk.2.attn_norm" if last.startswith("blk.3") else last}
    keys = {"llama.block_count": 3, "llama.nextn_predict_layers": 1}
    metadata = [(key, value, gguf.GGUFValueType.UINT32) for key, value in keys.items()]
    path = files.write(
        tmp_path / "m.gguf", dict.fromkeys(names, weights("q8_0", (1, 32))), metadata
    )
    assert counted_prediction_blocks(qref.load(path)) == count
