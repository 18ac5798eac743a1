"""What `Attention.from_config` does. Windows are known only for the families named here."""

from collections.abc import Callable

from qref.config import fields
from qref.config.attention import Attention
from qref.config.reading.layers import SLIDING, common_to_layers
from qref.config.reading.scalings import read_scalings
from qref.config.reading.settings import Settings, whole
from qref.config.reading.sources import read_settings
from qref.errors import QrefError


def _is_late(settings: Settings) -> bool:
    """Despite its name, the key counts the layers in front that have no window."""
    return settings.layer >= settings.require("max_window_layers", fields.count)


# Which layers slide where the config does not list them.
_SLIDES: dict[str, Callable[[Settings], bool]] = {
    **dict.fromkeys(("mistral", "mixtral", "qwen3_moe"), lambda _: True),
    **dict.fromkeys(("qwen2", "qwen3"), _is_late),
    "qwen2_moe": lambda settings: settings.layer % 2 == 0 and not _is_late(settings),
    "gemma2": lambda settings: settings.layer % 2 == 0,
    "gemma3_text": lambda _: False,  # its layer types are always known
}
_NEVER_SLIDE = (
    "llama", "granite", "granitemoe", "granitemoeshared", "minicpm", "qwen3_5_text",
    "qwen3_5_moe_text",
)  # fmt: skip
_GGUF_SLIDE = ("gemma2", "gemma3")
# The converter writes no window for these, even if the original has one.
_GGUF_NEVER_SLIDE = (
    "llama", "granite", "granitemoe", "minicpm", "qwen2", "qwen2moe", "qwen3", "qwen3moe", "qwen35",
    "qwen35moe",
)  # fmt: skip
_CAUSAL_FLAGS = {"attention.causal": True, "is_causal": True, "use_bidirectional_attention": False}


def attention_from(config: object, layer_type: object, layer: object) -> Attention:
    settings = read_settings(config)
    known = (*_GGUF_SLIDE, *_GGUF_NEVER_SLIDE) if settings.is_gguf else (*_SLIDES, *_NEVER_SLIDE)
    if settings.name not in known:
        raise QrefError(f"no Attention can be read for {settings.name}: its windows are not known")
    for name, causal in _CAUSAL_FLAGS.items():
        for key, value in settings.given(name):
            if value != causal:
                raise QrefError(f"{key} is {value!r}, and only causal attention can be read")
    return common_to_layers(settings, _attention, layer_type, layer, attention_only=True)


def _attention(settings: Settings) -> Attention:
    scalings = read_scalings(settings)
    return Attention(
        window=_gguf_window(settings) if settings.is_gguf else _window(settings),
        scale=scalings.attention,
        softcap=scalings.attention_softcap,
    )


def _window(settings: Settings) -> int | None:
    if settings.name in _NEVER_SLIDE:
        return None
    if settings.name.startswith("qwen") and not settings.get("use_sliding_window", fields.flag):
        return None
    listed = settings.layer_type is not None
    slides = settings.layer_type == SLIDING if listed else _SLIDES[settings.name](settings)
    return settings.get("sliding_window", whole) if slides else None


def _gguf_window(settings: Settings) -> int | None:
    key = "attention.sliding_window"
    window: int | None = settings.get(key, fields.count) or None
    if window and settings.name in _GGUF_NEVER_SLIDE:
        raise QrefError(f"{settings.prefix}{key} has no known meaning in {settings.name}")
    if settings.name == "gemma2":  # early files lack the key
        window = window or 4096
    return window if settings.layer_type == SLIDING else None
