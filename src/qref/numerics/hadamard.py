"""The Hadamard transform as butterflies, whose order decides the bits."""

from collections.abc import Iterable

import numpy as np

from qref.numerics.dtypes import Array


@np.errstate(over="ignore", invalid="ignore")
def butterflies(values: Array, strides: Iterable[int]) -> Array:
    """[..., n]: for each stride in turn, pairs that far apart become their sum and difference.

    Each is rounded to the dtype of `values`. Strides 1, 2, 4 up to s multiply every run of 2s
    values by Sylvester's Hadamard matrix of ±1.
    """
    *rows, width = values.shape
    for stride in strides:
        pairs = values.reshape(*rows, width // (2 * stride), 2, stride)
        low, high = pairs[..., 0, :], pairs[..., 1, :]
        values = np.stack([low + high, low - high], axis=-2).reshape(*rows, width)
    return values
