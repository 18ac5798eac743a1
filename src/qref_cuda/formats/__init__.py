"""Handing packed tensors to kernels. The decoders are the headers in this folder."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qref.arguments.decoding import require_qtensor
from qref.backend import Preparable
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, PlainFormat, QTensor, RowFormat, find_row_format
from qref.formats.bank import ExpertBank
from qref.formats.codebooks import codebook
from qref.formats.tensor import host_bytes
from qref.numerics.dtypes import DType
from qref_cuda.runtime.arrays import DeviceArray, Matrix, is_on_device, upload, view
from qref_cuda.runtime.call import Call, device
from qref_cuda.runtime.driver import Gpu


def decoder_type(format: Format) -> str:
    """The C++ name of its decoder: Q4_K, GGML_MXFP4."""
    return format.name.upper().replace(".", "_")


@cache
def has_decoder(format: Format) -> bool:
    declaration = re.compile(rf"^(struct|using) {re.escape(decoder_type(format))} ", re.MULTILINE)
    headers = Path(__file__).parent.rglob("*.cuh")
    return any(declaration.search(header.read_text("utf-8")) for header in headers)


def decodable(format: Format) -> RowFormat:
    if not has_decoder(format):
        raise UnsupportedError(f"the CUDA backend has no decoder for {format}")
    return find_row_format(format)


def element_type(dtype: DType) -> str:
    """The C++ name of a dtype: f32, bf16, i8."""
    return dtype.name.replace("float", "f").replace("int", "i")


def row_alignment(format: Format) -> int:
    """What its decoder assumes of the address of every row."""
    return math.gcd(decodable(format).block_bytes, 8 if isinstance(format, PlainFormat) else 4)


def prepare(w: Preparable) -> Preparable:
    """The same tensor on the device, or the same bank with its weights and biases there."""
    if isinstance(w, ExpertBank):
        return w.map(lambda each: prepare(each) if isinstance(each, QTensor) else _array(each))
    require_qtensor(w)
    decodable(w.format)
    device()
    if is_on_device(w.parts["data"]):
        return w
    return QTensor(w.format, w.shape, {"data": upload(host_bytes(w))}, w.name)


def _array(array: Any) -> DeviceArray:
    device()
    return upload(array) if isinstance(array, np.ndarray) else view(array, "an array of the bank")


def is_settled(w: QTensor) -> bool:
    """Whether `w` comes from the host, now or through `prepare`, so that no kernel writes it."""
    data = w.parts["data"]
    return data.read_only if isinstance(data, DeviceArray) else not is_on_device(data)


def packed_rows(call: Call, w: QTensor) -> Matrix:
    """`w` on the device, with its width in values."""
    format = decodable(w.format)
    try:
        data = call.read(w.parts["data"], "its data")
        rows = data.matrix("its data")
    except QrefError as error:
        raise w.error(str(error)) from None
    plain = isinstance(w.format, PlainFormat)
    if data.dtype not in (np.uint8, np.int8, format.fields[0].type if plain else np.uint8):
        raise w.error(f"{w.format} data must be uint8, not {data.dtype}")
    row_bytes, stored_bytes = format.row_bytes(w.width), rows.width * data.dtype.itemsize
    if rows.pitch != stored_bytes and stored_bytes != row_bytes:
        raise w.error(f"strided data must have rows of {row_bytes} bytes, not {stored_bytes}")
    pitch = rows.pitch if stored_bytes == row_bytes else row_bytes
    matrix = Matrix(rows.address, w.rows, w.width, pitch)
    alignment = row_alignment(w.format)
    if not matrix.aligned(alignment):
        raise w.error(f"the rows of {w.format} data must be aligned to {alignment} bytes")
    return matrix


def codebook_address(call: Call, format: Format) -> int:
    """The one member of a decoder: where its table is, or 0."""
    name = decodable(format).codebook
    return 0 if name is None else _uploaded_codebook(call.gpu, name).address


@cache
def _uploaded_codebook(gpu: Gpu, name: str) -> DeviceArray:
    return upload(codebook(name))
