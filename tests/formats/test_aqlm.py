"""AQLM against the library. tests/oracles/record_layers.py made the checkpoint and the digests."""

import numpy as np
import pytest
from oracles.layer_vectors import AQLM, RECORDED, TYPE_WORDS, digest, recorded

import qref
from qref.formats.aqlm import Aqlm
from qref.formats.tensor import layer_of
from qref.numerics import bits_of, cast


def load(**settings):
    return qref.load(
        RECORDED / "aqlm.safetensors", quantization={"quant_method": "aqlm", **settings}
    )


@pytest.mark.parametrize("index", range(len(AQLM)))
def test_a_layer_that_it_saved(index):
    books, bits, inputs, outputs, dtype = AQLM[index]
    w = load()[f"{index}.weight"]
    tile = {"group_size": inputs, "out_group_size": outputs}
    assert w.format == Aqlm(books=books, bits=bits, scale_type=TYPE_WORDS[dtype], **tile)
    values = qref.dequantize(w, dtype)
    if dtype == "bfloat16":  # the producer takes a sum that is a tie away from zero
        terms = layer_of(w).terms()
        is_tie = bits_of(terms.codes) & 0xFFFF == 0x8000
        away = (bits_of(terms.codes) + 0x8000).view(np.float32)
        ours = values.astype(np.float64)
        values = np.where(is_tie, cast(away * cast(terms.scales, np.float32), dtype), values)
        ratios = values.astype(np.float64)[ours != 0] / ours[ours != 0]
        assert ratios.min() == 1 < ratios.max() <= (1 + 2**-7) ** 2
    assert digest(values) == recorded("aqlm.safetensors")[w.name]


def test_shapes_must_agree_with_the_settings():
    with pytest.raises(qref.QrefError, match=r"'0.weight': codes is int8 \[8, 8, 2\]"):
        load(num_codebooks=1)["0.weight"]


def test_there_is_no_encoder():
    with pytest.raises(qref.QrefError, match="has no encoder"):
        qref.quantize(np.ones((8, 8), np.float32), "aqlm-2book-8bit")
