"""Which layers have RoPE at all."""

from qref.config import fields
from qref.config.reading.layers import WITHOUT_ATTENTION
from qref.config.reading.rope_parameters import CONTAINER
from qref.config.reading.settings import Settings, table, whole
from qref.config.rope import Rope

NO_ROTATION = Rope(width=0)


def rotates(settings: Settings) -> bool:
    """Whether this layer does, by its type or by the key that the family's `layer_rule` names."""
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
        holder = table(CONTAINER, settings.values.get(CONTAINER) or settings.values)
        return holder.get(rule, True) is not None
    if rule == "mlp_layer_types" and _is_dense(settings):
        return True
    return not family.rotating or settings.layer_type in family.rotating


def _is_dense(settings: Settings) -> bool:
    if given := settings.given("mlp_layer_types"):
        return bool(settings.for_layer(*given[0]) == "dense")
    return settings.layer < (settings.get("first_k_dense_replace", fields.count) or 0)
