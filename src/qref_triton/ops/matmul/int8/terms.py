"""What each group of 32 values adds to a chain. Both kernels take it from here."""

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.matmul import FMA_SEGMENT

SEGMENT_GROUPS = tl.constexpr(FMA_SEGMENT // 32)


@triton.jit
def group_term(dots: tl.tuple, scales: tl.tuple, offsets: tl.tuple, sums: tl.tuple) -> tensor:
    """What 32 values add, before the activations' scale.

    There is a dot for each of their one or two scales, and as many offsets or none.
    """
    term = scales[0] * dots[0]
    if len(dots) == 2:
        term = tl.fma(scales[1], dots[1], term)
    if len(offsets) == 1:
        term = tl.fma(offsets[0], sums[0] + sums[1], term)
    if len(offsets) == 2:
        term = tl.fma(offsets[1], sums[1], tl.fma(offsets[0], sums[0], term))
    return term
