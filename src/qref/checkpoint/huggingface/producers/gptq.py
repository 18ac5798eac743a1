"""GPTQ checkpoints, as AutoGPTQ, GPTQModel, AutoRound and Optimum write them."""

from dataclasses import replace

import numpy as np

from qref.checkpoint.huggingface.patterns import LayerPatterns
from qref.checkpoint.huggingface.producer import Producer, Settings, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.gptq import Gptq
from qref.formats.marlin import Marlin


def read_gptq(layer: StoredLayer) -> QTensor:
    own = Settings({"dynamic": _override(layer)})
    bits = own.get(int, "bits", default=layer.settings.get(int, "bits"))
    group_size = own.get(int, "group_size", default=layer.settings.get(int, "group_size"))
    usual_act_order = layer.settings.get(bool, "desc_act", default=False)
    act_order = own.get(bool, "desc_act", default=usual_act_order)
    format = Gptq(
        bits=bits,
        group_size=None if group_size == -1 else group_size,
        scale_type=layer.float_type("scales"),
        version=_version(layer.settings),
    )
    words, outputs = layer.matrix_shape("qweight")
    inputs = words * 32 // bits
    # g_idx is written with or without act-order, so its contents decide.
    if act_order or "g_idx" in layer:
        groups = layer["g_idx"]
        in_order = np.array_equal(groups, format.group_of(np.arange(groups.size)))
        format = replace(format, act_order=not in_order or groups.size != inputs)
    return layer.tensor(format, outputs, inputs)


def read_marlin(layer: StoredLayer) -> QTensor:
    """A model that was saved already repacked."""
    bits = layer.settings.get(int, "bits", default=4)
    group_size = layer.settings.get(int, "group_size")
    format = Marlin(
        bits=bits,
        group_size=None if group_size == -1 else group_size,
        scale_type=layer.float_type("s"),
    )
    rows, words = layer.matrix_shape("B")
    return layer.tensor(format, 2 * words // bits, 16 * rows)


def _version(settings: Settings) -> str:
    stored = settings.word("checkpoint_format", "format", default="gptq")
    if stored == "gptq_v2":
        return "v2"
    if stored != "gptq":
        raise QrefError(f"checkpoint_format {stored!r} is not one that qref reads")
    # GPTQModel takes 1 from whole words as it saves, so only its own reading undoes that.
    quantizer = settings.get(dict, "meta", default={}).get("quantizer", "")
    return "v1carry" if "gptqmodel" in str(quantizer) else "v1"


def _override(layer: StoredLayer) -> dict[str, object]:
    """GPTQModel's settings for single layers: the first pattern that matches the name."""
    patterns, tables = layer.settings.once(_dynamic)
    table = next((tables[index] for index in patterns.matching(layer.name)), None)
    return table if isinstance(table, dict) else {}


def _dynamic(settings: Settings) -> tuple[LayerPatterns, list[object]]:
    dynamic = settings.get(dict, "dynamic", default={})
    patterns = LayerPatterns(key.removeprefix("+:").removeprefix("-:") for key in dynamic)
    return patterns, list(dynamic.values())


GPTQ = Producer(
    methods=("gptq",),
    places=("quantize_config.json",),
    marks=(".qweight", ".qzeros", ".g_idx"),
    parts=(".scales",),
    read=read_gptq,
)

MARLIN = Producer(
    methods=("gptq", "marlin"),
    places=("quantize_config.json",),
    marks=(".B",),
    parts=(".s", ".workspace"),
    read=read_marlin,
)
