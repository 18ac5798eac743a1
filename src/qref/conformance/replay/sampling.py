"""Which outputs of a large step are judged. A fault that fills a head or a tile cannot hide."""

from typing import NamedTuple

import numpy as np

from qref.integers import ceil_div
from qref.numerics import Array

_WEIGHTS = 2**21  # a matrix up to this size is replayed whole
_RUN = 31  # shorter than a head, and prime, so that the sample meets every lane of a tile
_EDGE = 64  # the columns at each end, where partial tiles are
_ELEMENTS = 2**21
_FEWEST_TOKENS, _MOST_TOKENS = 12, 96


class Sample(NamedTuple):
    """Ascending indices into an output seen as [tokens, width]."""

    tokens: Array
    columns: Array


def some_columns(count: int, depth: int) -> Array:
    """Of a product with a weight [count, depth]: both ends, and one in every run between."""
    stride = ceil_div(count * depth, _WEIGHTS)
    return _spread(count, min(stride | 1, _RUN), _EDGE)


def some_tokens(tokens: range, width: int) -> Array:
    """A third at each end, and a third spread between."""
    most = min(max(_ELEMENTS // width, _FEWEST_TOKENS), _MOST_TOKENS)
    stride = 1 if len(tokens) <= most else ceil_div(3 * len(tokens), most) | 1
    return tokens.start + _spread(len(tokens), stride, most // 3)


def first_to_meet_each_expert(ids: Array) -> Array:
    """[tokens, top_k] -> the rows in which some expert first appears."""
    return np.asarray(np.unique(ids, return_index=True)[1] // ids.shape[1])


def _spread(count: int, stride: int, edge: int) -> Array:
    index = np.arange(count)
    return np.flatnonzero((index % stride == 0) | (index < edge) | (index >= count - edge))
