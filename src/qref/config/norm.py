"""Every convention of normalization, as one value. See `spec/norm.md`."""

from dataclasses import dataclass

from qref.config import fields

KINDS = ("rms", "layer", "l2", "l2_floor")
GATES = (None, "silu", "sigmoid")
RESIDUALS = ("rounded", "clamped", "unrounded")
# The intermediate values that a convention may round to the result's type, in their order.
ROUNDINGS = ("gain", "statistics", "scale", "normalized", "weighted")


@dataclass(frozen=True, kw_only=True, repr=False)
class Norm(fields.Convention):
    """What a row is divided by, how weight and gate enter, and where the arithmetic rounds."""

    kind: str = "rms"
    eps: float = 1e-6
    weight_offset: float = 0.0  # the gain is weight + weight_offset: 1 for Gemma
    rounds: tuple[str, ...] = ()  # some of ROUNDINGS: Llama has ("normalized",)
    group_size: int | None = None  # runs of this many channels are normalized apart
    gate: str | None = None
    gate_first: bool = False  # the gate multiplies the input, not the result
    weight_first: bool = False  # and so does the gain
    divide: bool = False  # divide by the root, where others multiply by its reciprocal
    residual: str = "rounded"  # which sum `add_norm` keeps, and normalizes

    def __post_init__(self) -> None:
        self._choose("kind", KINDS)
        self._choose("gate", GATES)
        self._choose("residual", RESIDUALS)
        self._check(fields.not_negative, "eps")
        self._check(fields.number, "weight_offset")
        self._check(fields.size, "group_size", optional=True)
        self._check(fields.flag, "gate_first", "weight_first", "divide")
        self._check(lambda name, step: fields.choice(name, step, ROUNDINGS), "rounds", each=True)
        object.__setattr__(self, "rounds", tuple(step for step in ROUNDINGS if step in self.rounds))
        if self.gate is None:
            self._refuse(["gate_first"], "without a gate")

    @staticmethod
    def from_config(config: object, role: str = "input") -> "Norm":
        """One of a model's norms, from its config. `docs/configs.md` lists the roles."""
        from qref.config.reading.norm import norm_from  # which imports this module

        return norm_from(config, role)
