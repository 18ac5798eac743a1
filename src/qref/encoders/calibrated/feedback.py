"""Rounding inputs in turn, while those not yet rounded move to make up for the error.

Factor the inverse Hessian as Fᵀ · D · F, with F upper triangular and identity blocks on its
diagonal. If a block of inputs is rounded with error e, the best that the later ones can do is to
move by -Fᵀ · e. Blocks of 1 give GPTQ, and larger ones the block LDL of QuIP# and EXL3.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from qref.errors import QrefError
from qref.numerics import Array

# Targets [block, N] -> their codes, and the values that those decode to.
Rounder = Callable[[Array], tuple[Array, Array]]

_RETRY_DAMPINGS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_BATCH = 128  # inputs whose errors reach the rest in one matrix product


def feedback_matrix(
    hessian: Array,
    damping: float,
    block: int = 1,
    change_basis: Callable[[Array], Array] = lambda damped: damped,
) -> Array:
    """F [K, K], for a Hessian whose diagonal has a mean of 1.

    Damping is added to the diagonal. It stands for activations that calibration did not see, and
    leaves a dead channel tied to no other, so that its weights are simply rounded.
    """
    for tried in (damping, *(more for more in _RETRY_DAMPINGS if more > damping)):
        damped = hessian.copy()  # a failed attempt must leave nothing behind
        damped[np.diag_indices_from(damped)] += tried
        with suppress(np.linalg.LinAlgError):
            feedback = _block_ldl_of_inverse(change_basis(damped), block)
            break
    else:
        raise QrefError(
            f"the Hessian is not XᵀX: it is not positive-definite even with a damping of {tried}"
        )
    if tried != damping:
        warnings.warn(
            f"damping was raised from {damping} to {tried}: the Hessian has dead or dependent "
            "channels, fewer rows than inputs, or rounding errors from a narrow sum",
            RuntimeWarning,
            stacklevel=4,
        )
    return feedback


def _block_ldl_of_inverse(hessian: Array, block: int) -> Array:
    # Cholesky of the reversed matrix gives H = R · Rᵀ with R upper triangular, so H⁻¹ = R⁻ᵀ · R⁻¹.
    upper = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1]
    if (upper.diagonal() ** 2 < 2**-40 * hessian.diagonal()).any():
        raise np.linalg.LinAlgError("a pivot is positive by rounding error alone")
    inverse = np.linalg.inv(upper)
    for start in range(0, len(hessian), block):
        span = slice(start, start + block)
        inverse[span] = upper[span, span] @ inverse[span]
    return np.asarray(inverse)


def round_in_turn(
    weights: Array, feedback: Array, inputs: range, rounder: Rounder, block: int = 1
) -> Array:
    """uint8 [inputs, N], the codes of those rows of `weights` [K, N]. Later rows are moved."""
    codes = []
    for first in inputs[::_BATCH]:
        stop, errors = min(first + _BATCH, inputs.stop), []
        for start in range(first, stop, block):
            now, soon = slice(start, start + block), slice(start + block, stop)
            own_codes, values = rounder(weights[now])
            codes.append(own_codes.astype(np.uint8))
            errors.append(weights[now] - values)
            weights[soon] -= feedback[now, soon].T @ errors[-1]
        weights[stop:] -= feedback[first:stop, stop:].T @ np.vstack(errors)
    return np.vstack(codes)


def on_grid(scales: Array, zeros: Array | int, bits: int) -> Rounder:
    """To the nearest (code - zero) * scale, with a scale for each output."""
    steps = scales.astype(np.float64)

    def rounder(targets: Array) -> tuple[Array, Array]:
        codes = np.clip(np.rint(targets / steps) + zeros, 0, 2**bits - 1)
        return codes, (codes - zeros) * steps

    return rounder
