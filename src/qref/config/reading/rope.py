"""What `Rope.from_config` does."""

from qref.config.reading import rope_gguf, rope_huggingface
from qref.config.reading.layers import common_to_layers
from qref.config.reading.settings import Settings
from qref.config.reading.sources import read_settings
from qref.config.rope import Rope


def rope_from(config: object, layer_type: object, layer: object) -> Rope:
    settings = read_settings(config)
    settings.check_readable("Rope")
    return common_to_layers(settings, read_rope, layer_type, layer, attention_only=True)


def read_rope(settings: Settings) -> Rope:
    """One layer's."""
    if settings.is_gguf:
        return rope_gguf.read_rope(settings)
    return rope_huggingface.read_rope(settings)
