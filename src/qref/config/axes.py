"""Multi-axis RoPE: which of a token's positions (time, height, width) each pair follows."""

import numpy as np

from qref.config.rope import Rope
from qref.errors import QrefError
from qref.numerics import Array


def pair_axes(rope: Rope, pairs: int) -> Array:
    """int32 [2, pairs]: the axis for each pair's first member, and for its second."""
    sections, pair = rope.sections or (pairs,), np.arange(pairs)
    count = len(sections)
    if rope.layout != "interleaved" and sum(sections) != pairs:
        raise QrefError(
            f"Rope.sections {list(sections)} must add up to the {pairs} pairs that turn"
        )

    if rope.layout == "sectioned":
        axes = np.repeat(np.arange(count), sections)
    elif rope.layout == "interleaved":  # the axes take turns, and axis 0 has what is left
        turns = np.array([min(section, pairs) for section in sections])
        axes = np.where(pair // count < turns[pair % count], pair % count, 0)
    elif rope.layout == "spatial_first":  # sections are height, width, time
        if count != 3 or sections[0] != sections[1]:
            raise QrefError(f"spatial_first needs Rope.sections [n, n, t], not {list(sections)}")
        axes = np.where(pair < 2 * sections[0], 1 + pair % 2, 0)
    else:  # sections cut the channels of the half-split layout, so that a pair can span two axes
        return np.repeat(np.arange(count, dtype=np.int32), 2 * np.array(sections)).reshape(2, pairs)
    return np.stack([axes, axes]).astype(np.int32)
