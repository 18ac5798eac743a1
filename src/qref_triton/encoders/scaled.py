"""FP8, MX and NVFP4, by each producer's rule.

To divide by a power of two, these multiply by its reciprocal, which rounds alike.
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.encoders.blocks import (
    Blocks,
    any_of,
    is_finite,
    largest,
    log2_near,
    nearest_integer,
    store_codes,
)
from qref_triton.encoders.minifloats import described, nearest
from qref_triton.formats.minifloats import minifloat, power_of_two
from qref_triton.functions import at_least, clamp
from qref_triton.numerics import bits_of, float_of, missing, round_to, unify_nans

_NVFP4_TOP = tl.constexpr(6.0 * 448.0)  # the largest element times the largest scale
_E2M1_MIDPOINTS = tl.constexpr((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0))


@triton.jit
def transformers_fp8(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """It finds a multiplier, and stores the reciprocal."""
    factor = tl.where(
        blocks.peak == 0, 1.0, tl.div_rn(1.0, blocks.peak) * described(encoder.element).top
    )
    scale = tl.div_rn(1.0, factor)
    if blocks.scales.dtype.element_ty == tl.uint8:
        exponent = tl.maximum(_ceil_log2(scale), -126)
        factor, stored = _reciprocal(exponent), _e8m0(exponent, is_finite(blocks.peak))
    else:
        stored = _checked(scale, is_finite(factor))
    tl.store(blocks.scales, stored, blocks.leads)
    store_codes(blocks.codes, nearest(x * factor, encoder.element), 8)


@triton.jit
def compressed_tensors_fp8(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """Every step is rounded to the type of the scales."""
    dtype: tl.constexpr = blocks.scales.dtype.element_ty
    scale = round_to(tl.div_rn(round_to(blocks.peak, dtype), described(encoder.element).top), dtype)
    scale = tl.where(scale == 0, 2.0**-dtype.fp_mantissa_width, scale)
    scaled = round_to(tl.div_rn(round_to(x, dtype), scale), dtype) + 0.0  # which makes -0 into +0
    tl.store(blocks.scales, unify_nans(_checked(scale, True).to(dtype)), blocks.leads)
    store_codes(blocks.codes, nearest(scaled, encoder.element), 8)


@triton.jit
def ocp_mxint8(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    exponent = _exponent_of(bits_of(blocks.peak))
    tl.store(blocks.scales, _e8m0(exponent, is_finite(blocks.peak)))
    codes = nearest_integer(clamp(x * _reciprocal(exponent) * 64, -128.0, 127.0))
    store_codes(blocks.codes, codes, 8)


@triton.jit
def ocp_mx(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    exponent = _block_exponent(_exponent_of(bits_of(blocks.peak)), encoder.element)
    _store_mx(x * _reciprocal(exponent), exponent, is_finite(blocks.peak), blocks, encoder.element)


@triton.jit
def torchao_mx(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """It never divides by the subnormal 2^-127, though it stores that scale."""
    element: tl.constexpr = encoder.element
    if encoder.rule == "torchao-rceil":
        exponent = _ceil_log2(tl.div_rn(blocks.peak, described(element).top))
        applied = tl.where(exponent == -127, 0, exponent)
    else:
        bits = bits_of(blocks.peak)
        if encoder.rule == "torchao-ceil":
            bits += 2**23 - 1
        elif encoder.rule == "torchao-even":
            bits += 2 ** (22 - described(element).fraction_bits)
        exponent = _block_exponent(_exponent_of(bits), element)
        applied = tl.maximum(exponent, -126)
    _store_mx(x * _reciprocal(applied), exponent, is_finite(blocks.peak), blocks, element)


@triton.jit
def compressed_tensors_mx(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """torchao's "even" on the bits of the model's type, with FP8's peak rounded as FP4's is."""
    dtype: tl.constexpr = blocks.given.dtype
    kept: tl.constexpr = 3 if encoder.element == "e2m3" else 1
    leading = _exponent_of(bits_of(blocks.peak) + 2 ** (22 - kept))
    fits = is_finite(blocks.peak) & (leading <= dtype.exponent_bias)
    is_subnormal = blocks.peak * 2.0 ** (dtype.exponent_bias - 1) < 1 - 2.0 ** -(kept + 1)
    leading = tl.where(is_subnormal, -127, tl.maximum(leading, 1 - dtype.exponent_bias))
    exponent = _block_exponent(leading, encoder.element)
    exponent = tl.where(round_to(power_of_two(exponent + 127), dtype) == 0, 0, exponent)
    scaled = round_to(x * _reciprocal(exponent), dtype)
    if encoder.element != "e2m3":
        scaled += 0.0  # FP6 alone keeps an exact -0
    _store_mx(scaled, exponent, fits, blocks, encoder.element)


@triton.jit
def modelopt_mxfp4(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """Ties go toward zero, and an exact zero gets the sign bit."""
    exponent = _ceil_log2(tl.div_rn(blocks.peak, 6.0))
    scaled = x * _reciprocal(exponent)
    codes = tl.where(scaled <= 0, 8, 0)
    for i in tl.static_range(7):
        codes += (tl.abs(scaled) > _E2M1_MIDPOINTS[i]).to(tl.int32)
    tl.store(blocks.scales, _e8m0(exponent, is_finite(blocks.peak)))
    store_codes(blocks.codes, codes, 4)


@triton.jit
def modelopt_nvfp4(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    whole = tl.div_rn(blocks.peak, _NVFP4_TOP)
    wanted = tl.div_rn(largest(x), whole * 6.0)
    scale = nearest(at_least(tl.where(wanted == 0, 1.0, wanted), 2.0**-9), "e4m3")
    _store_nvfp4(
        tl.div_rn(x, minifloat(scale, "e4m3") * whole) + 0.0, scale, whole, blocks, encoder
    )


@triton.jit
def torchao_nvfp4(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """It multiplies by reciprocals where ModelOpt divides, and keeps its scales normal."""
    whole = tl.div_rn(blocks.peak, _NVFP4_TOP)
    scale = nearest(at_least(tl.div_rn(tl.div_rn(largest(x), 6.0), whole), 2.0**-6), "e4m3")
    factor = tl.div_rn(tl.div_rn(1.0, whole), minifloat(scale, "e4m3"))
    _store_nvfp4(x * factor, scale, whole, blocks, encoder)


@triton.jit
def compressed_tensors_nvfp4(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """Its scale for the matrix is a divisor, worked out in the model's type."""
    dtype: tl.constexpr = blocks.given.dtype
    peak = at_least(blocks.peak, 2.0 ** (1 - dtype.exponent_bias))
    whole = round_to(round_to(tl.div_rn(1.0, peak), dtype) * _NVFP4_TOP, dtype)
    whole = tl.where(is_finite(whole) | (whole != whole), whole, 1.0)
    scale = nearest(whole * round_to(tl.div_rn(largest(x), 6.0), dtype), "e4m3")
    scale = tl.where(scale == 0, 0x20, scale)  # 1 / 8
    scaled = tl.div_rn(x, tl.div_rn(minifloat(scale, "e4m3"), whole)) + 0.0
    _store_nvfp4(scaled, scale, whole, blocks, encoder)


@triton.jit
def _exponent_of(bits: tensor) -> tensor:
    """floor(log2) of a normal magnitude. Anything smaller gives -127."""
    return (bits >> 23) - 127


@triton.jit
def _block_exponent(leading: tensor, element: tl.constexpr) -> tensor:
    """That of the scale which brings 2^`leading` into the element's top binade."""
    return tl.maximum(leading - described(element).top_exponent, -127)


@triton.jit
def _ceil_log2(x: tensor) -> tensor:
    """As float32 gives it, and at least -127."""
    least = float_of(tl.full((), 0x00400000, tl.int32))
    exponent, logarithm = log2_near(tl.maximum(x, least), 1)
    return exponent + (logarithm > exponent).to(tl.int32)


@triton.jit
def _reciprocal(exponent: tensor) -> tensor:
    return power_of_two(127 - exponent)


@triton.jit
def _checked(scale: tensor, fits: tensor) -> tensor:
    return tl.where(is_finite(scale) & fits, scale, missing(tl.float32))


@triton.jit
def _e8m0(exponent: tensor, fits: tensor) -> tensor:
    return tl.where(fits, exponent + 127, 255).to(tl.uint8)


@triton.jit
def _store_mx(
    scaled: tensor, exponent: tensor, fits: tensor, blocks: Blocks, element: tl.constexpr
) -> None:
    tl.store(blocks.scales, _e8m0(exponent, fits))
    store_codes(blocks.codes, nearest(scaled, element), described(element).bits)


@triton.jit
def _store_nvfp4(
    scaled: tensor, scale: tensor, whole: tensor, blocks: Blocks, encoder: tl.constexpr
) -> None:
    tl.store(blocks.shared, _checked(whole, True), blocks.leads)
    tl.store(blocks.scales, tl.where(any_of(scaled != scaled), 0x7F, scale).to(tl.uint8))
    store_codes(blocks.codes, nearest(scaled, encoder.element), 4)
