"""The writers of `formats/caches.py`. They run during inference, and so take any value."""

import numpy as np

from qref.encoders.declaration import Fields
from qref.encoders.ggml.packing import pack
from qref.formats import caches
from qref.formats.caches import GROUP, CacheFormat
from qref.numerics import FLOAT16, FLOAT32, Array, bits_of, cast, unify_nans
from qref.numerics.dtypes import DType, float_info
from qref.numerics.hadamard import butterflies


@np.errstate(all="ignore")
def encode_cache(x: Array, format: CacheFormat, scale: Array) -> Fields:
    """Floats [blocks, block_size] -> each of the format's fields. Only FP8 reads `scale`."""
    if format in caches.FP8_CACHES:
        return {"codes": _fp8(cast(x, FLOAT32) / scale, np.dtype(format.fields[0].type))}
    if format == caches.EXL2_FP8_CACHE:
        return {"codes": (bits_of(cast(x, FLOAT16)) >> 8).astype(np.uint8)}
    if format in caches.EXL2_CACHES:
        return _exl2(cast(x, FLOAT16), format.bits)
    return _exl3(cast(x, FLOAT16), format.bits, format.compander)


def _fp8(values: Array, dtype: DType) -> Array:
    """One rounding, to nearest even. What is too large, infinity included, saturates."""
    largest, nan = float(float_info(dtype).max), 0x80 if dtype.name.endswith("fnuz") else 0x7F
    codes = bits_of(values.clip(-largest, largest).astype(dtype))
    return np.where(np.isnan(values), np.uint8(nan), codes).view(dtype)


def _exl2(x: Array, bits: int) -> Fields:
    """Every step is rounded to float16."""
    reach = np.float16(2 ** (bits - 1))
    rotated = butterflies(x, caches.EXL2_STRIDES).reshape(-1, GROUP)
    largest = _largest(rotated)
    codes = _held(np.rint(rotated / largest * reach + reach), bits)  # the product is exact
    return {"codes": pack(codes, bits), "scales": unify_nans(largest / reach)}


def _exl3(x: Array, bits: int, compander: int) -> Fields:
    """In float32. The codes are made with the scale before it is rounded."""
    reach = np.float32(2 ** (bits - 1))
    rotated = butterflies(cast(x, FLOAT32), caches.EXL3_STRIDES) * caches.EXL3_NORM
    scale = _largest(rotated) + np.float32(1e-10)
    scaled = rotated * (1 / scale)
    if compander:
        codes = _companded(scaled, bits, compander)
    else:
        codes = _held(np.floor(scaled * reach + reach), bits)
    words, below = [], bits
    for width in caches.planes(bits):
        below -= width
        words.append(pack(codes >> below, width, word=np.uint32))
    return {"codes": np.hstack(words).view(np.int32), "scales": cast(scale, FLOAT16)}


def _companded(scaled: Array, bits: int, compander: int) -> Array:
    """uint8: the highest code whose lower border each value reaches. NaN gives 0.

    Upstream inverts the cubic with approximate cube roots. Bisection needs only the cubic itself.
    """
    reach, codes = np.float32(2 ** (bits - 1)), np.zeros(scaled.shape, np.uint8)
    borders = caches.expanded(np.arange(2**bits, dtype=FLOAT32) / reach - 1, compander)
    for bit in reversed(range(bits)):
        trial = codes + 2**bit
        codes = np.where(scaled >= borders[trial], trial, codes)
    return codes


def _largest(groups: Array) -> Array:
    """[groups, 1]: the largest magnitude that is not NaN, or NaN if there is none."""
    largest: Array = np.fmax.reduce(np.abs(groups), axis=1, keepdims=True)
    return largest


def _held(codes: Array, bits: int) -> Array:
    """Whole floats -> uint8 from 0 to 2^bits - 1. NaN gives 0."""
    return np.asarray(np.fmin(np.fmax(codes, 0), 2**bits - 1)).astype(np.uint8)
