"""One layer's `Rope` from a Hugging Face config."""

import re
from typing import Any

from qref.config import fields
from qref.config.axes import pair_axes
from qref.config.reading.layers import FULL
from qref.config.reading.rope_parameters import (
    CONTAINER,
    CONTAINERS,
    Parameters,
    layer_parameters,
    schedule_fields,
)
from qref.config.reading.rope_rotating import NO_ROTATION, rotates
from qref.config.reading.settings import Named, Settings, agreed, whole
from qref.config.rope import MAX_WIDTH, Rope
from qref.errors import QrefError

# The spellings of the base, of the share of a head that turns, and of the flag for adjacent pairs.
_BASES = ("rope_theta", "rotary_emb_base", "attn_config.rope_theta")
_FRACTION = "partial_rotary_factor"
_FRACTIONS = (_FRACTION, "partial_rotary_factors", "rotary_pct", "rope_pct", "rotary_emb_fraction")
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
        if scaled is not None and settings.layer not in scaled:
            schedule = {}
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
    """This layer's entries, or None if they say that it does not rotate."""
    return layer_parameters(settings, sets_top_level=bool(_changed(settings, *_BASES, *_FRACTIONS)))


def _check_top_level(settings: Settings) -> None:
    """Refuse an unknown key about RoPE, and a flag that contradicts the family's pairing."""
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
    usual = key in ("use_rope", "use_rotary_pos_emb")  # any other flag is usually false
    return not (value is None or value is usual or value == [])


def _base(parameters: Parameters) -> float:
    settings, family = parameters.settings, parameters.settings.family
    if family.layer_rule == "layer_rope_theta" and settings.given(family.layer_rule):
        parameters.ignore("rope_theta")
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
    """`given`, without the defaults that transformers writes at the top level of some configs."""
    written = settings.family.defaults.get("written", {})
    return [pair for key in keys for pair in settings.given(key) if pair[1] != written.get(key)]


def _width_fields(parameters: Parameters, proportional: bool) -> dict[str, Any]:
    """Which channels turn. A config gives their count or their share, and both must agree."""
    settings, family = parameters.settings, parameters.settings.family
    fraction = _inner_or_outer(parameters, _FRACTION, _FRACTIONS)
    if family.latent:
        return {"width": settings.require("qk_rope_head_dim", whole), "trailing": True}

    head = head_size(settings)
    widths = settings.given("rotary_dim", *(["qk_rope_head_dim"] if family.trailing else []))
    if fraction is None and not widths:
        fraction = _default_fraction(parameters)
        if (default := settings.get("rotary_dim")) is not None:
            widths = [("rotary_dim", default)]
    if proportional:
        return {"turning_pairs": int((fraction or 1) * head // 2)}
    if fraction is not None:
        widths.append((f"{_FRACTION} {fraction} of {head} channels", int(head * fraction)))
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
        usual = defaults.get(CONTAINER, {}).get(settings.layer_type) or {}
        if usual.get(_FRACTION, 1) != 1:  # leaving it out may mean this, or the whole head
            raise parameters.missing(_FRACTION)
    return defaults.get(_FRACTION)


def head_size(settings: Settings) -> int:
    is_global = settings.layer_type == FULL and "per_layer_config" not in settings.values
    head = settings.get("global_head_dim", whole) if is_global else None
    head = head or settings.get("head_dim", whole)
    if not head:
        hidden = settings.require("hidden_size", whole)
        head = hidden // settings.require("num_attention_heads", whole)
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

    given = parameters.given("mrope_section", "xdrope_section")
    sections = agreed(given, counts) or family.sections
    if not sections:
        raise parameters.missing("mrope_section")
    return {"sections": sections, "layout": family.layout}


def _check_lengths(rope: Rope, settings: Settings) -> None:
    """`qref.rope` would refuse these too, but later, and without naming the config's key."""
    pairs = (rope.width or head_size(settings)) // 2
    for key, values in (("short_factor", rope.divisors), ("long_factor", rope.long_divisors)):
        if rope.schedule == "longrope" and len(values) != pairs:
            raise QrefError(f"{key} has {len(values)} entries, and {pairs} pairs turn")
    if rope.sections:
        try:
            pair_axes(rope, pairs)
        except QrefError as error:
            raise QrefError(str(error).replace("Rope.sections", "mrope_section")) from None
