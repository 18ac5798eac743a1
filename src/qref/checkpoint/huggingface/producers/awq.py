"""AWQ checkpoints, as AutoAWQ and GPTQModel write them."""

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.awq import Awq, AwqGemv, AwqGemvFast

_LAYOUTS = {"gemm": Awq, "gemv": AwqGemv, "gemv_fast": AwqGemvFast}


def read_awq(layer: StoredLayer) -> QTensor:
    settings = layer.settings
    version = settings.word("version", "checkpoint_format", "format", default="gemm")
    if version not in _LAYOUTS:
        raise QrefError(f"AWQ's version is {version!r}, and qref reads {', '.join(_LAYOUTS)}")
    group_size = settings.get(int, "group_size", "q_group_size")
    format = _LAYOUTS[version](
        bits=settings.get(int, "bits", "w_bit"),
        group_size=None if group_size == -1 else group_size,
        scale_type=layer.float_type("scales"),
    )
    rows, words = layer.matrix_shape("qweight")
    shapes = {"gemm": (8 * words, rows), "gemv": (rows, 8 * words), "gemv_fast": (4 * rows, words)}
    return layer.tensor(format, *shapes[version])


AWQ = Producer(
    methods=("awq",),
    places=("quant_config.json",),
    marks=(".qweight", ".qzeros"),
    parts=(".scales",),
    read=read_awq,
)
