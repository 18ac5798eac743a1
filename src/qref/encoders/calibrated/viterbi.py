"""The ring of states whose values lie nearest a tile's, as ExLlamaV3's kernel finds it.

Neighbouring states share all but a few bits, and that overlap is a *node*. Of all the paths into a
node only the cheapest matters. Costs are kept in float16, so ties are common and their rule shows.
"""

from functools import cache

import numpy as np

from qref.formats.exl3_trellis import STATE_BITS, codebook_values, new_bits
from qref.numerics import FLOAT16, Array, cast


def nearest_states(targets: Array, rate: float, codebook: str) -> Array:
    """Floats [256], in the order of their positions -> int64 [256].

    A ring must end in the node that it starts from, and trying each would take thousands of passes.
    So one pass starts half-way round, and the node that it takes into position 0 is then fixed.
    """
    targets, bits, half = cast(targets, FLOAT16), new_bits(rate, len(targets)), len(targets) // 2
    free = np.zeros(2 ** (STATE_BITS - bits[half]))
    rolled = np.roll(targets, -half), np.roll(bits, -half), codebook
    costs = _forward(*rolled, free)
    start = _backward(*rolled, costs, _cheapest_node(costs[-1]))[half] >> bits[0]

    fixed = np.full(2 ** (STATE_BITS - bits[0]), np.inf)
    fixed[start] = 0
    return _backward(targets, bits, codebook, _forward(targets, bits, codebook, fixed), start)


@np.errstate(over="ignore")
def _forward(targets: Array, bits: Array, codebook: str, first_costs: Array) -> list[Array]:
    """The least cost of reaching each node, before each position and after the last.

    A state comes from the node in its top bits, and leads to the node in its bottom bits.
    """
    levels, level_of_state = _distinct_values(codebook)
    costs = [first_costs]
    for target, own, following in zip(targets, bits, np.roll(bits, -1), strict=True):
        # In float64 each sum is rounded only once, as by a float16 FMA. Clipping spares a check.
        paths = _squared_errors(levels, target).take(level_of_state[own], mode="clip")
        paths += costs[-1]  # [new bits, source node]
        # Rounding keeps order, so it can wait until only the least is left.
        least = paths.reshape(2**own, 2**following, -1).min(axis=1)
        costs.append(least.T.astype(np.float16).astype(np.float64).reshape(-1))
    return costs


@np.errstate(over="ignore")
def _backward(targets: Array, bits: Array, codebook: str, costs: list[Array], node: int) -> Array:
    """The states of the cheapest path that ends in `node`. A tie goes to the least state."""
    states = np.empty(len(targets), np.int64)
    for position in reversed(range(len(targets))):
        arriving = np.arange(node, 2**STATE_BITS, len(costs[position + 1]))
        sources = arriving >> bits[position]
        errors = _squared_errors(codebook_values(codebook)[arriving], targets[position])
        best = (errors + costs[position][sources]).astype(np.float16).argmin()
        states[position], node = arriving[best], sources[best]
    return states


def _squared_errors(values: Array, target: Array) -> Array:
    """The difference is rounded to float16, and its square is exact."""
    return np.square((values - target).astype(np.float64))


def _cheapest_node(costs: Array) -> int:
    """Ties go as the kernel's reduction over 32 warps of 32 threads happens to settle them."""

    def rank(node: int) -> tuple[str, str, int]:
        warp, thread = node >> 5 & 31, node & 31
        return f"{warp:05b}"[::-1], f"{thread:05b}"[::-1], node >> 10

    return int(min(np.flatnonzero(costs == costs.min()).tolist(), key=rank))


@cache
def _distinct_values(codebook: str) -> tuple[Array, dict[int, Array]]:
    """Many states share a value. For each count of new bits: which, by [new bits, source node]."""
    levels, level_of_state = np.unique(codebook_values(codebook), return_inverse=True)
    return levels, {bits: level_of_state.reshape(-1, 2**bits).T.copy() for bits in range(1, 9)}
