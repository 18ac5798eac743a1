"""The object in a Hugging Face config that names RoPE's schedule, in each of its spellings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from qref.config import fields
from qref.config.reading.layers import is_by_layer_type
from qref.config.reading.settings import Named, Settings, agreed, table, text, whole
from qref.errors import QrefError

CONTAINER = "rope_parameters"
CONTAINERS = (CONTAINER, "rope_scaling")  # with its older name

_ORIGINAL_CONTEXT = "original_max_position_embeddings"
_TYPE_NAMES = {"su": "longrope", "mrope": "default", "xdrope": "dynamic", "deepseek_yarn": "yarn"}
_TYPES = ("default", "linear", "dynamic", "ntk", "llama3", "yarn", "longrope", "proportional")
# Keys that no runtime's rotation depends on, unless the schedule reads them.
_IDLE = (_ORIGINAL_CONTEXT, "max_position_embeddings", "llama_4_scaling_beta", "finetuned")


@dataclass
class Parameters:
    """One layer's entries. It remembers which keys were read, so that the rest can be refused."""

    settings: Settings
    sources: list[tuple[str, Mapping[str, Any]]]  # each object of entries, after its path
    by_layer_type: bool  # whether the config has such an object for each type of layer
    unread: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.unread = {key for _, entries in self.sources for key in entries} - set(_IDLE)

    def ignore(self, *keys: str) -> None:
        """Do not refuse these keys."""
        self.unread -= set(keys)

    def given(self, *keys: str) -> list[Named]:
        """Those of the keys that are set to something other than null. All count as read."""
        self.ignore(*keys)
        found = [(f"{at}.{key}", entries.get(key)) for at, entries in self.sources for key in keys]
        return [(name, value) for name, value in found if value is not None]

    def get(self, key: str, check: Callable[[str, Any], Any] = fields.positive) -> Any:
        return agreed(self.given(key), check)

    def require(self, key: str, check: Callable[[str, Any], Any] = fields.positive) -> Any:
        if not self.given(key):
            raise self.missing(key)
        return self.get(key, check)

    def missing(self, key: str) -> QrefError:
        where = self.sources[0][0] if self.sources else self.settings.prefix + CONTAINER
        return QrefError(f"{where}.{key} is missing, and this RoPE needs it")

    def refuse_unread(self) -> None:
        if unknown := self.given(*sorted(self.unread, key=str)):
            name, _ = unknown[0]
            raise QrefError(
                f"{name!r} has no known meaning in this RoPE of {self.settings.name}, "
                "and it might change the rotation"
            )


def layer_parameters(settings: Settings, sets_top_level: bool) -> Parameters | None:
    """The entries that apply to this layer, or None if they say that it does not rotate.

    `sets_top_level` says whether the config has a base or a width outside any container.
    """
    family, containers = settings.family, settings.given(*CONTAINERS)
    default = family.defaults.get(CONTAINER, {})
    containers = [(name, value) for name, value in containers if table(name, value)]
    if not containers and default and not family.scaled:
        # Beside a top-level base, runtimes disagree on whether the family's default still holds.
        if sets_top_level:
            raise settings.missing(CONTAINER)
        containers = [(settings.prefix + CONTAINER, default)]

    sources, label = [], family.labels.get(settings.layer_type or "", settings.layer_type)
    for name, container in containers:
        if is_by_layer_type(container):
            if label not in container:
                raise QrefError(f"{name} has no entry for the layer type {label!r}")
            if container[label] is None:
                return None
            sources.append((f"{name}.{label}", table(f"{name}.{label}", container[label])))
        elif is_by_layer_type(default) and not family.scaled:
            raise QrefError(f"{name} must have an entry for each layer type in {settings.name}")
        elif not family.scaled or settings.layer_type in family.scaled:
            is_yarn = "yarn" in (container.get("type"), container.get("rope_type"))
            sources.append((name, {**family.flat_yarn, **container} if is_yarn else container))
    return Parameters(settings, sources, any(is_by_layer_type(value) for _, value in containers))


def schedule_fields(parameters: Parameters) -> dict[str, Any]:
    """The fields of `Rope` that say how fast pairs turn, apart from the base and the width."""
    names = _TYPE_NAMES | dict(parameters.settings.family.type_names)

    def known(key: str, name: Any) -> Any:
        return fields.choice(key, names.get(text(key, name), name), _TYPES)

    match agreed(parameters.given("rope_type", "type"), known) or "default":
        case "linear":
            return {"schedule": "linear", "factor": parameters.require("factor")}
        case "dynamic":
            return _dynamic(parameters)
        case "ntk":
            factor, mixed_b = parameters.require("factor"), parameters.get("mixed_b")
            return {"schedule": "ntk", "factor": factor, "mixed_b": mixed_b or 1.0}
        case "llama3":
            keys = ("factor", "low_freq_factor", "high_freq_factor")
            read = {key: parameters.require(key) for key in keys}
            return {"schedule": "llama3", "context": original_context(parameters), **read}
        case "yarn":
            return _yarn(parameters)
        case "longrope":
            return _longrope(parameters)
        case "proportional":
            return {"schedule": "proportional", "factor": parameters.get("factor") or 1.0}
    for name, factor in parameters.given("factor"):
        if factor != 1:
            raise QrefError(f"{name} is {factor!r}, but no rope_type says how to scale by it")
    return {}


def original_context(parameters: Parameters) -> int:
    settings = parameters.settings
    given = parameters.given(_ORIGINAL_CONTEXT) + settings.given(_ORIGINAL_CONTEXT)
    return int(agreed(given, whole) or settings.get(_ORIGINAL_CONTEXT) or _context(settings))


def _dynamic(parameters: Parameters) -> dict[str, Any]:
    if "alpha" in parameters.settings.family.rope_keys and parameters.given("alpha"):
        parameters.ignore("factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim")
        return {"schedule": "ntk_alpha", "factor": parameters.get("alpha")}
    factor = parameters.require("factor")
    return {"schedule": "dynamic", "factor": factor, "context": _context(parameters.settings)}


def _yarn(parameters: Parameters) -> dict[str, Any]:
    # The key must be there. Null stands for the ratio of the two contexts.
    if not any("factor" in entries for _, entries in parameters.sources):
        raise parameters.missing("factor")
    truncate = parameters.get("truncate", fields.flag)
    numbers = ("beta_fast", "beta_slow", "mscale", "mscale_all_dim")
    return {
        "schedule": "yarn",
        **_extension(parameters),
        **{key: value for key in numbers if (value := parameters.get(key, fields.not_negative))},
        "truncate": truncate is None or truncate,
    }


def _longrope(parameters: Parameters) -> dict[str, Any]:
    def factors(key: str, values: Any) -> tuple[float, ...]:
        return tuple(fields.positive(key, value) for value in fields.sequence(key, values))

    read = {
        "schedule": "longrope",
        **_extension(parameters),
        "divisors": parameters.require("short_factor", factors),
        "long_divisors": parameters.require("long_factor", factors),
    }
    if "short_mscale" in parameters.settings.family.rope_keys:
        read["attention_factor"] = parameters.require("short_mscale")
        read["long_attention_factor"] = parameters.require("long_mscale")
    return read


def _extension(parameters: Parameters) -> dict[str, Any]:
    """What YaRN and LongRoPE share: the original context, and how far it is extended."""
    context = original_context(parameters)
    return {
        "context": context,
        "factor": parameters.get("factor") or _context(parameters.settings) / context,
        "attention_factor": parameters.get("attention_factor"),
    }


def _context(settings: Settings) -> int:
    return settings.require("max_position_embeddings", whole)
