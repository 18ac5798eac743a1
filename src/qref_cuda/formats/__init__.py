"""Handing packed tensors to kernels. The decoders are the headers in this folder."""

import math
import re
from functools import cache
from pathlib import Path

import numpy as np

from qref.errors import QrefError, UnsupportedError
from qref.formats import CacheFormat, Format, LayerFormat, PlainFormat, QTensor, RowFormat
from qref.formats.codebooks import codebook
from qref.numerics.dtypes import DType
from qref_cuda.formats.blocks import Blocks
from qref_cuda.formats.layers import has_layer_decoder
from qref_cuda.runtime.arrays import DeviceArray, Matrix, is_on_device, upload
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.driver import Gpu
from qref_cuda.runtime.spelling import instance


def decoder_type(format: Format) -> str:
    """The C++ name of its decoder: Q4_K, GGML_MXFP4."""
    if isinstance(format, CacheFormat) and format.compander:
        return instance("Exl3Cache", format.bits, format.compander)
    return format.name if isinstance(format, Blocks) else format.name.upper().replace(".", "_")


def has_decoder(format: Format) -> bool:
    if isinstance(format, LayerFormat):
        return has_layer_decoder(format)
    return isinstance(format, CacheFormat) or _is_declared(decoder_type(format))


@cache
def _is_declared(decoder: str) -> bool:
    declaration = re.compile(rf"^(struct|using) {re.escape(decoder)} ", re.MULTILINE)
    headers = Path(__file__).parent.rglob("*.cuh")
    return any(declaration.search(header.read_text("utf-8")) for header in headers)


def require_decoder(format: Format) -> None:
    if not has_decoder(format):
        raise UnsupportedError(f"the CUDA backend has no decoder for {format}")


def require_in_place(format: Format) -> None:
    """For a kernel that reads blocks where they lie, with no repacking."""
    require_decoder(format)
    is_in_blocks = isinstance(format, RowFormat) and not format.header
    if not (is_in_blocks or isinstance(format, CacheFormat)):
        raise UnsupportedError(f"the CUDA backend reads {format} only as a weight")


def is_plain(format: Format, dtype: DType) -> bool:
    """Whether it is nothing but values of `dtype`."""
    return isinstance(format, PlainFormat) and format.dtype == dtype


def row_alignment(format: RowFormat) -> int:
    """What its decoder assumes of the address of every row."""
    if isinstance(format, Blocks):
        return 16
    return math.gcd(format.block_bytes, 8 if isinstance(format, PlainFormat) else 4)


def is_settled(w: QTensor) -> bool:
    """Whether `w` comes from the host, now or through `prepare`, so that no kernel writes it."""
    data = w.parts["data"]
    return data.read_only if isinstance(data, DeviceArray) else not is_on_device(data)


def packed_rows(call: Call, w: QTensor) -> Matrix:
    """`w` on the device, with its width in values."""
    require_decoder(w.format)
    format = w.row_format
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
    alignment = row_alignment(format)
    if not matrix.aligned(alignment):
        raise w.error(f"the rows of {w.format} data must be aligned to {alignment} bytes")
    return matrix


def codebook_bytes(format: Format) -> bytes:
    """Its decoder's table, if it has one."""
    assert isinstance(format, RowFormat)
    return format.table if isinstance(format, Blocks) else _named_codebook(format.codebook)


def codebook_address(call: Call, format: Format) -> int:
    """The one member of a decoder: where its table is, or 0."""
    return table_address(call, codebook_bytes(format))


def table_address(call: Call, table: bytes) -> int:
    return _uploaded(call.gpu, table).address if table else 0


@cache
def _named_codebook(name: str | None) -> bytes:
    """Padded to the chunks in which kernels copy it."""
    table = b"" if name is None else codebook(name).tobytes()
    return table + bytes(-len(table) % 16)


@cache
def _uploaded(gpu: Gpu, table: bytes) -> DeviceArray:
    return upload(np.frombuffer(table, np.uint8))
