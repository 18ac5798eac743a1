"""Packed BitNet checkpoints, as transformers reads them."""

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.bitnet import BitNet

_SCALINGS = {"bitlinear": "div", "autobitlinear": "mul"}


def read_bitnet(layer: StoredLayer) -> QTensor:
    linear_class = layer.settings.word("linear_class", default="bitlinear")
    if linear_class not in _SCALINGS:
        raise QrefError(f"linear_class {linear_class!r} is not one that qref reads")
    format = BitNet(scaling=_SCALINGS[linear_class], scale_type=layer.float_type("weight_scale"))
    rows, inputs = layer.matrix_shape("weight")
    return layer.tensor(format, 4 * rows, inputs)


BITNET = Producer(
    methods=("bitnet",),
    marks=(".weight_scale",),
    parts=(".weight",),
    packed_types=("U8",),
    read=read_bitnet,
)
