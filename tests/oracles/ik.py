"""ik_llama.cpp's own answers for its types, and how to record them again:

    PYTHONPATH=tests python -m oracles.ik path/to/libggml.so

Build the library from `COMMIT` with -ffp-contract=off. IQ6_K's cubic and Q6_0's fit need that.
`MODEL` is quantized and written by the library. `DIGESTS` pins what its row decoders give, for that
file and for `any_bits`, and what its two encoders without a search make of `hard_rows` and
of the suite's cases.
"""

import ctypes
import hashlib
import json
import sys
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

import qref
from qref.conformance import select_cases
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.formats import find_format, row_formats
from qref.formats.ik.linear import Q8_KV
from qref.numerics import unify_nans

COMMIT = "8337e4cd3861406fc04e0854b1409cd1b027fbc9"
MODEL = Path(__file__).parent / "recorded" / "ik.gguf"
DIGESTS = MODEL.with_suffix(".json")
FORMATS = [format for format in row_formats() if format.name.startswith("ik.")]


def originals():
    """The float32 [3, 768] that each tensor of `MODEL` was made from. Its rows differ in size."""
    bell = Generator("ik").integers(-1000, 1001, 3, 768, 4).sum(axis=2)
    return np.ldexp(bell, [[-14], [-12], [-16]]).astype(np.float32)


def hard_rows():
    """float32 [rows, 768]: rows of many sizes, then zeros, constants, ties and outliers."""
    generator = Generator("ik rows")
    bell = generator.integers(-(2**20), 2**20, 80, 768, 4).sum(axis=2)
    x = np.ldexp(bell, np.arange(80)[:, None] // 2 - 45).astype(np.float32)
    zeros, signs = np.zeros_like(x[0]), np.copysign(np.float32(1), x[0])
    ties = [generator.integers(-2 * top, 2 * top + 1, 768) / 2 for top in (32, 127)]
    ties[0][::32], ties[1][0] = -32, 127
    lone, outlier = np.where(np.arange(768) % 50 == 7, x[[60, 40]], [zeros, x[20]])
    edges = [zeros, -zeros, zeros + 0.3, zeros - 0.3, signs, *ties, lone, outlier, x[0] * 2**-80]
    return np.vstack([x, *edges], dtype=np.float32)


def encoder_inputs(name):
    """Those of the suite's cases, less the rows on which upstream's C is undefined."""
    inputs = {case.name: case.build().inputs["x"] for case in select_cases(f"quantize/ik.{name}")}
    x = inputs["vanishing"]
    size, top = (32, 32) if name == "q6_0" else (x.shape[1], 127)
    scales = np.abs(x).reshape(len(x), -1, size).max(axis=2) / np.float32(top)
    return inputs | {"vanishing": x[(scales > 2**-128).all(axis=1)]}


def any_bits(format):
    """Random bytes. Every row starts with a d, and the first rows have the awkward ones."""
    data = Generator(format.name).bytes(128, format.row_bytes(768))
    dtype = np.dtype((format.header + format.fields)[0].type)
    awkward = np.append(numbers.edges(dtype), numbers.non_finite(dtype))
    data[: len(awkward), : dtype.itemsize] = awkward[:, None].view(np.uint8)
    return qref.QTensor(format, (128, 768), {"data": data})


def digest(values):
    return hashlib.sha256(unify_nans(values).tobytes()).hexdigest()


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def record(path):
    library = ctypes.CDLL(path)

    def call(name, *arguments, returns=c_void_p):
        function = getattr(library, name)
        function.restype = returns
        result = function(*(a.ctypes if isinstance(a, np.ndarray) else a for a in arguments))
        return c_void_p(result) if returns is c_void_p else result

    def decoded(name, rows):
        values = np.empty((len(rows), 768), np.float32)
        for row, out in zip(rows, values, strict=True):
            call(f"dequantize_row_{name}", row.copy(), out, c_int64(768))
        return digest(values)

    context, model = call("ggml_init", _InitParams(2**20)), call("gguf_init_empty")
    x, types = originals(), {}
    height, width = map(c_int64, x.shape)
    for format in FORMATS:
        name = call("ggml_type_name", format.ggml_type, returns=c_char_p).decode()
        row_bytes = call("ggml_row_size", format.ggml_type, width, returns=c_size_t)
        data = np.zeros((len(x), row_bytes), np.uint8)
        call(
            "ggml_quantize_chunk", format.ggml_type, x, data, c_int64(0), height, width, None, None
        )
        tensor = call("ggml_new_tensor_2d", context, format.ggml_type, width, height)
        ctypes.memmove(call("ggml_get_data", tensor), data.ctypes, data.nbytes)
        call("ggml_set_name", tensor, name.lower().encode())
        call("gguf_add_tensor", model, tensor)
        random = any_bits(format).parts["data"]
        types[name.lower()] = {"model": decoded(name, data), "any_bits": decoded(name, random)}
    call("gguf_write_to_file", model, bytes(MODEL), False)

    def encoded(name, x):
        format = find_format(name)
        x = np.ascontiguousarray(x.reshape(-1, x.shape[-1]), np.float32)
        data = np.zeros((len(x), format.row_bytes(x.shape[1])), np.uint8)
        if format is Q8_KV:
            sizes = map(c_int64, (0, *x.shape))
            call("ggml_quantize_chunk", format.ggml_type, x, data, *sizes, None, None)
        else:
            call("quantize_row_q6_0_ref", x, data, c_int64(x.size))
        return hashlib.sha256(data).hexdigest()

    for name in ("q6_0", "q8_kv"):
        types[name]["hard_rows"] = encoded(name, hard_rows())
        inputs = encoder_inputs(name).items()
        types[name]["cases"] = {case: encoded(name, x)[:16] for case, x in inputs}
    DIGESTS.write_text(json.dumps({"commit": COMMIT, "types": types}, indent=1) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
