"""Every convention of rotary position embedding, as one value. See `spec/rope.md`."""

from dataclasses import dataclass

from qref.config import fields
from qref.errors import QrefError

MAX_WIDTH = 2**16
PAIRINGS = ("half", "adjacent", "adjacent_to_half")
CASTS = ("once", "tables", "stepwise")
LAYOUTS = ("sectioned", "interleaved", "spatial_first", "channels")

# The fields that each frequency schedule reads.
SCHEDULES = {
    "default": (),
    "linear": ("factor",),
    "dynamic": ("factor", "context"),
    "ntk_alpha": ("factor",),
    "ntk": ("factor", "mixed_b"),
    "llama3": ("factor", "context", "low_freq_factor", "high_freq_factor"),
    "yarn": (
        "factor", "context", "beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim",
    ),
    "longrope": ("factor", "context", "long_divisors", "long_attention_factor"),
    "proportional": ("factor", "turning_pairs"),
}  # fmt: skip
_REQUIRED = ("context", "long_divisors", "turning_pairs")  # by the schedules that read them


@dataclass(frozen=True, kw_only=True, repr=False)
class Rope(fields.Convention):
    """Which channels turn, how fast, and where the arithmetic rounds."""

    base: float = 10000.0
    width: int | None = None  # how many channels of a head turn; None is all
    trailing: bool = False  # they are the head's last channels, not its first
    pairing: str = "half"
    reverse: bool = False  # pairs turn by the negative angle
    casts: str = "once"

    schedule: str = "default"
    factor: float = 1.0  # for ntk_alpha, the alpha
    context: int | None = None  # the length that the model was trained on, before any extension
    mixed_b: float = 1.0  # under 1, ntk slows the fast pairs more
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    turning_pairs: int | None = None  # later pairs have frequency 0
    divisors: tuple[float, ...] = ()  # one for each pair's frequency, on top of any schedule
    long_divisors: tuple[float, ...] = ()  # what longrope takes instead, past `context`

    attention_factor: float | None = None  # multiplies cos and sin; None is the schedule's own
    long_attention_factor: float | None = None  # what longrope takes instead, past `context`
    mscale: float = 0.0
    mscale_all_dim: float = 0.0

    sections: tuple[int, ...] = ()  # how many pairs follow each axis of the positions
    layout: str = "sectioned"

    def __post_init__(self) -> None:
        self._choose("pairing", PAIRINGS)
        self._choose("casts", CASTS)
        self._choose("schedule", SCHEDULES)
        self._choose("layout", LAYOUTS)
        self._check(fields.flag, "trailing", "reverse", "truncate")
        self._check(fields.positive, "base", "factor", "beta_fast", "beta_slow")
        self._check(fields.positive, "low_freq_factor", "high_freq_factor", "mixed_b")
        self._check(fields.positive, "attention_factor", "long_attention_factor", optional=True)
        self._check(fields.positive, "divisors", "long_divisors", each=True)
        self._check(fields.not_negative, "mscale", "mscale_all_dim")
        self._check(fields.size, "context", optional=True)
        self._check(fields.count, "width", "turning_pairs", optional=True)
        self._check(fields.count, "sections", each=True)
        self._check_schedule()
        if not self.sections:
            self._refuse(["layout"], "without sections")
        if self.width is not None and self.width % 2:
            raise QrefError(
                f"Rope.width must be even, because channels turn in pairs: {self.width}"
            )

    def _check_schedule(self) -> None:
        read = SCHEDULES[self.schedule]
        others = {name for names in SCHEDULES.values() for name in names} - set(read)
        self._refuse(others, f"in the {self.schedule} schedule")
        for name in _REQUIRED:
            if name in read and getattr(self, name) in (None, ()):
                raise QrefError(f"the {self.schedule} schedule needs Rope.{name}")
        if self.base <= 1:
            raise QrefError(f"Rope.base must be above 1, not {self.base}")
        if self.context == 1:
            raise QrefError("Rope.context must be at least 2")
        if self.high_freq_factor < self.low_freq_factor:
            raise QrefError("Rope.high_freq_factor must not be below Rope.low_freq_factor")

    @property
    def needs_length(self) -> bool:
        """Whether the rotation depends on `sequence_length`."""
        return self.schedule in ("dynamic", "longrope")

    @staticmethod
    def from_config(
        config: object, layer_type: str | None = None, *, layer: int | None = None
    ) -> "Rope":
        """A model's RoPE, from its config (see `docs/configs.md`).

        Where layers differ, name a `layer_type` or a `layer`. One without RoPE has a width of 0.
        """
        from qref.config.reading.rope import rope_from  # which imports this module

        return rope_from(config, layer_type, layer)
