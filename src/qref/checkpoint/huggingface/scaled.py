"""Building FP8, MX and NVFP4 tensors, whose parts each producer names and shapes its own way."""

from qref.checkpoint.huggingface.producer import StoredLayer
from qref.errors import QrefError
from qref.formats import LayerFormat, QTensor
from qref.formats.fp8 import Fp8
from qref.formats.minifloats import ELEMENTS
from qref.numerics import Array


def weight_shape(layer: StoredLayer, part: str, bits: int = 8) -> tuple[int, ...]:
    """[..., N, K] of the bytes `part`, which hold elements of `bits`."""
    shape = layer[part].shape
    if len(shape) < 2:
        raise QrefError(f"{part} must have at least two axes, not shape {list(shape)}")
    return *shape[:-1], shape[-1] * 8 // bits


def assembled(
    layer: StoredLayer, format: LayerFormat, shape: tuple[int, ...], **stored_as: str
) -> QTensor:
    """Like `layer.tensor`. A part may be `stored_as` another name, and differ in axes of size 1."""
    parts = {}
    for part in format.checked_parts(shape):
        array, needed = layer[stored_as.get(part.name, part.name)], (*shape[:-2], *part.shape)
        if part.dtype == "uint8" and array.dtype.name in ("float8_e8m0fnu", "int8"):
            array = array.view("uint8")
        parts[part.name] = array.reshape(needed) if _alike(array, needed) else array
    return QTensor(format, shape, parts)


def _alike(array: Array, shape: tuple[int, ...]) -> bool:
    return [size for size in array.shape if size != 1] == [size for size in shape if size != 1]


def fp8_tensor(
    layer: StoredLayer, codes: str, scales: str, tile: str | None = None, rounding: str = "once"
) -> QTensor:
    """Without a `tile`, there is one scale for the matrix or one for each output."""
    shape, dtype = weight_shape(layer, codes), layer[codes].dtype.name
    element = next((word for word, name in ELEMENTS.items() if name == dtype), None)
    if element is None:
        raise QrefError(f"{codes} has a scale, so it must be FP8, not {dtype}")
    is_exponent = layer[scales].dtype.name in ("uint8", "float8_e8m0fnu")
    format = Fp8(
        tile=tile or ("tensor" if _alike(layer[scales], shape[:-2]) else "channel"),
        element=element,
        scale_type="ue8m0" if is_exponent else layer.float_type(scales),
        rounding=rounding,
    )
    return assembled(layer, format, shape, weight=codes, weight_scale=scales)


def tile_name(setting: str, sizes: list[object]) -> str:
    if len(sizes) != 2 or not all(type(size) is int and size > 0 for size in sizes):
        raise QrefError(f"{setting} must be two positive integers, as in [128, 128]")
    return "{}x{}".format(*sizes)
