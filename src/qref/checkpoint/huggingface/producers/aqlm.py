"""AQLM checkpoints. Settings that the config leaves out come from the shapes."""

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.aqlm import Aqlm


def read_aqlm(layer: StoredLayer) -> QTensor:
    for name, axes in (("codes", 3), ("codebooks", 4)):
        if layer[name].ndim != axes:
            raise QrefError(f"{name} must have {axes} axes, not shape {list(layer[name].shape)}")
    books, entries, tile_outputs, tile_inputs = layer["codebooks"].shape
    format = Aqlm(
        books=layer.settings.get(int, "num_codebooks", default=books),
        bits=layer.settings.get(int, "nbits_per_codebook", default=entries.bit_length() - 1),
        group_size=layer.settings.get(int, "in_group_size", default=tile_inputs),
        out_group_size=layer.settings.get(int, "out_group_size", default=tile_outputs),
        scale_type=layer.float_type("codebooks"),
    )
    rows, columns, _ = layer["codes"].shape
    return layer.tensor(format, rows * format.out_group_size, columns * format.group_size)


AQLM = Producer(
    methods=("aqlm",), marks=(".codes", ".codebooks"), parts=(".scales",), read=read_aqlm
)
