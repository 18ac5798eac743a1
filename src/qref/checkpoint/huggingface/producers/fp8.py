"""FP8 checkpoints, as DeepSeek, transformers, AutoFP8 and FBGEMM write them."""

from functools import partial

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.checkpoint.huggingface.scaled import assembled, fp8_tensor, tile_name, weight_shape
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.mx import Mxfp4

FP8_TYPES = ("F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ")


def read_fp8(layer: StoredLayer, codes: str = "weight") -> QTensor:
    # Every one of these multiplies. "_inv" says that it undoes the quantizer's multiplier.
    names = (f"{codes}_scale_inv", f"{codes}_scale", "scale")
    scales, *others = [name for name in names if name in layer] or names[:1]
    if others:
        raise QrefError(f"it has both {scales} and {others[0]}")
    if layer[codes].dtype == "int8":  # the FP4 experts of a model that is otherwise FP8
        shape = weight_shape(layer, codes, bits=4)
        return assembled(layer, Mxfp4(), shape, weight=codes, weight_scale=scales)
    sizes = layer.settings.get(list, "weight_block_size", default=None)
    if sizes is None or layer[scales].ndim < 2:  # an embedding has one scale in any model
        return fp8_tensor(layer, codes, scales)
    return fp8_tensor(layer, codes, scales, tile_name("weight_block_size", sizes))


FP8 = Producer(
    methods=("fp8", "fbgemm_fp8"),
    marks=(".weight_scale_inv", ".weight_scale"),
    parts=(".weight", ".scale"),
    packed_types=(*FP8_TYPES, "I8"),
    read=read_fp8,
)

FP8_EXPERTS = Producer(
    methods=("fp8",),
    marks=("_proj_scale_inv",),
    parts=("_proj",),
    weight="_proj",
    read=partial(read_fp8, codes="proj"),
)
