"""One layer's `Rope` from GGUF metadata and its factor tensors."""

from typing import Any

import numpy as np

from qref.config import fields
from qref.config.reading.layers import SLIDING
from qref.config.reading.rope_rotating import NO_ROTATION, rotates
from qref.config.reading.settings import Settings, agreed, whole
from qref.config.rope import Rope
from qref.errors import QrefError

_SCALING = "rope.scaling."
_KNOWN = {
    *("rope." + key for key in (
        "dimension_count", "dimension_count_swa", "dimension_sections", "freq_base",
        "freq_base_swa", "scale_linear",
    )),
    *(_SCALING + key for key in (
        "type", "factor", "attn_factor", "original_context_length", "finetuned",
        "yarn_log_multiplier", "yarn_attn_factor", "yarn_beta_fast", "yarn_beta_slow",
        "yarn_truncate",
    )),
}  # fmt: skip


def read_rope(settings: Settings) -> Rope:
    family = settings.family
    if not _rotates(settings):
        return NO_ROTATION
    if settings.tensors is None:
        raise QrefError(
            "a GGUF file keeps some RoPE factors in tensors: "
            "pass what qref.load returns, not its metadata"
        )
    if unknown := [key for key in settings.values.keys() - _KNOWN if key.startswith("rope.")]:
        key = settings.prefix + min(unknown)
        raise QrefError(f"{key!r} has no known meaning, and it might change the rotation")
    is_scaled = not family.scaled or settings.layer_type in family.scaled
    return Rope(
        base=_by_layer_type(settings, "rope.freq_base", fields.positive) or 10000.0,
        width=_by_layer_type(settings, "rope.dimension_count", whole),
        trailing=family.latent,
        pairing=family.pairing,
        **(_schedule_fields(settings) if is_scaled else {}),
        **_axis_fields(settings),
    )


def _schedule_fields(settings: Settings) -> dict[str, Any]:
    """The fields of `Rope` that the scaling keys and the factor tensors give."""
    kinds = (None, "none", "linear", "yarn", "longrope")
    kind = settings.get(_SCALING + "type", lambda key, name: fields.choice(key, name, kinds))
    factors = settings.given(_SCALING + "factor", "rope.scale_linear")
    factor = agreed(factors, fields.not_negative) or 1.0  # 0 stands for unset
    read = {
        "divisors": _divisors(settings, "rope_freqs.weight"),
        "attention_factor": settings.get(_SCALING + "attn_factor", fields.positive),
    }
    if kind == "yarn":
        if not factors:
            raise settings.missing(_SCALING + "factor")
        return read | {"factor": factor, **_yarn(settings)}
    has_factor = kind != "none" and factor != 1
    long, short = (_divisors(settings, f"rope_factors_{name}.weight") for name in ("long", "short"))
    if kind == "longrope" or long or short:
        if not (long and short):
            name = f"rope_factors_{'short' if long else 'long'}.weight"
            raise QrefError(f"tensor {name!r} is missing, and LongRoPE needs it")
        if has_factor:
            raise QrefError(f"{factors[0][0]} has no known meaning with LongRoPE")
        read |= {"schedule": "longrope", "context": _original_context(settings)}
        return read | {"divisors": short, "long_divisors": long}
    return read | {"schedule": "linear", "factor": factor} if has_factor else read


def _rotates(settings: Settings) -> bool:
    if given := settings.given("attention.rope_pattern"):
        return bool(settings.for_layer(*given[0]))
    return rotates(settings)


def _yarn(settings: Settings) -> dict[str, Any]:
    if settings.get(_SCALING + "attn_factor") not in (None, 1):
        raise QrefError(f"{settings.prefix}{_SCALING}attn_factor has no known meaning with YaRN")
    read = {
        "schedule": "yarn",
        "context": _original_context(settings),
        "attention_factor": settings.get(_SCALING + "yarn_attn_factor", fields.positive),
        "truncate": settings.get(_SCALING + "yarn_truncate", fields.flag) is not False,
    }
    for name in ("beta_fast", "beta_slow"):
        if beta := settings.get(f"{_SCALING}yarn_{name}", fields.not_negative):
            read[name] = beta
    if multiplier := settings.get(_SCALING + "yarn_log_multiplier", fields.not_negative):
        # The file has no mscale. Latent attention stores a tenth of mscale_all_dim, and every
        # such model has the two equal; the others store mscale_all_dim, and have an mscale of 1.
        latent = settings.family.latent
        read["mscale_all_dim"] = multiplier * 10 if latent else multiplier
        read["mscale"] = multiplier * 10 if latent else 1.0
    return read


def _original_context(settings: Settings) -> int:
    original = settings.get(_SCALING + "original_context_length", fields.count)
    return int(original or settings.require("context_length", whole))


def _by_layer_type(settings: Settings, key: str, check: Any) -> Any:
    """A sliding layer may have a value of its own."""
    own = settings.get(f"{key}_swa", check) if settings.layer_type == SLIDING else None
    return own or settings.get(key, check)


def _divisors(settings: Settings, name: str) -> tuple[float, ...]:
    if settings.tensors is None or name not in settings.tensors:
        return ()
    tensor = settings.tensors[name]
    if tensor.format.name != "f32" or len(tensor.shape) != 1:
        raise QrefError(f"tensor {name!r} must be a vector of f32, not {tensor.format}")
    values = np.frombuffer(tensor.parts["data"], "<f4").tolist()
    return tuple(fields.positive(f"each value of tensor {name!r}", value) for value in values)


def _axis_fields(settings: Settings) -> dict[str, Any]:
    key, layout = "rope.dimension_sections", settings.family.layout
    sections = settings.get(key, fields.sequence) or ()
    if not any(sections):
        if layout is not None:
            raise settings.missing(key)
        return {}
    if layout is None or any(sections[3:]):
        raise QrefError(f"{settings.prefix}{key} {list(sections)} has no known meaning here")
    return {"sections": sections[:3], "layout": layout}  # the file pads them to four
