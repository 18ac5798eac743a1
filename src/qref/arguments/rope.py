"""The arguments of `rope`, and the constants that the host works out for every implementation."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from qref.arguments.arrays import convention, float_array, index_array, shape_of
from qref.config import Rope, fields
from qref.config.axes import pair_axes
from qref.config.frequencies import frequencies, magnitude
from qref.config.rope import MAX_WIDTH
from qref.errors import QrefError
from qref.numerics import Array
from qref.numerics.dtypes import DType
from qref.numerics.trigonometry import MAX_ANGLE

MAX_POSITION = 2**24  # float32 holds every integer up to here
MAX_FREQUENCY = MAX_ANGLE / MAX_POSITION


@dataclass(frozen=True, eq=False)
class RopeTable:
    """A rotation's constants. Equal calls share one object, so it can key a device-side cache."""

    frequencies: Array  # float32 [pairs]
    axes: Array  # int32 [2, pairs]: the row of positions for each pair's first and second member
    cos_scale: float  # a float32: the magnitude
    sin_scale: float  # the same, negative if the rotation is reversed
    split_pairs: bool  # whether the two rows of `axes` differ


@dataclass(frozen=True)
class RopePlan:
    """A checked call: x is [tokens, heads, head], and channels start to start + width turn."""

    rope: Rope
    dtype: DType
    shape: tuple[int, ...]
    start: int
    width: int
    table: RopeTable  # if positions are [tokens], every axis in it is 0


def plan_rope(x: Any, positions: Any, rope: object, sequence_length: object = None) -> RopePlan:
    """Check the arguments of `qref.rope`, from shapes and dtypes alone."""
    rope = convention(rope, Rope)
    shape, dtype = float_array("x", x)
    if len(shape) != 3:
        raise QrefError(f"x must be [tokens, heads, head], not shape {list(shape)}")
    tokens, _, head = shape
    width = head if rope.width is None else rope.width
    if width > head:
        raise QrefError(f"Rope.width is {width}, and x's heads have only {head} channels")
    if width % 2:
        raise QrefError(f"x's heads have {head} channels, and channels turn in pairs")
    if width > MAX_WIDTH:
        raise QrefError(f"{width} turning channels are past the limit of {MAX_WIDTH}")

    allowed = [(tokens,), (len(rope.sections), tokens)] if rope.sections else [(tokens,)]
    if shape_of("positions", positions) not in allowed:
        listed = " or ".join(str(list(shape)) for shape in allowed)
        raise QrefError(f"positions must have shape {listed}, not {list(positions.shape)}")
    index_array("positions", positions)
    table = _table(rope, width, _length(rope, sequence_length), len(positions.shape) == 2)
    return RopePlan(rope, dtype, shape, head - width if rope.trailing else 0, width, table)


def check_positions(positions: Array) -> None:
    """Refuse host positions past the limit. On a device they give NaN instead."""
    outside = positions[(positions < -MAX_POSITION) | (positions > MAX_POSITION)]
    if outside.size:
        raise QrefError(f"position {outside[0]} is past the limit of ±2^24")


def _length(rope: Rope, given: object) -> int:
    """One length for all that give the same constants, so that they share a cached table.

    It is 0 within the original context, and for schedules that do not depend on the length.
    """
    if given is None and rope.needs_length:
        raise QrefError(f"the {rope.schedule} schedule needs sequence_length")
    length = 0 if given is None else fields.count("sequence_length", given)
    if not rope.needs_length or rope.context is None or length <= rope.context:
        return 0
    return rope.context + 1 if rope.schedule == "longrope" else length


@lru_cache(maxsize=256)
def _table(rope: Rope, width: int, length: int, several_axes: bool) -> RopeTable:
    radians, axes = frequencies(rope, width, length), pair_axes(rope, width // 2)
    if not several_axes:  # one row of positions stands for every axis
        axes = np.zeros_like(axes)
    if (radians > MAX_FREQUENCY).any():
        raise QrefError(
            f"Rope.factor and the divisors give a frequency of {radians.max():g}, "
            f"past the limit of {MAX_FREQUENCY:g} radians a position"
        )
    radians.flags.writeable = axes.flags.writeable = False
    scale, split_pairs = magnitude(rope, length), bool((axes[0] != axes[1]).any())
    return RopeTable(radians, axes, scale, -scale if rope.reverse else scale, split_pairs)
