"""Ordinary floats and integers. All but one are types that Triton can load."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import missing


@triton.jit
def as_stored(stored: tensor) -> tensor:
    return stored


decode_f64 = decode_f32 = decode_f16 = decode_bf16 = as_stored
decode_i8 = decode_i16 = decode_i32 = decode_i64 = as_stored


@triton.jit
def decode_f8_e4m3(stored: tensor) -> tensor:
    """uint8 -> float32, by integer operations: Turing has no such cast."""
    bits = stored.to(tl.uint16)
    # As the top of a float16 the fields mean the same, but for a bias that is 8 larger.
    small = ((bits & 0x80) << 8 | (bits & 0x7F) << 7).to(tl.float16, bitcast=True)
    return tl.where(bits & 0x7F == 0x7F, missing(tl.float32), small.to(tl.float32) * 256)
