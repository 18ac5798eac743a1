"""What a model family fixes in its code and not in its config. The facts are in the tables here."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

Rule = Mapping[str, Any]
# A number, a config key that holds one, or {key: power, ...} for a product of several.
Quantity = float | str | Mapping[str, float]


@dataclass(frozen=True)
class Family:
    """The sum of the rules that name a family. The defaults here are what most families do."""

    refused: Mapping[str, str] = field(default_factory=dict)  # why Rope, Glu... cannot be read
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that a config leaves out

    architecture: str | None = None  # the class that stands for it in a config without model_type

    # Where layer_types is absent: a key that lists the layers, and the type for each of its codes,
    type_codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    period: Quantity | None = None  # or else: every this many layers one is full,
    between: str = "sliding_attention"  # the others are of this type,
    full_tail: Quantity = 0  # and this many at the end are all full
    not_layers: Sequence[str] = ()  # entries of layer_types that stand for half of a layer

    pairing: str = "half"  # "none" if no channel turns
    casts: str = "stepwise"
    float32_layers: Sequence[str] = ()  # layer types that round once, whatever `casts` says
    reverse: bool = False
    partial: bool = False  # whether it obeys keys such as partial_rotary_factor
    latent: bool = False  # the last qk_rope_head_dim channels turn
    trailing: bool = False
    layout: str | None = None  # of multi-axis positions
    sections: Sequence[int] = ()
    rotating: Sequence[str] = ()  # the only layer types that rotate, if not all do
    layer_rule: str | None = None  # the key that says which layers rotate, or how
    labels: Mapping[str, str] = field(default_factory=dict)  # layer type -> key in rope_parameters
    bases: Mapping[str, str] = field(default_factory=dict)  # layer type -> its top-level base
    scaled: Sequence[str] = ()  # the only layer types that one flat scaling is meant for
    flat_yarn: Mapping[str, float] = field(default_factory=dict)  # defaults inside such a scaling
    type_names: Mapping[str, str] = field(default_factory=dict)  # its own names for schedules
    rope_keys: Sequence[str] = ()  # further keys about RoPE that it may carry

    eps: Quantity = "rms_norm_eps"
    norms: Mapping[str, Rule] = field(default_factory=dict)  # role -> fields of Norm

    activation: str = "hidden_act"  # the key that names it, unless `glu` does
    glu: Rule = field(default_factory=dict)  # fields of Glu
    expert_glu: Rule = field(default_factory=dict)  # where routed experts differ

    scalings: Rule = field(default_factory=dict)  # fields of Scalings

    router: Rule = field(default_factory=dict)  # fields of Router
    accepted: Mapping[str, list[Any]] = field(default_factory=dict)  # key -> values it is right for


@cache
def rules(table: str) -> dict[str, list[Rule]]:
    """Each family's rules in one of the TOML tables, in order. A later one overrides."""
    found: dict[str, list[Rule]] = {}
    for rule in tomllib.loads(_text(f"{table}.toml"))["rule"]:
        for name in rule.pop("families").split():
            found.setdefault(name, []).append(rule)
    return found


@cache
def transformers_facts() -> dict[str, dict[str, Any]]:
    """Recorded from transformers: "defaults" and "spellings" by family, and "wrappers"."""
    return dict(json.loads(_text("transformers.json")))


def with_rule(family: Family, rule: Rule) -> Family:
    """A rule adds to the fields that are tables. It replaces the others, and any `Quantity`."""
    fields = dict(vars(family))
    for name, value in rule.items():
        if name != "when":
            is_table = isinstance(fields[name], dict) and name not in ("eps", "period")
            fields[name] = fields[name] | value if is_table else value
    return Family(**fields)


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
