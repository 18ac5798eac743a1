"""What the IQ1, IQ2 and IQ3 families share."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import spread
from qref_triton.instructions import count_ones


@triton.jit
def with_parity(seven_signs: tensor) -> tensor:
    """Add the eighth sign, which makes the count of minuses even. Higher bits are left dirty."""
    return seven_signs + 128 * count_ones(seven_signs)


@triton.jit
def with_signs(magnitudes: tensor, signs: tensor) -> tensor:
    """Negate the bytes whose bit is set. No magnitude is 0, so adding 1 never carries."""
    minuses = spread(signs)
    return (magnitudes ^ 255 * minuses) + minuses


@triton.jit
def odd_scale(d: tensor, scale: tensor, divisor: tl.constexpr) -> tensor:
    """d * (2 * scale + 1) / divisor. Nothing rounds, so the order is free."""
    return d * ((2 * scale + 1).to(tl.float32) * (1 / divisor))
