"""The casts and the NaN rule of `qref.numerics`, for use inside kernels."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.instructions import quiet_halves


def dot_arithmetic(arch: int) -> str:
    """What `tl.dot` of 16-bit floats computes on `arch`. Turing's tensor cores go unused."""
    return {7: "ieee", 8: "sm80", 9: "sm90"}.get(arch // 10, "sm100")


@triton.jit
def cast(values: tensor, dtype: tl.constexpr) -> tensor:
    """Round once to `dtype`. Values that already have it keep their bits, as NaN payloads."""
    return values if values.dtype == dtype else unify_nans(rounded(values, dtype))


@triton.jit
def rounded(values: tensor, dtype: tl.constexpr) -> tensor:
    """Round once to `dtype`, and leave the bits of a NaN to the hardware."""
    if values.dtype == dtype:
        result = values
    elif values.dtype == tl.bfloat16:
        # A shift is exact on every card, for subnormals too.
        bits = values.to(tl.uint16, bitcast=True).to(tl.uint32) << 16
        result = bits.to(tl.float32, bitcast=True).to(dtype)
    elif dtype == tl.float32 or values.dtype == tl.float32 or values.dtype.primitive_bitwidth < 32:
        result = values.to(tl.float32).to(dtype)
    elif values.dtype == tl.int32:
        result = _folded(values, 8, 2**24).to(tl.float32).to(dtype)
    elif values.dtype == tl.int64:
        result = _odd_float32(_folded(values, 11, 2**53).to(tl.float64)).to(dtype)
    else:
        result = _odd_float32(values).to(dtype)
    return result


@triton.jit
def round_to(x: tensor, dtype: tl.constexpr, wanted: tl.constexpr = True) -> tensor:
    """Round to `dtype`, and carry on in float32."""
    return rounded(x.to(dtype), tl.float32) if wanted else x


# Two roundings to nearest can meet a tie that one would not. So the first one rounds to odd: it
# cuts, and sets the last kept bit if anything was lost.


@triton.jit
def _folded(values: tensor, bits: tl.constexpr, limit: tl.constexpr) -> tensor:
    """Integers beyond ±`limit` with their low `bits` rounded away, to odd."""
    lost = values & (2**bits - 1)
    odd = (values - lost) | ((lost != 0).to(values.dtype) << bits)
    return tl.where((values < limit) & (values > -limit), values, odd)


@triton.jit
def _odd_float32(values: tensor) -> tensor:
    nearest = values.to(tl.float32)
    back = nearest.to(tl.float64)
    cut = nearest.to(tl.uint32, bitcast=True) - (tl.abs(back) > tl.abs(values)).to(tl.uint32)
    return (cut | (back != values).to(tl.uint32)).to(tl.float32, bitcast=True)


@triton.jit
def unify_nans(values: tensor) -> tensor:
    """Replace every NaN by the quiet NaN of its dtype."""
    if values.dtype == tl.float16:
        result = quiet_halves(values)
    elif values.dtype == tl.bfloat16:
        is_nan = (values.to(tl.uint16, bitcast=True) & 0x7FFF) > 0x7F80
        result = tl.where(is_nan, missing(values.dtype), values)
    else:
        result = tl.where(values != values, missing(values.dtype), values)
    return result


@triton.jit
def missing(dtype: tl.constexpr) -> tensor:
    """What stands for no value: the quiet NaN of `dtype`, or its least integer."""
    if dtype == tl.float64:
        bits = tl.full((), 0x7FF8_0000_0000_0000, tl.int64)
    elif dtype == tl.float32:
        bits = tl.full((), 0x7FC0_0000, tl.int32)
    elif dtype == tl.float16:
        bits = tl.full((), 0x7E00, tl.int16)
    elif dtype == tl.bfloat16:
        bits = tl.full((), 0x7FC0, tl.int16)
    else:
        bits = tl.full((), -(2 ** (dtype.primitive_bitwidth - 1)), dtype)
    return bits.to(dtype, bitcast=True)


@triton.jit
def bits_of(x: tensor) -> tensor:
    return x.to(tl.int32, bitcast=True)


@triton.jit
def float_of(bits: tensor) -> tensor:
    return bits.to(tl.float32, bitcast=True)
