"""What calibration keeps of a layer's activations X: the matrix H = XᵀX.

A change e in a row of the weight adds e · H · e to the squared error of the outputs.
"""

import numpy as np

from qref.errors import QrefError
from qref.numerics import FLOATS, Array

MAX_INPUTS = 2**16
_SLICE_ROWS = 2048


class Hessian:
    """The sum over calibration rows x of xᵀx: `matrix`, float64 [inputs, inputs], and `rows`."""

    def __init__(self, inputs: int) -> None:
        if not isinstance(inputs, int | np.integer) or not 0 < inputs <= MAX_INPUTS:
            raise QrefError(f"a Hessian has from 1 to {MAX_INPUTS} inputs, not {inputs!r}")
        self.matrix: Array = np.zeros((inputs, inputs))
        self.rows = 0

    def add(self, x: Array) -> None:
        """Take in activations [..., inputs]. A batch that is refused leaves no trace."""
        inputs = len(self.matrix)
        if not isinstance(x, np.ndarray) or x.dtype not in FLOATS:
            given = x.dtype if isinstance(x, np.ndarray) else type(x).__name__
            raise QrefError(f"x must be a float32, float16 or bfloat16 NumPy array, not {given}")
        if x.shape[-1:] != (inputs,):
            raise QrefError(f"x has shape {list(x.shape)}, and this Hessian has {inputs} inputs")
        rows = np.asarray(x).reshape(-1, inputs)
        if not (finite := np.isfinite(rows)).all():
            row, channel = divmod(int(finite.argmin()), inputs)
            raise QrefError(
                f"calibration row {self.rows + row} (row {row} of this batch) is "
                f"{rows[row, channel]} in channel {channel}: look for float16 overflow in an "
                "earlier layer, and run that one in float32 or bfloat16"
            )
        for start in range(0, len(rows), _SLICE_ROWS):
            batch = rows[start : start + _SLICE_ROWS].astype(np.float64)
            self.matrix += batch.T @ batch
        self.rows += len(rows)


def normalized(hessian: Hessian | Array, inputs: int) -> Array:
    """A checked float64 copy whose diagonal has a mean of 1. The scale of H changes no choice."""
    if isinstance(hessian, Hessian):
        if not hessian.rows:
            raise QrefError("the Hessian has seen no activations: call its add first")
        hessian = hessian.matrix
    if not isinstance(hessian, np.ndarray) or hessian.dtype not in (*FLOATS, np.float64):
        raise QrefError("hessian must be a qref.Hessian or a NumPy array of floats")
    if hessian.shape != (inputs, inputs):
        raise QrefError(f"the Hessian is {list(hessian.shape)}, and x has {inputs} inputs")
    matrix = np.array(hessian, np.float64)
    _check_entries(matrix)
    if not matrix.any():  # every channel is dead, so nothing speaks for one input over another
        return np.eye(inputs)
    matrix /= np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > 2**-7 or not matrix.trace():
        raise QrefError("the Hessian is not XᵀX: it is not symmetric, or its diagonal is empty")
    return np.asarray(matrix / matrix.diagonal().mean())


def _check_entries(matrix: Array) -> None:
    if not (finite := np.isfinite(matrix)).all():
        # One bad activation spoils a whole row and column, and the diagonal shows which.
        channel = (finite.all(axis=1) if finite.diagonal().all() else finite.diagonal()).argmin()
        raise QrefError(
            f"the Hessian is not finite in channel {channel}, which no damping can mend: look for "
            "float16 overflow in an earlier layer or in the sum itself"
        )
    if matrix[channel := matrix.diagonal().argmin(), channel] < 0:
        raise QrefError(f"the Hessian is not XᵀX: its diagonal is negative in channel {channel}")


def by_importance(hessian: Array) -> Array:
    """Act-order: the inputs with the largest activations go first, when most are left to help."""
    return np.argsort(-hessian.diagonal(), kind="stable")
