"""Every convention of attention, as one value. See `spec/attention.md`."""

from dataclasses import dataclass

from qref.config import fields


@dataclass(frozen=True, kw_only=True, repr=False)
class Attention(fields.Convention):
    """Which keys a query sees, and how a dot product becomes a score."""

    causal: bool = True  # no key after the query's own position is seen
    window: int | None = None  # no key this far from it, or farther: 1 leaves only its own
    scale: float | None = None  # 1 / sqrt(head size) by default
    softcap: float | None = None  # a scaled score s becomes softcap * tanh(s / softcap)

    def __post_init__(self) -> None:
        self._check(fields.flag, "causal")
        self._check(fields.size, "window", optional=True)
        self._check(fields.positive, "scale", "softcap", optional=True)

    @staticmethod
    def from_config(
        config: object, layer_type: str | None = None, *, layer: int | None = None
    ) -> "Attention":
        """A model's window, scale and softcap. Where layers differ, name one or its type."""
        from qref.config.reading.attention import attention_from  # which imports this module

        return attention_from(config, layer_type, layer)
