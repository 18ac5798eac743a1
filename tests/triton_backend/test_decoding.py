"""The decoders' own source, run in the interpreter."""

import numpy as np
import pytest
import torch
from support.helpers import BLOCK_FORMATS, FORMATS, assert_same_bytes, random_tensor
from triton.runtime.interpreter import InterpreterBuilder

import qref
import qref_triton
from qref.formats import PlainFormat
from qref.numerics import FLOATS, quiet_nan
from qref_triton.formats.ggml.q8 import decode_q8_0
from qref_triton.ops.dequantize.call import decoding
from qref_triton.runtime.arrays import download
from qref_triton.runtime.weights import row_weights

pytestmark = pytest.mark.usefixtures("interpreted")

PLAIN_FORMATS = [format for format in FORMATS if isinstance(format, PlainFormat)]


@pytest.mark.parametrize("format", BLOCK_FORMATS, ids=str)
def test_block_format_equals_the_reference(format):
    w = random_tensor(format, (7, 1024))
    assert_same_bytes(qref_triton.dequantize(w), qref.dequantize(w))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("format", ["q4_k", "q8_k", "mxfp4"])
def test_ragged_tiles_in_every_dtype(format, dtype):
    w = random_tensor(format, (5, 1280))
    assert_same_bytes(qref_triton.dequantize(w, dtype), qref.dequantize(w, dtype))


@pytest.mark.parametrize("format", ["q4_k", "q2_k", "q4_1", "iq1_m", "nvfp4", "mxfp4"])
@pytest.mark.parametrize("byte", [0x00, 0x01, 0x7C, 0x7F, 0x80, 0xFC, 0xFF])
def test_special_scales(format, byte):
    """A third of all bytes are `byte`, so zeros, subnormals, infinities and NaN are common."""
    w = random_tensor(format, (4, 1024))
    data = w.parts["data"]
    data[np.random.default_rng(1).random(data.shape) < 1 / 3] = byte
    data[0] = byte
    assert_same_bytes(qref_triton.dequantize(w), qref.dequantize(w))


@pytest.mark.parametrize("format", PLAIN_FORMATS, ids=str)
def test_plain_format_equals_the_reference(format):
    w = random_tensor(format, (2, 3, 1031))
    for dtype in format.output_dtypes:
        assert_same_bytes(qref_triton.dequantize(w, dtype), qref.dequantize(w, dtype))


@pytest.mark.parametrize(("format", "top"), [("i32", 30), ("i64", 62), ("f64", 52)])
def test_wide_numbers_round_once(format, top):
    """One unit either side of a tie, which a stop at float32 would land on."""
    ties = [2**e + k * 2 ** (e - bits) for e in range(12, top) for bits in (8, 11) for k in (1, 3)]
    numbers = np.array([s * (tie + d) for tie in ties for d in (-1, 0, 1) for s in (1, -1)])
    stored = numbers * 2.0**-40 if format == "f64" else numbers.astype(f"int{format[1:]}")
    w = qref.QTensor(format, stored.shape, {"data": stored})
    for dtype in FLOATS:
        assert_same_bytes(qref_triton.dequantize(w, dtype), qref.dequantize(w, dtype))


@pytest.mark.parametrize("shape", [(0, 256), (3, 0), (0,), (256,)])
def test_empty_and_flat_shapes(shape):
    w = random_tensor("q4_0", shape)
    assert_same_bytes(qref_triton.dequantize(w), qref.dequantize(w))


def test_small_grids_give_the_same_bytes():
    w = random_tensor("f32", (9, 2100))
    with qref.launch.restrict(grid_limit=2):
        assert_same_bytes(qref_triton.dequantize(w, "bfloat16"), qref.dequantize(w, "bfloat16"))


@pytest.mark.parametrize("format", ["q6_k", "i32"])
@pytest.mark.parametrize("ids", [[[4, 0, 4], [1, 2, 3]], 2, []])
def test_gather(format, ids):
    w = random_tensor(format, (5, 256))
    assert_same_bytes(qref_triton.gather(w, ids), qref.gather(w, ids))


@pytest.mark.parametrize("id_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("format", "dtype"), [("q8_0", "float16"), ("f64", "f8"), ("i16", "i2")])
def test_a_bad_id_on_the_device_gives_a_row_of_no_value(format, dtype, id_dtype):
    w, dtype = random_tensor(format, (5, 64)), np.dtype(dtype)
    ids = torch.tensor([4, 5, -1, torch.iinfo(id_dtype).max, 0], dtype=id_dtype)
    expected = qref.gather(w, [4, 0, 0, 0, 0], dtype)
    expected[1:4] = np.iinfo(dtype).min if dtype.kind == "i" else quiet_nan(dtype)
    assert_same_bytes(download(qref_triton.gather(w, ids, dtype)), expected)


def test_every_id_is_bad_in_a_table_without_rows():
    rows = qref_triton.gather(random_tensor("q4_0", (0, 32)), torch.tensor([0, 1]))
    assert rows.shape == (2, 32) and rows.isnan().all()


@pytest.mark.parametrize("format", BLOCK_FORMATS, ids=str)
def test_no_load_leaves_the_memory_of_the_weights(monkeypatch, format):
    """What compute-sanitizer would say of one block in an allocation of just its size."""
    w, loads = random_tensor(format, (1, format.block_size)), []
    on_device = qref.QTensor(format, w.shape, {"data": torch.tensor(w.parts["data"])})
    weights, out = row_weights(on_device), torch.empty(w.shape)
    stock = InterpreterBuilder.create_masked_load

    def load(builder, pointers, *rest):
        loads.append((pointers.data, pointers.get_element_ty().primitive_bitwidth // 8))
        return stock(builder, pointers, *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", load)
    decoding(weights, out).run()
    assert_same_bytes(download(out), qref.dequantize(w))
    owned = [one.untyped_storage() for one in (weights.rows, weights.codebook) if one is not None]
    for addresses, size in loads:
        offsets = [(addresses.astype(np.int64) - one.data_ptr(), one.nbytes()) for one in owned]
        inside = [(at >= 0) & (at + size <= length) for at, length in offsets]
        assert np.any(inside, axis=0).all() and not (addresses % size).any()


def test_any_decoder_may_say_that_it_gives_minus_zero(monkeypatch):
    """Q8_0's stands in for a new one, whose rows have no header."""
    monkeypatch.setattr(decode_q8_0, "gives_minus_zero", True, raising=False)
    block = np.float16(1).tobytes() + bytes([0x80, 3]) + bytes(30)
    w = qref.QTensor("q8_0", (1, 32), {"data": np.frombuffer(block, np.uint8)})
    assert_same_bytes(qref_triton.dequantize(w)[0, :3], np.float32([-0.0, 3, 0]))
    assert qref_triton.matmul(np.full((1, 32), 127, np.float32), w, arithmetic="int8") == 3 * 127


def test_a_prepared_weight_is_not_copied_again():
    prepared = qref_triton.prepare(random_tensor("q4_0", (1, 32)))
    assert row_weights(prepared).rows.data_ptr() == prepared.parts["data"].data_ptr()
