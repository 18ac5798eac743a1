"""The CUDA decoders and casts, built by the host's C++ compiler, against the reference."""

import numpy as np
import pytest
from support.cuda_builds import host_library
from support.helpers import FORMATS, assert_same_bytes, random_tensor

import qref
from qref.formats.codebooks import codebook
from qref_cuda.formats import decoder_type
from qref_cuda.runtime.compiler import decoder_includes
from qref_cuda.runtime.spelling import element_type

DRIVER = """
template <class Format, class Out>
void decode_row(const void *table, const void *row, u64 width, void *out) {
  Format format{};
  format.codebook = static_cast<const u32 *>(table);
  for (u64 column = 0; column < width; column += 8) {
    auto values = decode_eight<Out, false>(format, static_cast<const u8 *>(row), column, width);
    memcpy(static_cast<Out *>(out) + column, &values, sizeof values);
  }
}
"""
PARAMETERS = "const void *table, const void *row, unsigned long long width, void *out"
PAIRS = [(format, dtype) for format in FORMATS for dtype in format.output_dtypes]


@pytest.fixture(scope="module")
def decode_on_host(tmp_path_factory):
    functions = {}
    for format, dtype in PAIRS:
        decoder, out = decoder_type(format), element_type(dtype)
        functions[f"void {decoder}_{out}({PARAMETERS})"] = (
            f"static_assert({decoder}::block_bytes == {format.block_bytes});"
            f"decode_row<{decoder}, {out}>(table, row, width, out);"
        )
    folder = tmp_path_factory.mktemp("host")
    ffi, library = host_library(folder, decoder_includes() + DRIVER, functions)

    def decode(w, dtype):
        name = w.format.codebook
        table = ffi.from_buffer(codebook(name)) if name else ffi.NULL
        out = np.empty(w.shape, dtype)
        function = getattr(library, f"{decoder_type(w.format)}_{element_type(dtype)}")
        function(table, ffi.from_buffer(w.parts["data"]), out.size, ffi.from_buffer(out.view("u1")))
        return out

    return decode


@pytest.mark.parametrize(("format", "dtype"), PAIRS, ids=str)
def test_random_bytes(decode_on_host, format, dtype):
    w = random_tensor(format, (2**18,))
    assert_same_bytes(decode_on_host(w, dtype), qref.dequantize(w, dtype))


@pytest.mark.parametrize("name", ["i32", "i64", "f64"])
@pytest.mark.parametrize("dtype", qref.numerics.FLOATS, ids=str)
def test_wide_values_just_off_a_tie_round_once(decode_on_host, name, dtype):
    stored = qref.formats.find_format(name).dtype
    top = 30 if name == "i32" else 62 if name == "i64" else 40
    ties = [2**top + odd * 2 ** (top - kept) for kept in (8, 11, 24) for odd in (1, 3)]
    values = np.array(
        [sign * tie + step for tie in ties for step in (-1, 0, 1, 2) for sign in (1, -1)]
    )
    values = values / 2**top if name == "f64" else values
    w = qref.QTensor(name, values.shape, {"data": values.astype(stored)})
    assert_same_bytes(decode_on_host(w, dtype), qref.dequantize(w, dtype))
