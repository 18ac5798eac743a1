"""Every gated activation, as one value. See `spec/activations.md`."""

from dataclasses import dataclass

from qref.config import fields
from qref.errors import QrefError

CASTS = ("once", "stepwise")
# The fields that each activation reads.
ACTIVATIONS = {
    "silu": (),
    "swish": ("alpha", "gate_softcap"),
    "gelu": (),
    "gelu_tanh": (),
    "relu": (),
    "relu2": (),
    "sigmoid": (),
    "xielu": ("xielu",),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Glu(fields.Convention):
    """activation(gate) · up, with the limits around it, and where the arithmetic rounds."""

    activation: str = "silu"
    casts: str = "once"
    alpha: float = 1.0  # swish is gate · sigmoid(alpha · gate)
    limit: float | None = None  # the gate is at most this, and up within ± this
    limit_after: bool = False  # the limit is on the activation's result, not on the gate
    up_offset: float = 0.0  # added to up, after its limit
    gate_softcap: float | None = None  # on swish's first factor
    up_softcap: float | None = None
    sparsity: float | None = None  # the gate is what exceeds its row's mean + sparsity · deviation
    xielu: tuple[float, ...] = ()  # alpha_p and alpha_n (after their softplus), beta, eps

    def __post_init__(self) -> None:
        self._choose("activation", ACTIVATIONS)
        self._choose("casts", CASTS)
        self._check(fields.number, "alpha", "up_offset")
        self._check(fields.number, "sparsity", optional=True)
        self._check(fields.number, "xielu", each=True)
        self._check(fields.positive, "limit", "gate_softcap", "up_softcap", optional=True)
        self._check(fields.flag, "limit_after")
        others = {name for names in ACTIVATIONS.values() for name in names}
        self._refuse(others - set(ACTIVATIONS[self.activation]), f"with {self.activation}")
        if self.limit is None:
            self._refuse(["limit_after"], "without a limit")
        if self.activation == "xielu" and len(self.xielu) != 4:
            raise QrefError("Glu.xielu must be four numbers: alpha_p, alpha_n, beta and eps")

    @staticmethod
    def from_config(config: object, role: str = "dense", *, layer: int | None = None) -> "Glu":
        """The activation of a model's "dense" and shared MLPs, or of its routed "expert"s."""
        from qref.config.reading.glu import glu_from  # which imports this module

        return glu_from(config, role, layer)
