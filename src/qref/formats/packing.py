"""Between a layer's stored parts and the plain numbers in them, with nothing lost."""

from collections.abc import Mapping, Sequence

import numpy as np

from qref.errors import QrefError
from qref.formats.declaration import Format
from qref.formats.layers import LayerFormat
from qref.formats.registry import find_format
from qref.formats.tensor import QTensor, checked_shape, layer_of
from qref.numerics import Array


def unpack(w: QTensor) -> dict[str, Array]:
    """The numbers of a matrix by what they are, as in {"codes": [N, K], "scales": [N, G]}."""
    if not isinstance(w, QTensor) or not isinstance(w.format, LayerFormat) or len(w.shape) != 2:
        raise QrefError("unpack takes a matrix in a format that has parts, such as GPTQ")
    layer = layer_of(w)
    return {holds: part.unpack(layer.parts[part.name]) for holds, part in layer.declared.items()}


def pack(
    format: str | Format, shape: Sequence[int], numbers: Mapping[str, Array], name: str = ""
) -> QTensor:
    """The inverse of `unpack`. A number that does not fit its part is refused, never cut."""
    format, shape = find_format(format), checked_shape(shape)
    if not isinstance(format, LayerFormat) or len(shape) != 2:
        raise QrefError("pack makes a matrix in a format that has parts, such as GPTQ")
    parts = format.checked_parts(shape)
    if not isinstance(numbers, Mapping) or set(numbers) != {part.holds for part in parts}:
        raise QrefError(f"the numbers of {format} are {', '.join(part.holds for part in parts)}")
    stored = {part.name: part.pack(numbers[part.holds]) for part in parts}
    return QTensor(format, shape, stored, name)


def stack(tensors: Sequence[QTensor]) -> QTensor:
    """Host tensors of one format and shape as one with a new first axis: a bank of experts."""
    if not isinstance(tensors, Sequence) or {type(w) for w in tensors} != {QTensor}:
        raise QrefError("stack takes a list of one or more QTensors")
    first = tensors[0]
    for w in tensors:
        if (w.format, w.shape) != (first.format, first.shape):
            raise w.error(f"{w!r} cannot be stacked with {first!r}")
    parts = {name: np.stack([w.parts[name] for w in tensors]) for name in first.parts}
    return QTensor(first.format, (len(tensors), *first.shape), parts)
