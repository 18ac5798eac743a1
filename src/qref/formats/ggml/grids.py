"""What the IQ1, IQ2 and IQ3 families share: split indices, sign bytes and odd scales."""

import numpy as np

from qref.formats.bits import unpack, widen
from qref.numerics import Array


def join_index(low_byte: Array, high_bits: Array) -> Array:
    """A grid index of more than 8 bits, from its two parts."""
    index: Array = low_byte + 256 * high_bits.astype(np.uint16)
    return index


def with_parity(seven_signs: Array) -> Array:
    """Complete a sign byte: the eighth sign is the one that makes the count of minuses even."""
    sign_bytes: Array = seven_signs.astype(np.uint8) + 128 * (np.bitwise_count(seven_signs) & 1)
    return sign_bytes


def apply_signs(magnitudes: Array, sign_bytes: Array) -> Array:
    """int8 [blocks, 256] and uint8 [blocks, 32] -> int8 [blocks, 256]. A set bit is a minus."""
    codes: Array = magnitudes * (1 - 2 * unpack(sign_bytes, 1).astype(np.int8))
    return codes


def odd_scales(d: Array, scales: Array, divisor: int) -> Array:
    """d * (2 * scale + 1) / divisor, in float32. Nothing rounds: the divisor is a power of two."""
    exact: Array = widen(d) * widen(2 * scales + 1) / np.float32(divisor)
    return exact
