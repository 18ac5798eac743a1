"""Improving a group's codes one at a time."""

import numpy as np

from qref.encoders.ggml.arithmetic import ZERO, nearest, nearest_code
from qref.encoders.ggml.fitting import Fit, Sums
from qref.numerics import Array

_SWEEPS = 5


def descend(x: Array, weights: Array, codes: Array, sums: Sums, low: int | None, high: int) -> Fit:
    """Go five times through each group. Offer each value the code that suits the scale of the
    others, and take it if that gains. Without a `low`, codes are kept `as_byte`.

    That is a loop over values, and few of its offers are taken. So each round here makes all of a
    group's offers at once, and jumps ahead to the first that gains. A group with none is done.
    """
    size, shape = len(x), x.shape
    x, weights, codes = (each.reshape(size, -1) for each in (x, weights, codes))
    cross, square = (each.ravel() for each in sums)
    moving = np.arange(len(cross))  # the groups that are not done
    visits = np.zeros(len(cross), np.intp)  # how many values each group has gone through
    state = of_moving = [x, weights, codes, cross, square]
    while len(moving):
        places, groups, new, after = _gains(low, high, *of_moving)
        groups = moving[groups]
        # Each group takes the gain that it would come to first, counting the values visited.
        turns = visits[groups] + (places - visits[groups]) % size
        visits[groups] = _SWEEPS * size
        np.minimum.at(visits, groups, turns)
        (taken,) = np.nonzero((turns == visits[groups]) & (turns < _SWEEPS * size))
        taken = taken[groups[taken].argsort(kind="stable")]  # in order, they are gathered faster
        moving = groups[taken]
        codes[places[taken], moving] = as_byte(new[taken]) if low is None else new[taken]
        cross[moving], square[moving] = after.cross[taken], after.square[taken]
        visits[moving] += 1
        of_moving = [each.take(moving, axis=-1) for each in state]
    return Fit(np.where(square > 0, cross / square, ZERO).reshape(shape[1:]), codes.reshape(shape))


def _gains(
    low: int | None, high: int, x: Array, weights: Array, codes: Array, cross: Array, square: Array
) -> tuple[Array, Array, Array, Sums]:
    """Each change of one code that gains: its place, its group, the code and the group's sums."""
    weighted = weights * x
    others = Sums(cross - weighted * codes, square - weights * codes * codes)
    offers = nearest_code(x * others.square / others.cross, -(2**22) if low is None else low, high)

    changes = np.flatnonzero((offers != codes) & (others.cross > 0))
    places, groups = np.divmod(changes, len(cross))
    new, others = offers.take(changes), Sums(*(each.take(changes) for each in others))
    after = Sums(
        others.cross + weighted.take(changes) * new,
        others.square + weights.take(changes) * new * new,
    )
    gains = after.cross**2 * square[groups] > cross[groups] ** 2 * after.square
    (kept,) = np.nonzero(gains & ((others if low is None else after).square > 0))
    return places[kept], groups[kept], new[kept], Sums(after.cross[kept], after.square[kept])


def as_byte(codes: Array) -> Array:
    """A negative code wraps around."""
    return (nearest(codes) & 255).astype(np.float32)
