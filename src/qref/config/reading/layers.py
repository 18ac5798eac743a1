"""Settings that differ from layer to layer."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from qref.config import fields
from qref.config.reading.settings import Settings, table, text, whole
from qref.errors import QrefError

Value = TypeVar("Value")

MAX_LAYERS = 4096
SLIDING, FULL = "sliding_attention", "full_attention"
WITHOUT_ATTENTION = ("linear_attention", "mamba", "conv", "recurrent", "mlp", "moe")


class _Layer(NamedTuple):
    number: int
    type: str | None


class LayersDifferError(QrefError):
    """`types` are the layer types to choose from, if that choice would settle it."""

    def __init__(self, what: str, types: tuple[str | None, ...]) -> None:
        super().__init__(what, types)
        self.what, self.types = what, types

    def __str__(self) -> str:
        choices = " or ".join(map(repr, self.types))
        return f"{self.what}: pass {f'layer_type={choices}' if self.types else 'layer='}"


def common_to_layers(
    settings: Settings,
    read: Callable[[Settings], Value],
    layer_type: object = None,
    layer: object = None,
    *,
    attention_only: bool = False,
) -> Value:
    """What `read` gives for every layer that fits `layer_type` and `layer`. They must all agree.

    With `attention_only`, layers without attention have no say unless there are no others.
    """
    chosen = _chosen(settings, layer_type, layer)
    if attention_only:
        chosen = [each for each in chosen if each.type not in WITHOUT_ATTENTION] or chosen
    values = [read(_of_layer(settings, each)) for each in chosen]
    if all(value == values[0] for value in values):
        return values[0]

    what = f"the {type(values[0]).__name__} of this {settings.name} differs between layers"
    types = [each.type for each in chosen]
    type_decides = len(set(zip(types, values, strict=True))) == len(set(types))
    if attention_only and type_decides:
        unknown = "" if layer is None else f", and {settings.prefix}layer_types is missing"
        raise LayersDifferError(what + unknown, tuple(dict.fromkeys(types)))
    raise LayersDifferError(what, ())


def is_by_layer_type(rope_parameters: Mapping[str, Any]) -> bool:
    """Whether it holds an object for each type of layer, and not the entries themselves."""
    return any(isinstance(entry, Mapping) for entry in rope_parameters.values())


def _chosen(settings: Settings, layer_type: object, layer: object) -> list[_Layer]:
    """The layers asked for. One whose type is not known is listed with each that it might have."""
    number = None if layer is None else fields.count("layer", layer)
    key = "block_count" if settings.is_gguf else "num_hidden_layers"
    count = settings.get(key, whole) or (number or 0) + 1
    if count > MAX_LAYERS:
        raise QrefError(f"{settings.prefix}{key} is {count}, past the limit of {MAX_LAYERS}")
    types: list[list[str | None]] = [[kind] for kind in _listed_types(settings, count)]
    if not types:
        asked = None if layer_type is None else text("layer_type", layer_type)
        types = [_possible_types(settings) or [asked]] * count

    if number is not None and number >= len(types):
        raise QrefError(f"layer is {number}, and this {settings.name} has {len(types)}")
    numbers = range(len(types)) if number is None else [number]
    chosen = [_Layer(each, kind) for each in numbers for kind in types[each]]
    if layer_type is None:
        return chosen
    fields.choice("layer_type", layer_type, dict.fromkeys(each.type for each in chosen))
    return [each for each in chosen if each.type == layer_type]


def _listed_types(settings: Settings, count: int) -> list[str]:
    """Each layer's type, or an empty list if neither the config nor the family tells."""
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
    """From a family's own list of codes, or from its period."""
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
    entries = table(f"{settings.prefix}rope_parameters", container)
    if is_by_layer_type(entries):
        return [kind for kind, entry in entries.items() if isinstance(entry, Mapping | None)]
    return [SLIDING, FULL] if family.rotating or family.scaled else []


def _of_layer(settings: Settings, layer: _Layer) -> Settings:
    """The settings with the overrides for this layer's type or number, which may be zero-padded."""
    name = f"{settings.prefix}per_layer_config"
    values = settings.values
    for key, own in table(name, values.get("per_layer_config") or {}).items():
        if str(key).lstrip("0") == str(layer.number).lstrip("0") or key == layer.type:
            values = {**values, **table(f"{name}.{key}", own)}
    return replace(settings, values=values, layer=layer.number, layer_type=layer.type)
