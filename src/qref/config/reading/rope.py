"""One layer's `Rope` from a Hugging Face config."""

import re
from typing import Any

from qref.config import fields
from qref.config.axes import pair_axes
from qref.config.reading.layers import FULL, WITHOUT_ATTENTION
from qref.config.reading.rope_parameters import (
    CONTAINERS,
    Parameters,
    layer_parameters,
    schedule_fields,
)
from qref.config.reading.settings import Named, Settings, agreed, table, whole
from qref.config.rope import MAX_WIDTH, Rope
from qref.errors import QrefError

NO_ROTATION = Rope(width=0)

_BASES = ("rope_theta", "rotary_emb_base", "attn_config.rope_theta")
_FRACTIONS = (
    "partial_rotary_factor", "partial_rotary_factors", "rotary_pct", "rope_pct",
    "rotary_emb_fraction",
)  # fmt: skip
_INTERLEAVES = ("rope_interleave", "rope_interleaved", "rope_traditional")
_KNOWN = (*CONTAINERS, *_BASES, *_FRACTIONS, *_INTERLEAVES, "rotary_dim", "qk_rope_head_dim")


def read_rope(settings: Settings) -> Rope:
    family = settings.family
    if not rotates(settings):
        return NO_ROTATION
    _check_top_level(settings)
    parameters = parameters_of(settings)
    if parameters is None:
        return NO_ROTATION
    schedule = schedule_fields(parameters)
    if family.layer_rule == "rope_scaling_layers":
        scaled = settings.get(family.layer_rule, fields.sequence)
        schedule = schedule if scaled is None or settings.layer in scaled else {}
    rope = Rope(
        base=_base(parameters),
        pairing=family.pairing,
        reverse=family.reverse,
        casts="once" if settings.layer_type in family.float32_layers else family.casts,
        **schedule,
        **_width_fields(parameters, schedule.get("schedule") == "proportional"),
        **_axis_fields(parameters),
    )
    parameters.refuse_unread()
    _check_lengths(rope, settings)
    return rope


def parameters_of(settings: Settings) -> Parameters | None:
    return layer_parameters(settings, sets_top_level=bool(_changed(settings, *_BASES, *_FRACTIONS)))


def rotates(settings: Settings) -> bool:
    """Whether this layer has RoPE at all."""
    family, rule = settings.family, settings.family.layer_rule
    if family.pairing == "none" or settings.layer_type in WITHOUT_ATTENTION:
        return False
    if rule == "no_rope_layers":  # despite its name, a 1 in it means that the layer rotates
        if settings.get(rule, fields.sequence):
            return bool(settings.quantity(rule))
        return (settings.layer + 1) % settings.require("no_rope_layer_interval", whole) != 0
    if rule == "layer_rope_theta" and settings.given(rule):
        return bool(settings.quantity(rule))
    if rule == "rope_theta":  # a base that is there and null switches RoPE off
        holder = table(CONTAINERS[0], settings.values.get(CONTAINERS[0]) or settings.values)
        return holder.get(rule, True) is not None
    if rule == "mlp_layer_types" and _is_dense(settings):
        return True
    return not family.rotating or settings.layer_type in family.rotating


def _is_dense(settings: Settings) -> bool:
    for key, kinds in settings.given("mlp_layer_types"):
        return bool(settings.for_layer(key, kinds) == "dense")
    return settings.layer < (settings.get("first_k_dense_replace", fields.count) or 0)


def _check_top_level(settings: Settings) -> None:
    family = settings.family
    known = {*_KNOWN, *family.rope_keys, *family.bases.values(), family.layer_rule}
    for key, value in settings.values.items():
        if key not in known and _might_matter(str(key), value):
            raise QrefError(
                f"{settings.prefix + key!r} has no known meaning in {settings.name}, "
                "and it might change the rotation"
            )
    for key, value in settings.given(*_INTERLEAVES):
        if bool(value) == (family.pairing == "half"):
            raise QrefError(f"{key} is {value!r}, but {settings.name} pairs by {family.pairing}")


def _might_matter(key: str, value: object) -> bool:
    """Whether a key speaks of attention's RoPE, and says more than that nothing is unusual."""
    if not re.search("(^|_)m?(rope|rotary)", key) or key.startswith("index"):
        return False
    usual = re.fullmatch("use_(rope|rotary_pos_emb)", key) is not None
    return not (value is None or value is usual or value == [])


def _base(parameters: Parameters) -> float:
    settings, family = parameters.settings, parameters.settings.family
    if family.layer_rule == "layer_rope_theta" and settings.given(family.layer_rule):
        parameters.given("rope_theta")
        return float(settings.quantity(family.layer_rule))
    own = family.bases.get(settings.layer_type or "")
    keys = (own,) if own else _BASES
    base = _inner_or_outer(parameters, "rope_theta", keys)
    if base is None and (family.scaled or not parameters.by_layer_type):
        base = family.defaults.get(keys[0])
    if base is None:
        raise parameters.missing("rope_theta")
    return float(base)


def _inner_or_outer(parameters: Parameters, key: str, outer_keys: tuple[str, ...]) -> Any:
    """A number that may stand in the parameters or beside them. A layer type's own one wins."""
    settings, inner = parameters.settings, parameters.given(key)
    if inner and parameters.by_layer_type:
        return agreed(inner, fields.positive)
    outer = _changed(settings, *outer_keys) if inner else settings.given(*outer_keys)
    outer = [(name, settings.for_layer(name, value)) for name, value in outer]
    return agreed(inner + outer, fields.positive)


def _changed(settings: Settings, *keys: str) -> list[Named]:
    """Leave out what transformers writes at the top level of some configs whatever is meant."""
    written = settings.family.defaults.get("written", {})
    return [pair for key in keys for pair in settings.given(key) if pair[1] != written.get(key)]


def _width_fields(parameters: Parameters, proportional: bool) -> dict[str, Any]:
    settings, family = parameters.settings, parameters.settings.family
    fraction = _inner_or_outer(parameters, _FRACTIONS[0], _FRACTIONS)
    if family.latent:
        return {"width": settings.require("qk_rope_head_dim", whole), "trailing": True}

    head = _head_size(settings)
    widths = settings.given("rotary_dim", *(["qk_rope_head_dim"] if family.trailing else []))
    if fraction is None and not widths:
        fraction, widths = (
            _default_fraction(parameters),
            [("rotary_dim", settings.get("rotary_dim"))],
        )
        widths = [pair for pair in widths if pair[1] is not None]
    if proportional:
        return {"turning_pairs": int((fraction or 1) * head // 2)}
    if fraction is not None:
        widths.append((f"{_FRACTIONS[0]} {fraction} of {head} channels", int(head * fraction)))
    width = agreed(widths, whole) or head
    if width > head or width % 2:
        cause = widths[0][0] if widths else f"{settings.prefix}head_dim"
        raise QrefError(f"{cause} gives {width} channels to turn in pairs, in heads of {head}")
    if width < head and not family.partial:
        raise QrefError(f"{widths[0][0]} asks for a partial rotation, which {settings.name} lacks")
    return {"width": width, "trailing": family.trailing} if width < head else {}


def _default_fraction(parameters: Parameters) -> Any:
    settings, defaults = parameters.settings, parameters.settings.family.defaults
    if parameters.by_layer_type:
        usual = defaults.get(CONTAINERS[0], {}).get(settings.layer_type) or {}
        if usual.get(_FRACTIONS[0], 1) != 1:  # leaving it out may mean this, or the whole head
            raise parameters.missing(_FRACTIONS[0])
    return defaults.get(_FRACTIONS[0])


def _head_size(settings: Settings) -> int:
    is_global = settings.layer_type == FULL and "per_layer_config" not in settings.values
    head = (is_global and settings.get("global_head_dim", whole)) or settings.get("head_dim", whole)
    head = head or settings.require("hidden_size", whole) // settings.require(
        "num_attention_heads", whole
    )
    if head > MAX_WIDTH:
        raise QrefError(f"{settings.prefix}head_dim is {head}, past the limit of {MAX_WIDTH}")
    return int(head)


def _axis_fields(parameters: Parameters) -> dict[str, Any]:
    family = parameters.settings.family
    if family.layout is None:
        return {}
    for key, value in parameters.given("mrope_interleaved", "interleaved"):
        if value != (family.layout == "interleaved"):
            name = parameters.settings.name
            raise QrefError(f"{key} is {value!r}, but the axes of {name} are {family.layout}")

    def counts(key: str, values: Any) -> tuple[int, ...]:
        return tuple(whole(key, value) for value in fields.sequence(key, values))

    sections = (
        agreed(parameters.given("mrope_section", "xdrope_section"), counts) or family.sections
    )
    if not sections:
        raise parameters.missing("mrope_section")
    return {"sections": sections, "layout": family.layout}


def _check_lengths(rope: Rope, settings: Settings) -> None:
    pairs = (rope.width or _head_size(settings)) // 2
    for key, values in (("short_factor", rope.divisors), ("long_factor", rope.long_divisors)):
        if rope.schedule == "longrope" and len(values) != pairs:
            raise QrefError(f"{key} has {len(values)} entries, and {pairs} pairs turn")
    if rope.sections:
        try:
            pair_axes(rope, pairs)
        except QrefError as error:
            raise QrefError(str(error).replace("Rope.sections", "mrope_section")) from None
