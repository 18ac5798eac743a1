"""HQQ checkpoints. Each layer carries its own settings, as small arrays."""

from typing import Any

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.hqq import Hqq
from qref.formats.tensor import checked_shape

_PACKINGS = {b"1bit_u8": 1, b"2bit_u8": 2, b"3bit_32": 3, b"4bit_u8": 4, b"8bit_u8": 8}
_SETTINGS = (
    "axis", "channel_wise", "compute_dtype", "encoded_state_dict", "group_size", "nbits",
    "offload_meta", "optimize", "packing", "quant_scale", "quant_zero", "round_zero", "shape",
    "stores_quant_config", "unpack_view_dtype", "view_as_float",
)  # fmt: skip


def read_hqq(layer: StoredLayer) -> QTensor:
    packing = layer["packing"].tobytes()
    if packing not in _PACKINGS:
        raise QrefError(f"its packing {packing[:32]!r} is not one that qref reads")
    format = Hqq(
        bits=_PACKINGS[packing],
        group_size=_integers(layer, "group_size", ()),
        axis=_integers(layer, "axis", ()),
        scale_type=layer.float_type("scale"),
    )
    shape = checked_shape(_integers(layer, "shape", (2,)))
    declared, codes = format.checked_parts(shape)[0], layer["W_q"]
    if codes.dtype.kind not in "iu" and codes.nbytes == declared.nbytes:  # view_as_float
        codes = codes.reshape(-1).view(declared.dtype).reshape(declared.shape)
    return QTensor(format, shape, {"W_q": codes, "scale": layer["scale"], "zero": layer["zero"]})


def _integers(layer: StoredLayer, name: str, shape: tuple[int, ...]) -> Any:
    array = layer[name]
    if array.dtype.kind not in "iu" or array.shape != shape:
        raise QrefError(f"{name} must be integers of shape {list(shape)}")
    return array.tolist()


HQQ = Producer(
    methods=("hqq",),
    marks=(".unpack_view_dtype", ".stores_quant_config"),  # a plain model may have a W_q
    parts=(".W_q", ".scale", ".zero", *(f".{name}" for name in _SETTINGS)),
    needs_settings=False,
    read=read_hqq,
)
