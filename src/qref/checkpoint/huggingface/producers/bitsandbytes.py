"""bitsandbytes checkpoints. Each layer carries its own settings, so no config is needed."""

import numpy as np

from qref.checkpoint.huggingface.producer import Producer, Settings, StoredLayer
from qref.checkpoint.json_files import json_table
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.bnb import NESTED_BLOCK, Bnb, BnbInt8
from qref.formats.tensor import checked_shape
from qref.numerics import cast

_STATES = ("weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4")


def read_4bit(layer: StoredLayer) -> QTensor:
    state = _state(layer)
    format = Bnb(
        kind=state.word("quant_type"),
        group_size=state.get(int, "blocksize"),
        nested=layer["weight.absmax"].dtype == np.uint8,
    )
    if not np.array_equal(layer["weight.quant_map"], format.table):
        raise QrefError(f"weight.quant_map is not the {format.kind} table that its kernels use")
    # For the sake of sharded training, the codes may be saved as floats.
    given = {"weight": layer["weight"].reshape(-1).view(np.uint8)[:, None]}
    if format.nested:
        if (size := state.get(int, "nested_blocksize")) != NESTED_BLOCK:
            raise QrefError(f"nested_blocksize is {size}, and qref reads only {NESTED_BLOCK}")
        offset = np.array(state.get(float, "nested_offset"))
        given["weight.nested_offset"] = cast(offset, np.float32)
    shape = checked_shape(state.get(list, "shape"))
    if len(shape) != 2:
        raise QrefError(f"its quant_state has the shape {list(shape)}, which is no matrix")
    stored = {p.name: layer[p.name] for p in format.parts(*shape) if p.name not in given}
    return QTensor(format, shape, given | stored)


def _state(layer: StoredLayer) -> Settings:
    found = [name for name in _STATES if name in layer]
    if not found:
        raise QrefError("its part weight.quant_state, which gives its shape, is missing")
    return Settings({name: json_table(layer[name].tobytes(), name) for name in found})


def read_int8(layer: StoredLayer) -> QTensor:
    # Old versions could save the codes in a tiled order for Turing or Ampere.
    if "weight_format" in layer and layer["weight_format"].any():
        raise QrefError("its weight_format is a tiled one, and qref reads only row-major codes")
    return layer.tensor(BnbInt8(), *layer.matrix_shape("weight"))


FOUR_BIT = Producer(
    methods=("bitsandbytes",),
    marks=(".weight.absmax", ".weight.quant_map", *(f".{name}" for name in _STATES)),
    parts=(".weight", ".weight.nested_absmax", ".weight.nested_quant_map"),
    packed_types=("U8",),
    needs_settings=False,
    read=read_4bit,
)

INT8 = Producer(
    methods=("bitsandbytes",),
    flags=("load_in_8bit",),  # early versions of transformers wrote no quant_method
    marks=(".SCB",),
    parts=(".weight", ".weight_format"),
    packed_types=("I8",),
    needs_settings=False,
    read=read_int8,
)
