"""EXL3, after QTIP (Tseng, Sun, Hou and De Sa, 2024): rotate, then round tiles with feedback.

Scales, random signs and the rotations make any weight look like normal noise of one size, which
is what the trellis codes best. The Hessian goes into the same basis, where it guides the feedback.
"""

from functools import partial

import numpy as np

from qref.encoders.calibrated.feedback import feedback_matrix, round_in_turn
from qref.encoders.calibrated.scales import stored_scales
from qref.encoders.calibrated.viterbi import nearest_states
from qref.errors import QrefError
from qref.formats.exl3 import BLOCK, Exl3, padded, rotated
from qref.formats.exl3_trellis import TILE, codebook_values, from_tiles, new_bits, to_tiles
from qref.numerics import Array

# The sizes to try for the rotated weight, as a share of the codebook's. Higher rates want less.
_SHARES = (0.7, 0.8, 0.9, 1.0, 1.1)
_SAMPLE_TILES = 6


def encode_exl3(
    weights: Array, format: Exl3, hessian: Array, damping: float = 0.025
) -> dict[str, Array]:
    """[K, N], [K, K] -> the numbers for `pack`."""
    if format.signs:
        raise QrefError(f"{format} has no scales to fit a weight with: leave out signs")
    weights = np.pad(weights, [(0, padded(size) - size) for size in weights.shape])
    hessian = np.pad(hessian, (0, len(weights) - len(hessian)))  # padding is dead channels
    input_signs, output_signs = map(_random_signs, weights.shape, (0, 1))

    sizes, has_weights = _channel_sizes(weights), weights.any(axis=0)
    output_scales = stored_scales(sizes / sizes.mean()) * output_signs
    weights = rotated(weights / output_scales)

    sizes = _channel_sizes(weights.T)
    size = _best_size(_rotated_inputs(weights / (sizes * input_signs)[:, None]), format)
    input_scales = stored_scales(sizes / size) * input_signs
    weights = _rotated_inputs(weights / input_scales[:, None])

    def change_basis(damped: Array) -> Array:
        """The activations that meet the rotated weight are (x * input_scales) @ H."""
        return _rotated_inputs(rotated(damped * input_scales * input_scales[:, None]))

    feedback = feedback_matrix(hessian, damping, TILE, change_basis)
    rounder = partial(_round_tiles, format=format)
    numbers = {
        "codes": round_in_turn(weights, feedback, range(len(weights)), rounder, TILE).T,
        "input_scales": input_scales,
        "output_scales": output_scales * has_weights,  # so an output of zeros stays exact
    }
    return numbers if format.codebook == "3inst" else numbers | {"marker": format.marker}


def _rotated_inputs(matrix: Array) -> Array:
    return np.ascontiguousarray(rotated(matrix.T).T)


def _random_signs(count: int, seed: int) -> Array:
    return np.random.default_rng(seed).choice(np.array([-1, 1], np.float16), count)


def _channel_sizes(weights: Array) -> Array:
    """What to divide each column by, so that every block of 128 has a mean square of 1."""
    sizes = np.sqrt(np.square(weights).mean(axis=0))
    if not sizes.any():
        return np.ones(len(sizes))
    # Columns of zeros, as in padding, leave the others of their block more room.
    share_in_use = (sizes > 0).reshape(-1, BLOCK).mean(axis=1).repeat(BLOCK)
    return np.asarray(np.where(sizes, sizes * np.sqrt(share_in_use), sizes[sizes > 0].mean()))


def _best_size(weights: Array, format: Exl3) -> float:
    """For rotated weights with a mean square of 1, the factor under which a sample rounds best."""
    tiles = to_tiles(weights.T).reshape(-1, TILE * TILE)
    sample = from_tiles(tiles[None, np.linspace(0, len(tiles) - 1, _SAMPLE_TILES, dtype=int)]).T

    def error(size: float) -> float:
        _, values = _round_tiles(sample * size, format)
        return float(np.square(values / size - sample).sum())

    codebook_size = float(codebook_values(format.codebook).astype(np.float64).std())
    return min((share * codebook_size for share in _SHARES), key=error)


def _round_tiles(targets: Array, format: Exl3) -> tuple[Array, Array]:
    """[16, N] -> codes and values. A tile's 256 weights are rounded together."""
    (tiles,) = to_tiles(targets.T)
    states = np.array([[nearest_states(tile, format.bits, format.codebook) for tile in tiles]])
    codes, values = states % 2 ** new_bits(format.bits), codebook_values(format.codebook)[states]
    return from_tiles(codes).T, from_tiles(values).T
