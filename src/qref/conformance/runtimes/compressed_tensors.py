"""compressed-tensors on the CPU: its compressors, which write and read a layer's state dict."""

from functools import partial
from importlib import metadata
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

from qref.conformance.runtimes._arguments import decode_each, encode_each, require
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.errors import UnsupportedError
from qref.formats import Format, LayerFormat, QTensor, find_format
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.options import DTYPE_NAMES
from qref.numerics import BFLOAT16, Array, as_dtype

# The format's compressor, and its preset scheme.
_PRESETS = {
    "ocp.mxfp4": ("mxfp4-pack-quantized", "MXFP4A16"),
    "ocp.mxfp6": ("mxfp6-pack-quantized", "MXFP6A16"),
    "ocp.mxfp8": ("mxfp8-quantized", "MXFP8A16"),
    "ct.nvfp4": ("nvfp4-pack-quantized", "NVFP4A16"),
    "ct.lut": ("lut-b", "LUTB"),
    "ct.lut-1x32": ("lut-b", "LUTB_BLOCK32"),
}


def version() -> str:
    return metadata.version("compressed-tensors")


def dequantize(w: QTensor, dtype: object) -> Array:
    """It decodes to the type of the scales, or to bfloat16 where those have 8 bits."""
    compressor, scheme = _compressor(w.format, w.width)
    require(w.rows and w.width, "empty tensors")
    require(as_dtype(dtype) == _model_dtype(w.format, BFLOAT16), "results of another type")

    def decode(matrix: QTensor) -> Array:
        state = {
            _its_name(compressor, scheme, name): to_torch(a) for name, a in matrix.parts.items()
        }
        state["weight_shape"] = torch.tensor(matrix.shape)
        if "weight_global_scale" in state:  # without an axis, torch would divide in bfloat16
            state["weight_global_scale"] = state["weight_global_scale"].reshape(1)
        return from_torch(compressor.decompress(state, scheme)["weight"])

    return decode_each(w, decode)


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> QTensor:
    require(options.get("rule") == "compressed-tensors", "the rules of other projects")
    return encode_each(x, partial(_encode, find_format(format)))


def _encode(format: Format, x: Array) -> QTensor:
    compressor, scheme = _compressor(format, x.shape[1])
    assert isinstance(format, LayerFormat)
    declared = format.checked_parts(x.shape)
    weight = to_torch(x).to(torch_dtype(_model_dtype(format, x.dtype)))
    state = compressor.compress({"weight": weight, **observe(weight, scheme.weights)}, scheme)
    parts = {
        part.name: from_torch(state[_its_name(compressor, scheme, part.name)]).reshape(part.shape)
        for part in declared
    }
    return QTensor(format, x.shape, parts)


def observe(weight: torch.Tensor, args: Any) -> dict[str, torch.Tensor]:
    """The scales for each tile's extremes, which LLM Compressor's min-max observer finds."""
    found = {}
    if args.strategy == "tensor_group":
        found["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    height = len(weight) if args.strategy == "tensor" else 1
    rows, columns = args.block_structure or (
        height,
        max(args.group_size or 0, 0) or weight.shape[1],
    )
    padded = torch.nn.functional.pad(
        weight, (0, -weight.shape[1] % columns, 0, -len(weight) % rows)
    )
    tiles = padded.reshape(len(padded) // rows, rows, -1, columns)
    extremes = tiles.amin((1, 3)), tiles.amax((1, 3))
    scales, zeros = calculate_qparams(*extremes, args, found.get("weight_global_scale"))
    return found | {"weight_scale": scales.to(weight.dtype), "weight_zero_point": zeros}


def _model_dtype(format: Format, otherwise: object) -> object:
    return DTYPE_NAMES.get(getattr(format, "scale_type", ""), otherwise)


def _its_name(compressor: Any, scheme: Any, name: str) -> str:
    is_packed = "weight_packed" in compressor.compression_param_names(scheme)
    return "weight_packed" if name == "weight" and is_packed else name


def _compressor(format: Format, width: int) -> tuple[Any, Any]:
    """The class that stores the format, and the scheme that tells it how."""
    if format.name in _PRESETS:
        name, preset = _PRESETS[format.name]
        return BaseCompressor.get_value_from_registry(name), preset_name_to_scheme(preset, [])
    match format:
        case CtPacked():
            require(not format.act_order, "act-order, which it has dropped")
            name, tiles = "pack-quantized", _groups(format.group_size)
            weights = {"num_bits": format.bits, "symmetric": not format.has_zeros, **tiles}
        case CtInt8():
            name, weights = "int-quantized", {"symmetric": not format.has_zeros, **_tiles(format)}
        case Fp8(element="e4m3", rounding="once") if format.scale_type != "ue8m0":
            name, weights = "float-quantized", {"type": "float", **_tiles(format)}
        case _:
            raise UnsupportedError("formats that it has no compressor for")
    scheme = QuantizationScheme(targets=[], weights=weights)
    require(width % (scheme.weights.group_size or 1) == 0, "a short last group")
    return BaseCompressor.get_value_from_registry(name), scheme


def _groups(size: int | None) -> dict[str, Any]:
    return {"strategy": "group", "group_size": size} if size else {"strategy": "channel"}


def _tiles(format: CtInt8 | Fp8) -> dict[str, Any]:
    if format.tile in ("tensor", "channel"):
        return {"strategy": format.tile}
    rows, columns = format.tile_shape(1, 1)
    if rows == 1:
        return _groups(columns)
    return {"strategy": "block", "block_structure": [rows, columns]}
