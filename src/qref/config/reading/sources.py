"""From whatever a user calls a config to its text decoder's `Settings`."""

import difflib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qref.config.reading.families import Family, rules, transformers_facts, with_rule
from qref.config.reading.settings import Settings, table, text
from qref.errors import QrefError

MAX_FILE_BYTES = 2**24
_ARCHITECTURE = "general.architecture"
# Where a multimodal config keeps its text decoder's, from the outside in.
_NESTS = ("thinker_config", "text_config", "llm_config", "language_config")


def read_settings(config: Any) -> Settings:
    """Take a dict, a config object, a path, or a checkpoint that `qref.load` opened."""
    if isinstance(config, Settings):  # from a caller that asks about every layer
        return config
    if isinstance(config, str | os.PathLike):
        config = _read_file(Path(config))
    elif hasattr(config, "metadata") and hasattr(config, "files"):
        if _ARCHITECTURE in config.metadata or config.files[0].suffix == ".gguf":
            return _gguf(config.metadata, tensors=config)
        config = _read_file(config.files[0].parent)
    elif hasattr(config, "to_dict"):
        config = config.to_dict()
    if not isinstance(config, Mapping):
        raise QrefError(
            "expected a config: a dict, a transformers config, the path of a config.json, "
            f"or what qref.load returns, not {type(config).__name__}"
        )
    return _gguf(config, tensors=None) if _ARCHITECTURE in config else _hugging_face(config)


def _read_file(path: Path) -> Mapping[str, Any]:
    try:
        path = path / "config.json" if path.is_dir() else path
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise QrefError(f"{str(path)!r}: {getattr(error, 'strerror', error)}") from None
    if data.startswith(b"GGUF"):
        raise QrefError(f"{str(path)!r} is a GGUF file: pass qref.load(path) as the config")
    if len(data) > MAX_FILE_BYTES:
        raise QrefError(f"{str(path)!r} is past the limit of 16 MiB for a config.json")
    try:
        return table(repr(str(path)), json.loads(data))
    except (ValueError, RecursionError) as error:
        raise QrefError(f"{str(path)!r} is not JSON: {error}") from None


def _hugging_face(config: Mapping[str, Any]) -> Settings:
    facts, prefix = transformers_facts(), ""
    name = config.get("model_type") or _type_of_architecture(config.get("architectures"))
    for nest in _NESTS:
        if config.get(nest) is not None:
            inner = table(prefix + nest, config[nest])
            _check_outer_rope(config, inner, prefix, nest)
            implied = facts["wrappers"].get(name) if isinstance(name, str) else None
            config, prefix, name = inner, f"{prefix}{nest}.", inner.get("model_type") or implied
    if name is None:
        raise QrefError(f"{prefix}model_type is missing, and the conventions follow from it")
    name = text(f"{prefix}model_type", name)
    if name in facts["wrappers"]:  # older multimodal configs keep the decoder's keys on top
        if not prefix and "hidden_size" not in config:
            raise QrefError(f"text_config is missing, and {name} needs it")
        name = facts["wrappers"][name]
    family = Family(defaults=facts["defaults"].get(name, {}))
    settings = Settings(name, family, config, prefix, facts["spellings"].get(name, {}))
    return with_family(settings, "huggingface", f"{prefix}model_type")


def _type_of_architecture(architectures: object) -> str | None:
    for name, own in rules("huggingface").items():
        if any(architectures == [rule["architecture"]] for rule in own if "architecture" in rule):
            return name
    return None


def _check_outer_rope(
    outer: Mapping[str, Any], inner: Mapping[str, Any], prefix: str, nest: str
) -> None:
    """A scaling that was added beside the nested config, and not in it, would be lost."""
    kept = inner.get("rope_parameters") or inner.get("rope_scaling") or {}
    for key in ("rope_parameters", "rope_scaling"):
        added = table(prefix + key, outer.get(key) or {})
        if "factor" in added and added["factor"] != table(prefix + nest, kept).get("factor"):
            raise QrefError(f"{prefix}{key} contradicts {prefix}{nest}, where the scaling belongs")


def _gguf(metadata: Mapping[str, Any], tensors: Mapping[str, Any] | None) -> Settings:
    if _ARCHITECTURE not in metadata:
        raise QrefError(f"{_ARCHITECTURE} is missing, and the conventions follow from it")
    name = text(_ARCHITECTURE, metadata[_ARCHITECTURE])
    values = {
        key.removeprefix(f"{name}."): v.tolist() if isinstance(v, np.ndarray | np.generic) else v
        for key, v in metadata.items()
        if key.startswith(f"{name}.")
    }
    settings = Settings(name, Family(), values, f"{name}.", is_gguf=True, tensors=tensors)
    return with_family(settings, "gguf", _ARCHITECTURE)


def with_family(settings: Settings, table_name: str, key: str) -> Settings:
    """Apply the family's rules from one table. `key` names the family in the file, for errors."""
    known = rules(table_name)
    if settings.name not in known:
        nearest = difflib.get_close_matches(settings.name[:100], known, n=1)
        hint = f" (the nearest is {nearest[0]})" if nearest else ""
        raise QrefError(f"{key} {settings.name!r} is not in the family table{hint}")
    for rule in known[settings.name]:
        if "when" not in rule or _holds(rule["when"], settings):
            settings = replace(settings, family=with_rule(settings.family, rule))
    return settings


def _holds(condition: str, settings: Settings) -> bool:
    """A condition reads `key == value` or `key != value`, with the value in JSON."""
    key, relation, literal = condition.split()
    actual, expected = settings.get(key), json.loads(literal)
    if isinstance(expected, bool):
        if not isinstance(actual, int | None):
            raise QrefError(f"{settings.prefix}{key} must be true or false, not {actual!r}")
        actual = bool(actual)
    return bool(actual == expected) == (relation == "==")
