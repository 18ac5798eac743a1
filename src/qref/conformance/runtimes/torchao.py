"""torchao on the CPU: its MX and NVFP4 tensors, and its FP8 decoder."""

from functools import partial
from importlib import metadata
from typing import Any

import torch
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.utils import from_blocked
from torchao.quantization import quant_primitives

from qref.conformance.runtimes._arguments import decode_each, encode_each, require
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.errors import UnsupportedError
from qref.formats import LayerFormat, QTensor, find_format, mx, nvfp4, pack, unpack
from qref.formats.fp8 import Fp8
from qref.numerics import FLOAT16, Array, bits_of

_ELEMENTS = {
    "e2m1": torch.float4_e2m1fn_x2,
    "e2m3": "fp6_e2m3",
    "e3m2": "fp6_e3m2",
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}


def version() -> str:
    return metadata.version("torchao")


def dequantize(w: QTensor, dtype: object) -> Array:
    require(isinstance(w.format, LayerFormat), "formats that it has no decoder for")
    require(w.nbytes and w.rows, "empty tensors")
    return decode_each(w, lambda matrix: from_torch(_decode(matrix, torch_dtype(dtype))))


def _decode(w: QTensor, dtype: torch.dtype) -> Any:
    match w.format:
        case mx.Mx(element=element) if element in _ELEMENTS:
            codes, scales = map(to_torch, w.parts.values())
            if w.format.element_bits == 6:  # it gives each code a byte
                codes = to_torch(unpack(w)["codes"]).contiguous()
            if w.format.is_swizzled:
                scales = from_blocked(scales, w.rows, w.width // mx.BLOCK)
            return mx_tensor.to_dtype(codes, scales, _ELEMENTS[element], mx.BLOCK, dtype)
        case nvfp4.ModeloptNvfp4(scale_order="scales", is_swizzled=is_swizzled):
            codes, scales, whole = map(to_torch, w.parts.values())
            tensor = nvfp4_tensor.NVFP4Tensor(
                codes, scales, nvfp4.BLOCK, dtype, whole, is_swizzled_scales=is_swizzled
            )
            return tensor.dequantize(dtype)
        case Fp8(rounding="once", scale_type="f32" | "f16" | "bf16"):
            tile = map(min, w.format.tile_shape(*w.shape), w.shape)
            require(not any(map(int.__mod__, w.shape, tile)), "short tiles at the edge")
            return quant_primitives._dequantize_affine_float8(
                *map(to_torch, w.parts.values()), dtype
            )
    raise UnsupportedError("formats that it has no decoder for")


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> QTensor:
    project, _, mode = str(options.get("rule")).partition("-")
    require(project == "torchao", "the rules of other projects")
    target = find_format(format)
    x = x.astype("float32") if x.dtype == FLOAT16 else x  # it takes no float16
    if isinstance(target, mx.Mx):
        return encode_each(x, partial(_encode_mx, target, ScaleCalculationMode[mode.upper()]))
    assert isinstance(target, nvfp4.ModeloptNvfp4)
    return encode_each(x, partial(_encode_nvfp4, target))


def _encode_mx(format: mx.Mx, mode: Any, x: Array) -> QTensor:
    element = _ELEMENTS[format.element]
    scales, codes = mx_tensor.to_mx(to_torch(x), element, mx.BLOCK, mode, format.is_swizzled)
    scales, codes = bits_of(from_torch(scales)), from_torch(codes)
    if format.element_bits == 6:
        return pack(format, x.shape, {"codes": codes, "scales": scales})
    scales = scales.reshape(format.checked_parts(x.shape)[1].shape)
    return QTensor(format, x.shape, {"weight": codes, "weight_scale": scales})


def _encode_nvfp4(format: nvfp4.ModeloptNvfp4, x: Array) -> QTensor:
    require(not format.is_swizzled, "swizzled NVFP4 scales")
    values = to_torch(x)
    whole = nvfp4_tensor.per_tensor_amax_to_scale(values.abs().max())
    tensor = nvfp4_tensor.NVFP4Tensor.to_nvfp4(values, per_tensor_scale=whole)
    parts = {"weight": tensor.qdata, "weight_scale": tensor.scale, "weight_scale_2": whole}
    return QTensor(format, x.shape, {name: from_torch(part) for name, part in parts.items()})
