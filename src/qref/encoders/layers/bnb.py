"""NF4, FP4 and int8, as bitsandbytes' PyTorch backend encodes them."""

import numpy as np

from qref.encoders.layers.arithmetic import in_groups
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.errors import QrefError
from qref.formats.bnb import NESTED_BLOCK, Bnb, BnbInt8
from qref.formats.codebooks import float_codebook
from qref.numerics import FLOAT16, FLOAT32, Array, cast, pairwise_sum

_LEAST_ABSMAX = np.float32(1e-38)


@declared_rules.register
def _(format: Bnb) -> Rules:
    return {"bitsandbytes": four_bit}


@declared_rules.register
def _(format: BnbInt8) -> Rules:
    return {"bitsandbytes": int8}


def four_bit(format: Bnb, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    codes, absmax = _encode_blocks(values.reshape(-1), format.group_size, format.table)
    scales = encode_nested(absmax, _mean(absmax)) if format.nested else {"scales": absmax}
    return {"codes": codes.reshape(values.shape), **scales}


def _mean(values: Array) -> Array:
    return np.asarray(pairwise_sum(values) / np.float32(len(values)))


def encode_nested(absmax: Array, offset: Array) -> Numbers:
    """Double quantization's numbers, from float32 [blocks] and their mean."""
    table = float_codebook("bnb_dynamic")[:, 0]
    codes, scales = _encode_blocks(absmax - offset, NESTED_BLOCK, table)
    nested = {"nested_scales": scales, "nested_table": table, "nested_offset": offset}
    return {"scale_codes": codes, **nested}


def _encode_blocks(values: Array, size: int, table: Array) -> tuple[Array, Array]:
    """float32 [count] -> uint8 [count], the nearest entries, and float32 [blocks], the absmax."""
    blocks = in_groups(values, size)
    absmax = np.abs(blocks).max(axis=1)
    divisors = np.maximum(absmax, _LEAST_ABSMAX)
    scaled = blocks * (1 / divisors[:, None])
    if len(values) % size:  # upstream takes a short last block apart, and there it divides
        scaled[-1], absmax[-1] = blocks[-1] / divisors[-1], divisors[-1]
    rising = np.argsort(table, kind="stable").astype(np.uint8)
    midpoints = (table[rising[:-1]] + table[rising[1:]]) / 2
    return rising[np.searchsorted(midpoints, scaled.reshape(-1)[: len(values)])], absmax


def int8(format: BnbInt8, x: Array) -> Numbers:
    values = cast(cast(x, FLOAT16), FLOAT32)  # as Linear8bitLt does
    if not np.isfinite(values).all():
        largest = np.abs(cast(x, FLOAT32)).max()
        raise QrefError(f"{format} rounds weights to float16, which {largest!s} overflows")
    absmax = np.abs(values).max(axis=1, keepdims=True)
    codes = np.rint(values * np.where(absmax == 0, 0, 1 / absmax * 127))
    return {"codes": codes.astype(np.int8), "scales": absmax[:, 0]}
