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
    columns = values.T.copy()  # NumPy is slow along a short last axis
    width, *rows = shape = columns.shape
    for stride in strides:
        pairs = columns.reshape(width // (2 * stride), 2, stride, *rows)
        low, high = pairs[:, 0], pairs[:, 1]
        columns = np.stack([low + high, low - high], axis=1).reshape(shape)
    return columns.T.copy()
