"""gpt-oss's experts: MXFP4 with an axis for the 16 bytes of each block."""

from functools import partial

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.mx import BLOCK, Mxfp4


def read_gpt_oss(layer: StoredLayer, prefix: str = "") -> QTensor:
    blocks, scales = layer[f"{prefix}blocks"], layer[f"{prefix}scales"]
    if scales.ndim < 2 or blocks.shape != (*scales.shape, BLOCK // 2):
        raise QrefError(
            f"blocks {list(blocks.shape)} and scales {list(scales.shape)} must be "
            "[..., out, in / 32, 16] and [..., out, in / 32]"
        )
    *rows, count = scales.shape
    parts = {"weight": blocks.reshape(*rows, count * BLOCK // 2), "weight_scale": scales}
    return QTensor(Mxfp4(), (*rows, count * BLOCK), parts)


GPT_OSS = Producer(methods=("mxfp4",), marks=("_blocks", "_scales"), weight="", read=read_gpt_oss)

# OpenAI's own files, as in "block.0.mlp.mlp1_weight.blocks", come with no quantization settings.
GPT_OSS_ORIGINAL = Producer(
    methods=("mxfp4",),
    marks=("_weight.blocks",),
    parts=("_weight.scales",),
    weight="_weight",
    needs_settings=False,
    read=partial(read_gpt_oss, prefix="weight."),
)
