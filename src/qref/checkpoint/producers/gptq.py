"""GPTQ checkpoints, as AutoGPTQ, GPTQModel, AutoRound and Optimum write them."""

import re
from dataclasses import replace

import numpy as np

from qref.checkpoint.producer import Producer, Settings, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.gptq import Gptq


def read_gptq(layer: StoredLayer) -> QTensor:
    own = Settings({"dynamic": _override(layer)})
    bits, group_size, act_order = (
        own.get(kind, key, default=layer.settings.get(kind, key, **default))
        for kind, key, default in (
            (int, "bits", {}),
            (int, "group_size", {"default": -1}),
            (bool, "desc_act", {"default": False}),
        )
    )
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
        in_order = np.array_equal(layer["g_idx"], format.group_of(np.arange(inputs)))
        format = replace(format, act_order=not in_order)
    return layer.tensor(format, outputs, inputs)


def _version(settings: Settings) -> str:
    stored = settings.get(str, "checkpoint_format", "format", default="gptq").lower()
    if stored == "gptq_v2":
        return "v2"
    if stored != "gptq":
        raise QrefError(f"checkpoint_format {stored!r} is not one that qref reads")
    # GPTQModel takes 1 from whole words as it saves, so only its own reading undoes that.
    quantizer = settings.get(dict, "meta", default={}).get("quantizer", "")
    return "v1carry" if "gptqmodel" in str(quantizer) else "v1"


def _override(layer: StoredLayer) -> dict[str, object]:
    """GPTQModel's settings for single layers: the first pattern that matches the name."""
    for pattern, table in layer.settings.get(dict, "dynamic", default={}).items():
        try:
            matches = re.match(pattern.removeprefix("+:").removeprefix("-:"), layer.name)
        except re.error as error:
            raise QrefError(f"the dynamic pattern {pattern!r} is not valid: {error}") from None
        if matches:
            return table if isinstance(table, dict) else {}
    return {}


GPTQ = Producer(
    methods=("gptq",),
    places=("quantize_config.json",),
    marks=(".qweight", ".qzeros", ".g_idx"),
    parts=(".scales",),
    read=read_gptq,
)
