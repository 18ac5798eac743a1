"""MLX checkpoints, as mlx-lm writes them. Their settings have no `quant_method`."""

import numpy as np

from qref.checkpoint.huggingface.producer import Producer, Settings, StoredLayer
from qref.errors import QrefError
from qref.formats import LayerFormat, QTensor
from qref.formats.mlx import Mlx
from qref.formats.mx import Mxfp4, Mxfp8
from qref.formats.nvfp4 import ModeloptNvfp4

# Each with the number of codes in a word.
_FLOAT_MODES: dict[str, tuple[LayerFormat, int]] = {
    "mxfp4": (Mxfp4(), 8),
    "mxfp8": (Mxfp8(), 4),
    "nvfp4": (ModeloptNvfp4(zero_sign="negzero"), 8),
}


def read_mlx(layer: StoredLayer) -> QTensor:
    own = layer.settings.get(object, layer.name, default=None)  # mixed widths name each layer
    settings = Settings({"its own table": own}) if isinstance(own, dict) else layer.settings
    if layer["weight"].ndim < 2:
        raise QrefError(f"weight must be a matrix, not shape {list(layer['weight'].shape)}")
    *leading, words = layer["weight"].shape
    if (mode := settings.word("mode", default="affine")) != "affine":
        return _read_floats(layer, mode)
    format = Mlx(
        bits=settings.get(int, "bits"),
        group_size=settings.get(int, "group_size"),
        scale_type=layer.float_type("scales"),
    )
    return layer.tensor(format, *leading, words * 32 // format.bits)


def _read_floats(layer: StoredLayer, mode: str) -> QTensor:
    """The other modes hold the usual bytes of MX and NVFP4, in other dtypes."""
    if mode not in _FLOAT_MODES:
        raise QrefError(f"MLX's mode {mode!r} is not one that qref reads")
    if "global_scale" in layer:
        raise QrefError("it has a global_scale, and qref reads MLX's nvfp4 only without one")
    if layer["weight"].dtype != np.uint32 or layer["scales"].dtype != np.uint8:
        raise QrefError(f"in the mode {mode}, weight must be uint32 and scales uint8")
    format, per_word = _FLOAT_MODES[mode]
    *leading, words = layer["weight"].shape
    shape = (*leading, words * per_word)
    codes, scales, *whole = format.checked_parts(shape)
    parts = {
        codes.name: layer["weight"].view(codes.dtype),
        scales.name: layer["scales"].view(scales.dtype),
        **{part.name: np.ones(shape[:-2], np.float32) for part in whole},
    }
    return QTensor(format, shape, parts)


MLX = Producer(
    methods=("mlx",),
    places=("config.json:quantization",),
    marks=(".biases",),
    parts=(".weight", ".scales", ".global_scale"),
    packed_types=("U32",),
    read=read_mlx,
)
