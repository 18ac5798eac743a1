"""What `Scalings.from_config` does."""

import math
from dataclasses import replace
from typing import Any

from qref.config import fields
from qref.config.frequencies import softmax_factor
from qref.config.reading.layers import common_to_layers
from qref.config.reading.rope import read_rope
from qref.config.reading.rope_huggingface import parameters_of
from qref.config.reading.rope_parameters import original_context
from qref.config.reading.rope_rotating import rotates
from qref.config.reading.settings import Settings, whole
from qref.config.reading.sources import read_settings
from qref.config.scalings import Scale, Scalings


def scalings_from(config: object, layer: object) -> Scalings:
    settings = read_settings(config)
    settings.check_readable("Scalings")
    return common_to_layers(settings, read_scalings, layer=layer)


def read_scalings(settings: Settings) -> Scalings:
    """One layer's. A quantity that is 0, null or absent leaves its field at the default."""
    rule, read = settings.family.scalings, dict[str, Any]()
    for name in ("embedding", "residual", "head_input", "logits"):
        form = dict(rule.get(name, {"by": 1}))
        if value := settings.quantity(form.pop("by")):
            read[name] = Scale(value, **form)
    for name in ("attention_softcap", "logit_softcap"):
        read[name] = settings.quantity(rule.get(name, 0)) or None
    attention = rule.get("attention", 0)
    scale = _latent_attention(settings) if attention == "latent" else settings.quantity(attention)
    return Scalings(
        **read,
        attention=scale or None,
        query_temperature=_temperature(settings, rule.get("query_temperature")),
        others=tuple(_others(settings, rule.get("others", ()))),
    )


def _latent_attention(settings: Settings) -> float:
    """1 / √head, times YaRN's own factor for the softmax."""
    if settings.is_gguf:
        key = "attention.key_length"
        head = settings.get(f"{key}_mla", whole) or settings.require(key, whole)
    else:
        head = sum(settings.require(f"qk_{part}_head_dim", whole) for part in ("nope", "rope"))
    rope = read_rope(replace(settings, layer_type=None))
    return softmax_factor(rope) / math.sqrt(head)


def _temperature(settings: Settings, kind: str | None) -> tuple[float, ...]:
    """`Scalings.query_temperature`: Llama 4's in layers without RoPE, or Mistral's beside YaRN."""
    if kind == "without_rope" and not rotates(settings):
        beta = settings.require("attn_scale", fields.number)
        return beta, settings.require("floor_scale", whole), 1
    if kind == "beside_yarn" and settings.is_gguf:
        if beta := settings.quantity("attention.temperature_scale"):
            return beta, settings.require("rope.scaling.original_context_length", whole), 0
    elif kind == "beside_yarn" and (parameters := parameters_of(settings)):
        beta = parameters.require("llama_4_scaling_beta", fields.number)
        return beta, original_context(parameters), 0
    return ()


def _others(settings: Settings, keys: list[str]) -> list[tuple[str, float]]:
    """The multipliers under these keys that are not 1. A list gives one for each of its items."""
    found = []
    for key in keys:
        value = settings.get(key)
        if isinstance(value, list | tuple):
            found += [(f"{key}[{index}]", item) for index, item in enumerate(value)]
        elif value is not None:
            found.append((key, value))
    return [
        (key, value) for key, value in found if fields.number(settings.prefix + key, value) != 1
    ]
