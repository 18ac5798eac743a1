"""The constants that a model multiplies its tensors by. See `spec/activations.md`."""

from dataclasses import KW_ONLY, dataclass

from qref.config import fields


@dataclass(frozen=True, repr=False)
class Scale(fields.Convention):
    """One constant factor. x / 9 and x · (1 / 9) round differently, so the form is part of it."""

    value: float = 1.0
    _: KW_ONLY
    divide: bool = False
    rounded: bool = False  # the value is first rounded to the tensor's type, as Gemma's √hidden is

    def __post_init__(self) -> None:
        self._check(fields.flag, "divide", "rounded")
        self._check(fields.positive if self.divide else fields.number, "value")


@dataclass(frozen=True, kw_only=True, repr=False)
class Scalings(fields.Convention):
    """Where a decoder scales. Pass each `Scale` to `qref.scale`, and each cap to `qref.softcap`."""

    embedding: Scale = Scale()
    residual: Scale = Scale()  # on each branch, before it is added to the residual stream
    attention: float | None = None  # on q·k before the softmax; None is 1 / √(head size)
    attention_softcap: float | None = None
    head_input: Scale = Scale()  # on the final hidden state, before the output matrix
    logits: Scale = Scale()
    logit_softcap: float | None = None  # after `logits`
    # β, N and o: the query at position p is multiplied by 1 + β·ln(1 + ⌊(p + o) / N⌋).
    query_temperature: tuple[float, ...] = ()
    others: tuple[tuple[str, float], ...] = ()  # a family's further multipliers, by config key

    def __post_init__(self) -> None:
        self._check(as_scale, "embedding", "residual", "head_input", "logits")
        self._check(
            fields.positive, "attention", "attention_softcap", "logit_softcap", optional=True
        )
        self._check(fields.number, "query_temperature", each=True)
        self._check(fields.sequence, "others", each=True)

    @staticmethod
    def from_config(config: object, *, layer: int | None = None) -> "Scalings":
        """A model's scalings, from its config (see `docs/configs.md`)."""
        from qref.config.reading.scalings import scalings_from  # which imports this module

        return scalings_from(config, layer)


def as_scale(name: str, value: object) -> Scale:
    """A `Scale`, or a plain number to multiply by."""
    return value if isinstance(value, Scale) else Scale(fields.number(name, value))
