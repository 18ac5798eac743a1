"""The RoPE of a user's own model, from its config."""

from pathlib import Path
from typing import NamedTuple

from qref.checkpoint import load
from qref.config import Rope
from qref.config.reading.layers import common_to_layers
from qref.config.reading.rope_huggingface import head_size
from qref.config.reading.settings import Settings, whole
from qref.config.reading.sources import read_settings
from qref.config.rope import MAX_WIDTH
from qref.errors import QrefError
from qref.teach.explain.rope import example_length, rope_lesson
from qref.teach.explain.topic import Explanation
from qref.teach.mistakes import mistakes_of
from qref.teach.wavelengths import picture
from qref.wording import printable


class ModelRope(NamedTuple):
    """`width` channels of each head turn."""

    model: Path
    rope: Rope
    width: int

    def explanation(self) -> Explanation:
        kind = self.rope.pairing if self.rope.schedule == "default" else self.rope.schedule
        if self.rope.schedule == "default" and self.rope.divisors:  # as GGUF keeps Llama 3's
            kind = "llama3"
        mistakes = mistakes_of(kind.replace("_", "-"), ["rope"])
        lesson = rope_lesson(self.rope, self.width)
        return lesson.explanation(printable(str(self.model)), "model with this RoPE", mistakes)

    def plot(self) -> str:
        """Its wavelengths, as SVG."""
        return picture(self.rope, self.width, example_length(self.rope))


def model_rope(model: Path, layer_type: str | None, layer: int | None) -> ModelRope:
    """`model` is a config.json, a folder with one, or anything else that `qref.load` opens."""
    is_config = model.suffix == ".json" or (model / "config.json").is_file()
    settings = read_settings(model if is_config else load(model))
    rope = Rope.from_config(settings, layer_type, layer=layer)
    if rope.width == 0:
        where = "" if layer_type is None and layer is None else " there"
        raise QrefError(f"this {settings.name} has no RoPE{where}")
    width = rope.width or common_to_layers(settings, _head, layer_type, layer, attention_only=True)
    if not 0 < width <= MAX_WIDTH:
        raise QrefError(f"this {settings.name} turns {width:,} channels, not 2 to {MAX_WIDTH:,}")
    return ModelRope(model, rope, width)


def _head(settings: Settings) -> int:
    if not settings.is_gguf:
        return head_size(settings)
    if head := settings.get("attention.key_length", whole):
        return int(head)
    heads = settings.require("attention.head_count", whole)
    return settings.require("embedding_length", whole) // heads
