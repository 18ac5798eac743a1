"""What each `from_config` does."""

import math
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any

from qref.config import fields
from qref.config.frequencies import softmax_factor
from qref.config.glu import Glu
from qref.config.norm import Norm
from qref.config.reading import gguf_rope, rope
from qref.config.reading.families import Rule
from qref.config.reading.layers import common_to_layers
from qref.config.reading.rope_parameters import original_context
from qref.config.reading.settings import Settings, agreed, text, whole
from qref.config.reading.sources import read_settings
from qref.config.rope import Rope
from qref.config.scalings import Scale, Scalings
from qref.errors import QrefError

# Each role of a norm, and the role that it follows unless the family's table says otherwise.
NORM_ROLES = {
    "input": None,
    "attention_output": "input",
    "mlp_output": "attention_output",
    "embedding": "input",
    "final": "input",
    "query": None,
    "key": "query",
    "value": None,
    "latent": None,
    "indexer": None,
    "heads": "input",
    "gated": None,
    "delta": None,
    "state": None,
    "streams": None,
    "other": "input",
}
_EPS_KEYS = (
    "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "layernorm_epsilon", "norm_eps",
    "norm_epsilon",
)  # fmt: skip
GLU_ROLES = ("dense", "expert")
_ACTIVATIONS: dict[str, Rule] = {
    **{name: {"activation": name} for name in ("silu", "gelu", "relu", "relu2", "sigmoid")},
    **{f"gelu_{end}": {"activation": "gelu_tanh"} for end in ("pytorch_tanh", "new", "fast")},
    "swish": {"activation": "silu"},
    "quick_gelu": {"activation": "swish", "alpha": 1.702},
}


def rope_from(config: object, layer_type: object, layer: object) -> Rope:
    settings = _readable(config, "Rope")
    return common_to_layers(settings, _rope, layer_type, layer, attention_only=True)


def norm_from(config: object, role: str) -> Norm:
    settings = _readable(config, "Norm")
    norms, source = settings.family.norms, fields.choice("role", role, NORM_ROLES)
    while source is not None and source not in norms:
        source = NORM_ROLES[source]
    if source is None:
        raise QrefError(f"the family table has no {role} norm for {settings.name}")
    rule = dict(norms[source])
    rule = {**norms.get(rule.pop("like", ""), {}), **rule}
    eps = rule.pop("eps", settings.family.eps)
    eps = _eps(settings, eps) if isinstance(eps, str) else eps
    if "group_size" in rule:
        rule["group_size"] = whole("a norm's group size", settings.quantity(rule["group_size"]))
    return Norm(eps=eps, **rule)


def glu_from(config: object, role: str, layer: object) -> Glu:
    read = partial(_glu, role=fields.choice("role", role, GLU_ROLES))
    return common_to_layers(_readable(config, "Glu"), read, layer=layer)


def scalings_from(config: object, layer: object) -> Scalings:
    return common_to_layers(_readable(config, "Scalings"), read_scalings, layer=layer)


def _readable(config: object, what: str) -> Settings:
    settings = read_settings(config)
    settings.check_readable(what)
    return settings


def _rope(settings: Settings) -> Rope:
    return gguf_rope.read_rope(settings) if settings.is_gguf else rope.read_rope(settings)


def _eps(settings: Settings, key: str) -> float:
    """The family's default must not win over an eps that the file gives under another name."""
    eps = settings.require(key, fields.not_negative)
    if key in _EPS_KEYS and not settings.given(key, *settings.spellings.get(key, ())):
        agreed([(f"the default of {settings.prefix}{key}", eps), *settings.given(*_EPS_KEYS)])
    return eps


def _glu(settings: Settings, role: str) -> Glu:
    family = settings.family
    rule = {**family.glu, **(family.expert_glu if role == "expert" else {})}
    if "activation" not in rule:
        name = settings.require(family.activation, text)
        rule |= _ACTIVATIONS[fields.choice(settings.prefix + family.activation, name, _ACTIVATIONS)]
    for name in ("alpha", "limit", "gate_softcap", "up_softcap", "sparsity"):
        if value := settings.quantity(rule.pop(name, 0)):  # 0 and null both switch it off
            rule[name] = value
    if "limit" not in rule:
        rule.pop("limit_after", None)
    if "sparsity" in rule:  # the config gives the share of a normal distribution to cut off
        if not 0 < rule["sparsity"] < 1:
            raise QrefError(f"{settings.prefix}{family.glu['sparsity']} must be from 0 to below 1")
        rule["sparsity"] = NormalDist().inv_cdf(rule["sparsity"])
    return Glu(**{"casts": "once" if settings.is_gguf else "stepwise", **rule})


def read_scalings(settings: Settings) -> Scalings:
    rule, read = dict(settings.family.scalings), dict[str, Any]()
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
    turning = _rope(replace(settings, layer_type=None))
    return softmax_factor(turning) / math.sqrt(head)


def _temperature(settings: Settings, kind: str | None) -> tuple[float, ...]:
    if kind == "without_rope" and not rope.rotates(settings):
        beta = settings.require("attn_scale", fields.number)
        return beta, settings.require("floor_scale", whole), 1
    if kind == "beside_yarn" and settings.is_gguf:
        if beta := settings.quantity("attention.temperature_scale"):
            return beta, settings.require("rope.scaling.original_context_length", whole), 0
    elif kind == "beside_yarn" and (parameters := rope.parameters_of(settings)):
        beta = parameters.require("llama_4_scaling_beta", fields.number)
        return beta, original_context(parameters), 0
    return ()


def _others(settings: Settings, keys: list[str]) -> list[tuple[str, float]]:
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
