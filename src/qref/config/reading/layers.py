"""Settings that differ from layer to layer."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from qref.config import fields
from qref.config.reading.settings import Settings, table, text, whole
from qref.errors import QrefError

Value = TypeVar("Value")

MAX_LAYERS = 4096
SLIDING, FULL = "sliding_attention", "full_attention"
WITHOUT_ATTENTION = ("linear_attention", "mamba", "conv", "recurrent", "mlp", "moe")


def common_to_layers(
    settings: Settings,
    read: Callable[[Settings], Value],
    layer_type: object = None,
    layer: object = None,
    *,
    attention_only: bool = False,
) -> Value:
    """What `read` gives for every layer that fits `layer_type` and `layer`. They must all agree."""
    chosen = _chosen(settings, layer_type, layer)
    if attention_only:
        chosen = [pair for pair in chosen if pair[1] not in WITHOUT_ATTENTION] or chosen
    values = {pair: read(_of_layer(settings, *pair)) for pair in chosen}
    first = values[chosen[0]]
    if all(value == first for value in values.values()):
        return first

    what = f"the {type(first).__name__} of this {settings.name} differs between layers"
    types = list(dict.fromkeys(kind for _, kind in chosen))
    if attention_only and len({(kind, value) for (_, kind), value in values.items()}) == len(types):
        unknown = "" if layer is None else f", and {settings.prefix}layer_types is missing"
        raise QrefError(f"{what}{unknown}: pass layer_type={' or '.join(map(repr, types))}")
    raise QrefError(f"{what}: pass layer=")


def _chosen(settings: Settings, layer_type: object, layer: object) -> list[tuple[int, str | None]]:
    """Each layer's index and type. A layer whose type is not known is listed with every type."""
    index = None if layer is None else fields.count("layer", layer)
    key = "block_count" if settings.is_gguf else "num_hidden_layers"
    count = settings.get(key, whole) or (index or 0) + 1
    if count > MAX_LAYERS:
        raise QrefError(f"{settings.prefix}{key} is {count}, past the limit of {MAX_LAYERS}")
    pairs: list[tuple[int, str | None]] = list(enumerate(_listed_types(settings, count)))
    if not pairs:
        asked = None if layer_type is None else text("layer_type", layer_type)
        possible = _possible_types(settings) or [asked]
        pairs = [(number, kind) for number in range(count) for kind in possible]

    if index is not None:
        if index > pairs[-1][0]:
            raise QrefError(f"layer is {index}, and this {settings.name} has {pairs[-1][0] + 1}")
        pairs = [pair for pair in pairs if pair[0] == index]
    if layer_type is not None:
        fields.choice("layer_type", layer_type, dict.fromkeys(kind for _, kind in pairs))
        pairs = [pair for pair in pairs if pair[1] == layer_type]
    return pairs


def _listed_types(settings: Settings, count: int) -> list[str]:
    key = "attention.sliding_window_pattern" if settings.is_gguf else "layer_types"
    listed = settings.get(key)
    if settings.is_gguf and isinstance(listed, list):
        return [SLIDING if slides else FULL for slides in listed[:count]]
    if listed and not settings.is_gguf:
        name = settings.prefix + key
        types = [text(name, kind) for kind in fields.sequence(name, listed)[:MAX_LAYERS]]
        return [kind for kind in types if kind not in settings.family.not_layers]
    return _implied_types(settings, count)


def _implied_types(settings: Settings, count: int) -> list[str]:
    family = settings.family
    for key, types in family.type_codes.items():
        if codes := settings.get(key, fields.sequence):
            # Codes are integers or flags, and a TOML table's keys are strings.
            named = (str(int(code)) if isinstance(code, int) else code for code in codes[:count])
            return [types[fields.choice(settings.prefix + key, code, types)] for code in named]
    if family.period is None:
        return []
    period = settings.quantity(family.period)
    trunk = count - (settings.quantity(family.full_tail) or 0)
    return [
        FULL if index >= trunk or (period and (index + 1) % period == 0) else family.between
        for index in range(count)
    ]


def _possible_types(settings: Settings) -> list[str | None]:
    family = settings.family
    if family.labels:
        return list(family.labels)
    container = settings.get("rope_parameters") or family.defaults.get("rope_parameters") or {}
    entries = table(f"{settings.prefix}rope_parameters", container).items()
    if any(isinstance(entry, dict) for _, entry in entries):
        return [kind for kind, entry in entries if isinstance(entry, dict) or entry is None]
    return [SLIDING, FULL] if family.rotating or family.scaled else []


def _of_layer(settings: Settings, index: int, layer_type: str | None) -> Settings:
    name = f"{settings.prefix}per_layer_config"
    values = settings.values
    for key, own in table(name, values.get("per_layer_config") or {}).items():
        if str(key).lstrip("0") == str(index).lstrip("0") or key == layer_type:
            values = {**values, **table(f"{name}.{key}", own)}
    return replace(settings, values=values, layer=index, layer_type=layer_type)
