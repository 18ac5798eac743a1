"""bitsandbytes on the CPU, through the functions that its `Linear4bit` and `Linear8bitLt` call."""

from functools import partial
from typing import Any

import torch

from qref.conformance.runtimes import hidden
from qref.conformance.runtimes._arguments import decode_each, encode_each, precision, require
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.errors import UnsupportedError
from qref.formats import QTensor, find_format
from qref.formats.bnb import NESTED_BLOCK, Bnb, BnbInt8
from qref.numerics import Array

# On processors with AVX512-BF16, this import would have `kernels` download code and run it.
with hidden("kernels"):
    import bitsandbytes
    import bitsandbytes.functional as F


def version() -> str:
    return str(bitsandbytes.__version__)


def dequantize(w: QTensor, dtype: object) -> Array:
    require(isinstance(w.format, Bnb | BnbInt8), "formats of other projects")
    require(w.rows and w.width, "empty tensors")
    return decode_each(w, partial(_decode, dtype=torch_dtype(dtype)))


def _decode(w: QTensor, dtype: torch.dtype) -> Array:
    codes = to_torch(w.parts["weight"])
    if isinstance(w.format, Bnb):
        return from_torch(F.dequantize_4bit(codes, _state(w, w.format, dtype)))
    return from_torch(F.int8_vectorwise_dequant(codes, to_torch(w.parts["SCB"])).to(dtype))


def _state(w: QTensor, format: Bnb, dtype: torch.dtype) -> Any:
    parts = {name.removeprefix("weight."): to_torch(part) for name, part in w.parts.items()}
    kind, nested = format.kind[:3], {}
    if format.nested:
        absmax, table = parts["nested_absmax"], parts["nested_quant_map"]
        inner = F.QuantState(absmax, code=table, blocksize=NESTED_BLOCK, dtype=torch.float32)
        nested = {"offset": parts["nested_offset"], "state2": inner}
    table = F.get_4bit_type(kind, device="cpu")
    return F.QuantState(parts["absmax"], w.shape, table, format.group_size, kind, dtype, **nested)


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> QTensor:
    target = find_format(format)
    if not isinstance(target, Bnb | BnbInt8):
        raise UnsupportedError("formats of other projects")
    return encode_each(x, partial(_encode, target))


def _encode(format: Bnb | BnbInt8, x: Array) -> QTensor:
    if isinstance(format, BnbInt8):
        codes, scales, _ = F.int8_vectorwise_quant(to_torch(x).half())  # as Int8Params does
        parts = {"weight": codes, "SCB": scales}
    else:
        codes, state = F.quantize_4bit(
            to_torch(x),
            blocksize=format.group_size,
            compress_statistics=format.nested,
            quant_type=format.kind[:3],
        )
        parts = {"weight": codes, "weight.absmax": state.absmax}
        if format.nested:
            parts["weight.nested_absmax"] = state.state2.absmax
            parts["weight.nested_quant_map"] = state.state2.code
            parts["weight.nested_offset"] = state.offset
    return QTensor(format, x.shape, {name: from_torch(part) for name, part in parts.items()})


def matmul(x: Array, w: Any, *, bias: Array | None = None, **options: Any) -> Any:
    if not (isinstance(w, QTensor) and isinstance(w.format, Bnb)):
        raise UnsupportedError("weights other than its 4-bit ones")
    require(len(w.shape) == 2, "a weight for each batch entry")
    operand, result = map(torch_dtype, precision(x, options))
    shift = None if bias is None else to_torch(bias).to(operand)
    codes, state = to_torch(w.parts["weight"]), _state(w, w.format, operand)
    return bitsandbytes.matmul_4bit(to_torch(x).to(operand), codes, state, bias=shift).to(result)
