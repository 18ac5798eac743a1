"""Quantizing x in groups of 32.

Quantized activations are three arrays, whose rows are padded with zeros to `pitch` groups of 32:
codes [rows, 32 * pitch], scales [rows, pitch] and the sums of each 16 codes [rows, 2 * pitch].
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import missing, rounded

# The few-rows kernel gives each thread of a warp one group. So that they read neighbouring bytes,
# its codes come in runs of this many groups: all the first octets, then all the second ones...
RUN_GROUPS = tl.constexpr(32)


@triton.jit
def quantize_kernel(
    first_group_tile: tl.int64,
    first_row: tl.int64,
    x: tensor,
    x_stride: tl.int64,
    codes: tensor,
    scales: tensor,
    sums: tensor,
    pitch: tl.int64,
    groups: tl.int64,
    GROUPS: tl.constexpr,
    IN_RUNS: tl.constexpr,
) -> None:
    """x [rows, 32 * groups] -> quantized activations."""
    group = (first_group_tile + tl.program_id(0)) * GROUPS + tl.arange(0, GROUPS)[:, None]
    row = first_row + tl.program_id(1)
    k = 32 * group + tl.arange(0, 32)
    values = rounded(tl.load(x + row * x_stride + k, group < groups, other=0.0), tl.float32)

    # As integers, magnitudes keep their order, and infinity and NaN come last.
    largest = tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF, axis=1, keep_dims=True)
    scale = tl.div_rn(largest.to(tl.float32, bitcast=True), 127.0)
    scale = tl.where(largest < 0x7F800000, scale, missing(tl.float32))
    quotients = tl.minimum(tl.maximum(tl.div_rn(values, scale), -127.0), 127.0)
    # A float32 as large as 1.5 * 2^23 has no fraction, so adding it rounds, ties to even.
    whole = tl.where(scale > 0, quotients + 1.5 * 2**23 - 1.5 * 2**23, 0.0)

    if IN_RUNS:
        run, octet = group // RUN_GROUPS, tl.arange(0, 32) // 8
        k = 8 * ((4 * run + octet) * RUN_GROUPS + group % RUN_GROUPS) + tl.arange(0, 32) % 8
    tl.store(codes + row * 32 * pitch + k, whole.to(codes.dtype.element_ty))
    tl.store(scales + row * pitch + group, scale)
    halves = tl.sum(whole.reshape(GROUPS, 2, 16), axis=2)  # exact in any order
    tl.store(sums + 2 * (row * pitch + group) + tl.arange(0, 2), halves)
