"""NVFP4 and FP8 checkpoints from NVIDIA's Model Optimizer."""

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.checkpoint.huggingface.producers.fp8 import FP8_TYPES
from qref.checkpoint.huggingface.scaled import assembled, fp8_tensor, weight_shape
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.mx import Mxfp8
from qref.formats.nvfp4 import ModeloptNvfp4


def read_modelopt(layer: StoredLayer) -> QTensor:
    """A model may mix formats, so each layer's own types decide."""
    algorithm = layer.settings.word("quant_algo", default="")
    if algorithm.startswith(("int", "w4a16_awq", "w4a8_awq", "w8a")):
        raise QrefError(f"quant_algo is {algorithm!r}, and qref reads ModelOpt's NVFP4 and FP8")
    if layer["weight"].dtype == "uint8":
        return assembled(layer, ModeloptNvfp4(), weight_shape(layer, "weight", bits=4))
    if layer["weight_scale"].dtype == "uint8":
        return assembled(layer, Mxfp8(), weight_shape(layer, "weight"))
    in_blocks = layer["weight_scale"].ndim == 4  # [N / 128, 1, K / 128, 1]
    return fp8_tensor(layer, "weight", "weight_scale", "128x128" if in_blocks else None, "twice")


MODELOPT = Producer(
    methods=("modelopt",),
    places=("hf_quant_config.json:quantization",),
    marks=(".weight_scale", ".weight_scale_2"),
    parts=(".weight",),
    packed_types=(*FP8_TYPES, "U8"),
    read=read_modelopt,
)
