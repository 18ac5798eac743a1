"""The reference against ggml's C library."""

import numpy as np
import pytest
from oracles import ggml
from support.helpers import assert_same_bytes, random_tensor

import qref
from qref.formats import row_formats
from qref.numerics import unify_nans

TYPE_IDS = range(44)
FORMATS = [format for format in row_formats() if format.ggml_type in TYPE_IDS]
WITHOUT_A_C_DECODER = {"f32", "f64", "i8", "i16", "i32", "i64", "q8_1"}
DECODED_BY_GGML = [format for format in FORMATS if format.name not in WITHOUT_A_C_DECODER]


def test_we_have_every_type_that_ggml_has_at_its_size():
    library = ggml.library()
    theirs = {
        type_id: (
            ggml.bindings().type_name(type_id).decode().lower(),
            size,
            library.ggml_type_size(type_id),
        )
        for type_id in TYPE_IDS
        if (size := library.ggml_blck_size(type_id))
    }
    ours = {
        f.ggml_type: (f.name.removeprefix("ggml."), f.block_size, f.block_bytes) for f in FORMATS
    }
    assert ours == theirs


def test_no_decoder_of_ggml_is_left_out():
    assert {f.name for f in FORMATS if not ggml.decoder_name(f.ggml_type)} == WITHOUT_A_C_DECODER


@pytest.mark.parametrize("format", DECODED_BY_GGML, ids=str)
def test_random_bytes(format):
    w = random_tensor(format, (512, 4096))
    assert_same_bytes(qref.dequantize(w), unify_nans(ggml.dequantize(w)))


def test_q8_1_decodes_what_ggml_encodes_as_q8_0_does():
    values = np.random.default_rng(0).standard_normal((64, 256), np.float32)

    def encoded(name, block_bytes):
        data = np.empty(values.size // 32 * block_bytes, np.uint8)
        ggml.call_row_function(f"quantize_row_{name}_ref", values, data, values.size)
        return qref.QTensor(name, values.shape, {"data": data})

    assert_same_bytes(qref.dequantize(encoded("q8_1", 36)), ggml.dequantize(encoded("q8_0", 34)))
