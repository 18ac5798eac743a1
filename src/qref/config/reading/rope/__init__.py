"""What `Rope.from_config` does."""

from qref.config.reading.layers import common_to_layers
from qref.config.reading.rope import gguf, huggingface
from qref.config.reading.settings import Settings
from qref.config.reading.sources import read_settings
from qref.config.rope import Rope


def rope_from(config: object, layer_type: object, layer: object) -> Rope:
    settings = read_settings(config)
    settings.check_readable("Rope")
    return common_to_layers(settings, read_rope, layer_type, layer, attention_only=True)


def read_rope(settings: Settings) -> Rope:
    """One layer's."""
    return gguf.read_rope(settings) if settings.is_gguf else huggingface.read_rope(settings)
