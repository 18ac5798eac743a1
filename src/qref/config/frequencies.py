"""RoPE's frequencies and magnitude: real-number formulas, rounded once to float32.

They are worked out in 50 decimal digits, so that no machine's libm has a say.
"""

import math
from decimal import Context, Decimal, localcontext

import numpy as np

from qref.config.rope import Rope
from qref.errors import QrefError
from qref.numerics import Array

_DIGITS = Context(prec=50)
_TWO_PI = Decimal("6.2831853071795864769252867665590057683943387987502")
_ONE = Decimal(1)


def frequencies(rope: Rope, width: int, length: int) -> Array:
    """float32 [width / 2]: each pair's radians per position, in a sequence of `length`."""
    with localcontext(_DIGITS):
        base = _base(rope, width, length)
        step = (-2 * base.ln() / width).exp() if width else _ONE
        plain = [step**pair for pair in range(width // 2)]
        if rope.schedule == "ntk":
            plain = [each / _ntk_slowdown(rope, pair, width) for pair, each in enumerate(plain)]
        scaled = [
            frequency * (1 - share + share / Decimal(rope.factor)) / Decimal(divisor)
            for frequency, share, divisor in zip(
                plain, _slowed_shares(rope, plain), _divisors(rope, width, length), strict=True
            )
        ]
    result = np.array([_to_float32(frequency) for frequency in scaled], np.float32)
    if rope.turning_pairs is not None:
        result[rope.turning_pairs :] = 0
    return result


def magnitude(rope: Rope, length: int) -> float:
    """The float32 that multiplies both cos and sin, in a sequence of `length`."""
    with localcontext(_DIGITS):
        if rope.long_attention_factor is not None and _is_long(rope, length):
            value = Decimal(rope.long_attention_factor)
        elif rope.attention_factor is not None:
            value = Decimal(rope.attention_factor)
        elif rope.schedule == "yarn" and rope.mscale and rope.mscale_all_dim:
            value = _growth(rope, rope.mscale) / _growth(rope, rope.mscale_all_dim)
        elif rope.schedule == "yarn":
            value = _growth(rope, 1)
        elif rope.schedule == "longrope" and rope.factor > 1:
            value = (1 + Decimal(rope.factor).ln() / _context(rope).ln()).sqrt()
        else:
            value = _ONE
    return _to_float32(value)


def softmax_factor(rope: Rope) -> float:
    """What latent attention multiplies its softmax scale by under YaRN."""
    with localcontext(_DIGITS):
        return float(_growth(rope, rope.mscale_all_dim) ** 2)


def _base(rope: Rope, width: int, length: int) -> Decimal:
    """The NTK schedules raise the base until the slowest pair is `stretch` times slower."""
    if rope.schedule not in ("dynamic", "ntk_alpha"):
        return Decimal(rope.base)
    if width == 2:
        raise QrefError(f"the {rope.schedule} schedule needs more than one pair of channels")
    stretch = Decimal(rope.factor)
    if rope.schedule == "dynamic":
        stretch = stretch * (max(length / _context(rope), _ONE) - 1) + 1
    return Decimal(rope.base) * stretch ** (Decimal(width) / (width - 2))


def _ntk_slowdown(rope: Rope, pair: int, width: int) -> Decimal:
    """It grows from pair to pair, and reaches the factor at the last."""
    return Decimal(rope.factor) ** (Decimal(2 * pair + 2) / width) ** Decimal(rope.mixed_b)


def _slowed_shares(rope: Rope, plain: list[Decimal]) -> list[Decimal]:
    """For each pair: 0 keeps its frequency, 1 divides it by the factor, and between is a blend."""
    if rope.schedule == "llama3":
        low, high = Decimal(rope.low_freq_factor), Decimal(rope.high_freq_factor)
        turns = [_context(rope) * frequency / _TWO_PI for frequency in plain]
        if low == high:
            return [Decimal(count < low) for count in turns]
        return [_ramp(count, high, low) for count in turns]
    if rope.schedule == "yarn":
        first, last = _yarn_range(rope, 2 * len(plain))
        return [_ramp(Decimal(pair), first, last) for pair in range(len(plain))]
    return [Decimal(rope.schedule in ("linear", "proportional"))] * len(plain)


def _yarn_range(rope: Rope, width: int) -> tuple[Decimal, Decimal]:
    """The pairs that make beta_fast and beta_slow turns within the original context."""
    first, last = (
        width * (_context(rope) / (_TWO_PI * Decimal(turns))).ln() / (2 * Decimal(rope.base).ln())
        for turns in (rope.beta_fast, rope.beta_slow)
    )
    if rope.truncate:
        first, last = Decimal(math.floor(first)), Decimal(math.ceil(last))
    # The cap is width - 1 although there are only width / 2 pairs: so it is in YaRN's own code.
    first, last = max(first, Decimal(0)), min(last, Decimal(width - 1))
    return first, last + Decimal("0.001") if first == last else last


def _ramp(value: Decimal, start: Decimal, end: Decimal) -> Decimal:
    return min(max((value - start) / (end - start), Decimal(0)), _ONE)


def _divisors(rope: Rope, width: int, length: int) -> tuple[float, ...]:
    for name in ("divisors", "long_divisors"):
        given = len(getattr(rope, name))
        if given and given != width // 2:
            raise QrefError(f"Rope.{name} has {given} entries, and {width // 2} pairs turn")
    return (rope.long_divisors if _is_long(rope, length) else rope.divisors) or (1,) * (width // 2)


def _growth(rope: Rope, mscale: float) -> Decimal:
    """YaRN's 1 + 0.1 · mscale · ln(factor), or 1 if the context is not extended."""
    return 1 + Decimal(mscale) * max(Decimal(rope.factor), _ONE).ln() / 10


def _is_long(rope: Rope, length: int) -> bool:
    return rope.schedule == "longrope" and length > _context(rope)


def _context(rope: Rope) -> Decimal:
    assert rope.context is not None
    return Decimal(rope.context)


def _to_float32(value: Decimal) -> float:
    """Round once. The float64 on the way is rounded to odd, as in `qref.numerics.casts`."""
    double = float(value)
    if Decimal(double) != value and not np.float64(double).view(np.uint64) & 1:
        double = math.nextafter(double, math.inf if value > Decimal(double) else -math.inf)
    with np.errstate(over="ignore"):
        return float(np.float32(double))
