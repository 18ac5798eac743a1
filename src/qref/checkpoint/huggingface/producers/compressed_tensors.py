"""Checkpoints in compressed-tensors' container, which LLM Compressor writes and vLLM reads."""

from dataclasses import replace

import numpy as np

from qref.checkpoint.huggingface.patterns import MOST_TRIED, LayerPatterns
from qref.checkpoint.huggingface.producer import Producer, Settings, StoredLayer
from qref.checkpoint.huggingface.producers.fp8 import FP8_TYPES
from qref.checkpoint.huggingface.scaled import assembled, fp8_tensor, tile_name, weight_shape
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.compressed_tensors import CtInt8, CtLut, CtPacked
from qref.formats.mx import Mxfp4, Mxfp6, Mxfp8
from qref.formats.nvfp4 import CtNvfp4

_MX = {4: Mxfp4(), 6: Mxfp6(), 8: Mxfp8()}


def read_compressed(layer: StoredLayer) -> QTensor:
    """A group may aim at a class, such as Linear, which no file records. Then shapes decide."""
    if "bitmask" in layer or "scale_packed" in layer:
        raise QrefError("it is sparse, and qref reads dense layers only")
    if "weight" in layer and layer["weight"].itemsize > 1:
        raise QrefError(f"it has scales, but was saved uncompressed, as {layer['weight'].dtype}")
    errors = []
    for weights in layer.settings.once(_Groups).schemes(layer.name):
        try:
            return _read(layer, weights)
        except QrefError as error:
            errors.append(error)
    raise errors[0] if errors else QrefError("no entry of config_groups quantizes weights")


class _Groups:
    """The entries of `config_groups` that quantize weights, by what they aim at."""

    def __init__(self, settings: Settings) -> None:
        given = settings.get(dict, "config_groups").values()
        groups = [g for g in given if isinstance(g, dict) and isinstance(g.get("weights"), dict)]
        self._schemes = [Settings({"config_groups": group["weights"]}) for group in groups]
        self._different = list({repr(each.tables): each for each in self._schemes}.values())
        self._by_name: dict[str, list[int]] = {}
        self._by_pattern: list[int] = []
        patterns = []
        for number, group in enumerate(groups):
            targets = Settings({"config_groups": group}).get(list, "targets", default=[])
            for target in map(str, targets):
                if target.startswith("re:"):
                    patterns.append(target.removeprefix("re:"))
                    self._by_pattern.append(number)
                else:
                    self._by_name.setdefault(target, []).append(number)
        self._patterns = LayerPatterns(patterns)

    def schemes(self, name: str) -> list[Settings]:
        """The `weights` of the groups that name the layer, or else of them all."""
        named = {self._by_pattern[index] for index in self._patterns.matching(name)}
        named.update(self._by_name.get(name, ()))
        schemes = [self._schemes[number] for number in sorted(named)] or self._different
        if len(schemes) > MOST_TRIED:
            raise QrefError(f"more than {MOST_TRIED} different config_groups may apply to it")
        return schemes


def _read(layer: StoredLayer, weights: Settings) -> QTensor:
    kind = weights.word("type", default="int")
    if kind == "codebook":
        return _read_lut(layer, weights)
    if kind == "float":
        _require_no_zeros(layer)
        return _read_floats(layer, weights)
    if kind != "int":
        raise QrefError(f"the type of its weights is {kind!r}, not int, float or codebook")
    has_zeros = not weights.get(bool, "symmetric", default=True)
    if not has_zeros:
        _require_no_zeros(layer)
    if "weight" not in layer:
        return _read_packed(layer, weights, has_zeros)
    scale_type = layer.float_type("weight_scale")
    format = CtInt8(tile=_tile(weights), scale_type=scale_type, has_zeros=has_zeros)
    return assembled(layer, format, weight_shape(layer, "weight"))


def _require_no_zeros(layer: StoredLayer) -> None:
    """Early versions saved the zeros of symmetric weights too."""
    if "weight_zero_point" in layer and np.any(layer["weight_zero_point"] != 0):
        raise QrefError("weight_zero_point is not 0, which only asymmetric integers allow")


def _tile(weights: Settings) -> str:
    group_size = weights.get(int, "group_size", default=0)
    implied = "group" if group_size > 0 else "channel" if group_size else "tensor"
    strategy = weights.word("strategy", default=implied)
    if strategy == "block":
        return tile_name("block_structure", weights.get(list, "block_structure"))
    if strategy in ("group", "tensor_group"):
        return f"1x{group_size}"
    if strategy not in ("tensor", "channel"):
        raise QrefError(f"the strategy {strategy!r} is not one that qref reads")
    return strategy


def _read_floats(layer: StoredLayer, weights: Settings) -> QTensor:
    bits, tile = weights.get(int, "num_bits", default=8), _tile(weights)
    codes = "weight" if bits == 8 else "weight_packed"
    if (bits, tile) == (4, "1x16"):
        return assembled(layer, CtNvfp4(), weight_shape(layer, codes, bits))
    if bits in _MX and tile == "1x32" and layer["weight_scale"].itemsize == 1:
        return assembled(layer, _MX[bits], weight_shape(layer, codes, bits), weight=codes)
    if bits != 8:
        raise QrefError(f"floats of {bits} bits with a scale by {tile} are neither MX nor NVFP4")
    return fp8_tensor(layer, codes, "weight_scale", tile)


def _read_packed(layer: StoredLayer, weights: Settings, has_zeros: bool) -> QTensor:
    tile, shape = _tile(weights), layer["weight_shape"]
    if tile != "channel" and not tile.startswith("1x"):
        raise QrefError(f"qref reads pack-quantized scales by channel or group, not by {tile}")
    if shape.ndim != 1 or shape.dtype.kind not in "iu" or len(shape) < 2 or shape.min() < 0:
        raise QrefError("weight_shape must be a list of sizes, as in [out, in]")
    format = CtPacked(
        bits=weights.get(int, "num_bits", default=8),
        group_size=None if tile == "channel" else weights.get(int, "group_size"),
        scale_type=layer.float_type("weight_scale"),
        has_zeros=has_zeros,
    )
    if "weight_g_idx" in layer:
        groups = layer["weight_g_idx"]  # all -1 where it was never filled in
        in_order = groups == format.group_of(np.arange(groups.size)).reshape(groups.shape)
        format = replace(format, act_order=not (in_order.all() or (groups == -1).all()))
    elif weights.tables["config_groups"].get("actorder") in ("group", "dynamic", True):
        raise QrefError("the settings give act-order by group, but its weight_g_idx is missing")
    return assembled(layer, format, tuple(shape.tolist()))


def _read_lut(layer: StoredLayer, weights: Settings) -> QTensor:
    if (tile := _tile(weights)) != "8x64":
        raise QrefError(f"qref reads lut-b in tiles of 8x64, not {tile}")
    scaled = weights.get(list, "sub_block_structure", default=[8, 64])
    if layer["weight_packed"].ndim < 3:
        raise QrefError("weight_packed must be [out / 8, in / 64, 192]")
    *stack, rows, columns, _ = layer["weight_packed"].shape
    format = CtLut(scaled=tile_name("sub_block_structure", scaled))
    return assembled(layer, format, (*stack, 8 * rows, 64 * columns))


COMPRESSED_TENSORS = Producer(
    methods=("compressed-tensors", "compressed_tensors", "sparseml"),
    marks=(".weight_packed", ".weight_scale", ".weight_global_scale", ".bitmask"),
    parts=(
        ".weight",
        ".weight_shape",
        ".weight_zero_point",
        ".weight_g_idx",
        ".weight_codebook",
        ".scale_packed",
    ),
    packed_types=(*FP8_TYPES, "I8"),
    read=read_compressed,
)
