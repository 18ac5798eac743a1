"""The int8 arithmetic: activations become bytes, dots are exact integers, and scales come last."""

import numpy as np

from qref.numerics.casts import cast
from qref.numerics.dtypes import FLOAT32, Array
from qref.numerics.fused import fma
from qref.numerics.special import quiet_nan

# How many consecutive activations share a scale.
INT8_BLOCK = 32


def quantize_activations(x: Array) -> tuple[Array, Array]:
    """[M, K] -> int8 codes [M, K] and float32 scales [M, K / 32]."""
    rows, width = x.shape
    blocks = cast(x, FLOAT32).reshape(rows, width // INT8_BLOCK, INT8_BLOCK)
    with np.errstate(divide="ignore", invalid="ignore"):
        largest = np.abs(blocks).max(axis=2, keepdims=True)
        scales = np.where(np.isfinite(largest), largest / np.float32(127), quiet_nan(FLOAT32))
        # A subnormal scale is so coarse that a quotient can pass 127.
        codes = np.where(scales > 0, np.clip(np.rint(blocks / scales), -127, 127), 0)
    return codes.astype(np.int8).reshape(rows, width), scales[:, :, 0]


def int8_chain(x: Array, codes: Array, scales: Array, offsets: Array | None, chain: Array) -> Array:
    """Add x @ (scales * codes + offsets).T to `chain`, float32 [M, N], 32 activations at a time.

    x: [M, K]. codes: int8 [N, K]. scales, offsets: float32 [N, K / 32, groups], where the weights
    under 32 activations are one group, or two groups of 16.
    """
    _, blocks, groups = scales.shape
    x_codes, x_scales = quantize_activations(x)
    x_groups = x_codes.reshape(len(x), blocks, groups, INT8_BLOCK // groups).astype(np.int32)
    w_groups = codes.reshape(len(codes), blocks, groups, INT8_BLOCK // groups).astype(np.int32)
    for block in range(blocks):
        # These integers stay below 2^19, so float32 holds them exactly.
        dots = np.einsum("mgk,ngk->gmn", x_groups[:, block], w_groups[:, block]).astype(np.float32)
        term = scales[:, block, 0] * dots[0]
        for group in range(1, groups):
            term = fma(scales[:, block, group], dots[group], term)
        if offsets is not None:
            sums = x_groups[:, block].sum(axis=2).astype(np.float32)
            for group in range(groups):
                term = fma(offsets[:, block, group], sums[:, group, None], term)
        chain = fma(x_scales[:, block, None], term, chain)
    return chain
