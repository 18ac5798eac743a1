"""What `Glu.from_config` does."""

from functools import partial
from statistics import NormalDist

from qref.config import fields
from qref.config.glu import Glu
from qref.config.reading.families import Rule
from qref.config.reading.layers import common_to_layers
from qref.config.reading.settings import Settings, text
from qref.config.reading.sources import read_settings
from qref.errors import QrefError

_ROLES = ("dense", "expert")
# transformers' name for each activation, and the fields of `Glu` that it stands for.
_ACTIVATIONS: dict[str, Rule] = {
    **{name: {"activation": name} for name in ("silu", "gelu", "relu", "relu2", "sigmoid")},
    **{f"gelu_{end}": {"activation": "gelu_tanh"} for end in ("pytorch_tanh", "new", "fast")},
    "swish": {"activation": "silu"},
    "quick_gelu": {"activation": "swish", "alpha": 1.702},
}


def glu_from(config: object, role: str, layer: object) -> Glu:
    read = partial(_glu, role=fields.choice("role", role, _ROLES))
    settings = read_settings(config)
    settings.check_readable("Glu")
    return common_to_layers(settings, read, layer=layer)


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
