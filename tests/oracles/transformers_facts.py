"""Writes src/qref/config/reading/transformers.json from the installed transformers.

It holds what a config.json can leave unsaid: each family's defaults for the keys that qref
reads, their other names, and which text decoder each multimodal model type wraps.
"""

import contextlib
import dataclasses
import json
import re
from importlib.resources import files
from pathlib import Path

import transformers

from oracles.decoders import text_decoders

FOLDER = Path(str(files("qref.config.reading")))
_FRACTION = "partial_rotary_factor"
_READ_ELSEWHERE = {
    "qk_nope_head_dim", "num_key_value_heads", "tie_word_embeddings", "attention_bias", "qkv_bias",
    "mlp_bias",
}  # fmt: skip


def _keys_read():
    code = "".join(path.read_text() for path in FOLDER.glob("*.py"))
    table = "".join(path.read_text() for path in FOLDER.glob("huggingface*.toml"))
    table = re.sub(r'families = ("""[^"]*"""|".*")', "", table)
    words = {*re.findall(r'"(\w+)"', code), *re.findall(r"\w+", re.sub("#.*", "", table))}
    return words - {"rope_theta", "rope_parameters", _FRACTION} | _READ_ELSEWHERE


def _defaults(kind, keys):
    declared = {field.name: field.default for field in dataclasses.fields(kind)}
    defaults = {key: declared.get(kind.attribute_map.get(key, key)) for key in sorted(keys)}
    defaults = {k: v for k, v in defaults.items() if isinstance(v, int | float | str)}
    usual = kind().to_dict()
    parameters = usual.get("rope_parameters") or {}
    if parameters and parameters.get("rope_type") != "default":
        defaults["rope_parameters"] = parameters
    if "rope_theta" in parameters:
        with contextlib.suppress(Exception):  # some classes refuse the default schedule
            bare = kind(rope_parameters={"rope_type": "default"}).rope_parameters
            defaults |= {k: bare[k] for k in ("rope_theta", _FRACTION) if bare.get(k, 1) != 1}
    if written := {key: usual[key] for key in ("rope_theta", _FRACTION) if usual.get(key)}:
        defaults["written"] = written
    return defaults


def _spellings(kind, keys):
    found = {}
    for pair in kind.attribute_map.items():
        for key, other in (pair, pair[::-1]):
            if key in keys:
                found.setdefault(key, []).append(other)
    return found


def _wrappers():
    for name in sorted(transformers.CONFIG_MAPPING):
        with contextlib.suppress(ImportError):
            inner = transformers.CONFIG_MAPPING[name].sub_configs.get("text_config")
            if getattr(inner, "model_type", None) in text_decoders():
                yield name, inner.model_type


def text():
    """The file, with a line for each family."""
    keys, decoders = _keys_read(), text_decoders().items()
    sections = {
        "defaults": {name: _defaults(kind, keys) for name, kind in decoders},
        "spellings": {name: _spellings(kind, keys) for name, kind in decoders},
        "wrappers": dict(_wrappers()),
    }
    parts = [
        f'"{title}": {{\n'
        + ",\n".join(f' "{k}": {json.dumps(v, sort_keys=True)}' for k, v in rows.items() if v)
        + "\n}"
        for title, rows in sections.items()
    ]
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    (FOLDER / "transformers.json").write_text(text())
