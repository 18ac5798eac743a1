"""What the round-to-nearest encoders take from a group of values."""

import numpy as np

from qref.numerics import Array


def extremes(groups: Array, axis: int = -1) -> tuple[Array, Array]:
    """The least and the largest of each group, with `axis` kept. Of two zeros, the first wins."""
    least, largest = (find(groups, axis, keepdims=True) for find in (np.argmin, np.argmax))
    return np.take_along_axis(groups, least, axis), np.take_along_axis(groups, largest, axis)


def in_groups(values: Array, size: int) -> Array:
    """[..., count] -> [..., groups, size]. Zeros fill the last group."""
    padding = np.zeros((*values.shape[:-1], -values.shape[-1] % size), values.dtype)
    return np.concatenate([values, padding], axis=-1).reshape(*values.shape[:-1], -1, size)
