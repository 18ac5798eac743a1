"""What `Router.from_config` does. The facts are in the two tables of routers."""

from typing import Any

from qref.config import fields
from qref.config.reading.families import rules
from qref.config.reading.layers import common_to_layers
from qref.config.reading.settings import Settings, whole
from qref.config.reading.sources import read_settings, with_family
from qref.config.router import Router
from qref.errors import QrefError

# How to check the key behind each field that can come from one.
_CHECKS = {
    **dict.fromkeys(("experts", "top_k", "groups", "top_groups"), whole),
    **dict.fromkeys(("logit_scale", "softcap", "scale"), fields.positive),
    **dict.fromkeys(("jitter", "floor"), fields.not_negative),
    "normalize": fields.flag,
}


def router_from(config: object, layer: object) -> Router:
    settings = read_settings(config)
    table = "gguf_routers" if settings.is_gguf else "huggingface_routers"
    if settings.name not in rules(table):
        raise QrefError(f"the family table has no router for {settings.name}")
    settings = with_family(settings, table, "model_type")
    settings.check_readable("Router")
    return common_to_layers(settings, _router, layer=layer)


def _router(settings: Settings) -> Router:
    for key, choices in settings.family.accepted.items():
        if (value := settings.get(key)) is not None and value not in choices:
            raise QrefError(
                f"{settings.prefix}{key} is {value!r}, and the router of {settings.name} "
                f"is known only for {', '.join(map(repr, choices))}"
            )
    rule = dict(settings.family.router)
    # A family's rule speaks of groups and guards even where this config switches them off.
    groups, top_groups = (rule.get(name, 1) for name in ("groups", "top_groups"))
    groups = _field(settings, "groups", groups)
    if groups == 1 or groups == _field(settings, "top_groups", top_groups):
        rule = _without(rule, "groups", "top_groups", "group_rank", "zero_dropped")
    if not _field(settings, "normalize", rule.get("normalize", False)):
        rule = _without(rule, "eps", "floor")
    return Router(**{name: _field(settings, name, entry) for name, entry in rule.items()})


def _field(settings: Settings, name: str, entry: Any) -> Any:
    """The value that a table's entry stands for in this layer."""
    if isinstance(entry, list):  # counts to add, of which only the first must be there
        others = (settings.get(key, fields.count) or 0 for key in entry[1:])
        return _field(settings, name, entry[0]) + sum(others)
    if name == "hashed":
        return _is_hashed(settings, entry)
    if name not in _CHECKS or not isinstance(entry, str):
        return entry
    label = settings.prefix + entry
    value = settings.for_layer(label, settings.get(entry))
    if value is None:
        raise settings.missing(entry)
    return _CHECKS[name](label, value)


def _is_hashed(settings: Settings, count_key: str) -> bool:
    """Newer configs list each layer's kind, and older ones count the hashed layers in front."""
    if (kinds := settings.get("mlp_layer_types", fields.sequence)) is None:
        return settings.layer < settings.require(count_key, fields.count)
    label = f"{settings.prefix}mlp_layer_types"
    return bool(
        fields.choice(label, settings.for_layer(label, kinds), ("hash_moe", "moe")) != "moe"
    )


def _without(rule: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: entry for name, entry in rule.items() if name not in names}
