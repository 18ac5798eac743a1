"""What transformers decodes and encodes by itself: GGUF's types, FP8 and gpt-oss's MXFP4."""

from types import SimpleNamespace
from typing import Any

import torch
from transformers.integrations import finegrained_fp8, mxfp4
from transformers.integrations.gguf import dequant

from qref.conformance.runtimes._arguments import encode_each, require
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.errors import UnsupportedError
from qref.formats import QTensor, RowFormat, find_format
from qref.formats.fp8 import Fp8
from qref.formats.mx import BLOCK, Mxfp4
from qref.numerics import Array


def dequantize(w: QTensor, dtype: object) -> Any:
    format, result = w.format, torch_dtype(dtype)
    require(w.nbytes, "empty tensors")
    if isinstance(format, RowFormat) and format.ggml_type in dequant.GGML_BLOCK:
        data = to_torch(w.parts["data"]).contiguous()
        return dequant.dequantize(data, format.ggml_type, result).reshape(w.shape)
    if isinstance(format, Fp8) and format.rounding == "once":
        _whole_tiles(format, w.shape)
        codes, scales = map(to_torch, w.parts.values())
        scales = scales.view(torch.float8_e8m0fnu) if format.scale_type == "ue8m0" else scales
        return finegrained_fp8.Fp8Dequantize(None)._dequantize_one(codes, scales, result)
    if format == Mxfp4():
        codes, scales = (to_torch(part).reshape(1, w.rows, -1) for part in w.parts.values())
        blocks = codes.unflatten(-1, (-1, BLOCK // 2))  # type: ignore[no-untyped-call]
        return mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=result)[0].T.reshape(w.shape)
    raise UnsupportedError("formats that it has no decoder of its own for")


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> QTensor:
    fp8 = find_format(format)
    if not isinstance(fp8, Fp8) or options.get("rule") != "transformers":
        raise UnsupportedError("encoders other than its own for FP8")
    require(fp8.element == "e4m3", "FP8 types other than E4M3")
    tile = _whole_tiles(fp8, x.shape)
    config = SimpleNamespace(weight_block_size=tile, scale_fmt=fp8.scale_type)
    encoder = finegrained_fp8.Fp8Quantize(SimpleNamespace(quantization_config=config))

    def encode(matrix: Array) -> QTensor:
        codes, scales = encoder.convert({"up.weight": to_torch(matrix)}).values()
        scales = scales.view(torch.uint8) if fp8.scale_type == "ue8m0" else scales
        parts = {"weight": from_torch(codes), "weight_scale": from_torch(scales)}
        return QTensor(fp8, matrix.shape, parts)

    return encode_each(x, encode)


def _whole_tiles(format: Fp8, shape: tuple[int, ...]) -> tuple[int, int]:
    """The tile. A matrix of fewer rows than one has is a single row of tiles."""
    rows, columns = map(min, format.tile_shape(*shape[-2:]), shape[-2:])
    require(shape[-2] % rows == shape[-1] % columns == 0, "short tiles at the edge")
    return rows, columns
