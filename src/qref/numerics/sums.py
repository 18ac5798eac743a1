"""The sum along a row."""

import numpy as np

from qref.errors import QrefError
from qref.numerics.casts import cast
from qref.numerics.dtypes import FLOAT32, FLOATS, Array
from qref.numerics.special import unify_nans


def pairwise_sum(values: Array) -> Array:
    """[..., width] -> float32 [...]: add adjacent pairs, then pairs of pairs, and so on.

    The row is padded to a power of two with -0, the one number whose addition changes nothing.
    """
    if values.dtype not in FLOATS or values.ndim == 0:
        raise QrefError(
            "pairwise_sum takes rows of float32, float16 or bfloat16, "
            f"not {values.dtype} of shape {list(values.shape)}"
        )
    *leading, width = values.shape
    level = np.full((*leading, 1 << max(width - 1, 0).bit_length()), -0.0, np.float32)
    level[..., :width] = cast(values, FLOAT32)
    with np.errstate(over="ignore", invalid="ignore"):
        while level.shape[-1] > 1:
            level = level[..., 0::2] + level[..., 1::2]
    return unify_nans(level[..., 0])
