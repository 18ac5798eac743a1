"""The dot product, in each named arithmetic."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from qref.errors import QrefError
from qref.numerics.dtypes import FLOAT32, FLOATS, Array
from qref.numerics.fused import fma_chain
from qref.numerics.int8 import INT8_BLOCK, int8_chain, quantize_activations
from qref.numerics.special import unify_nans
from qref.numerics.tensor_cores import TENSOR_CORES, TensorCore

Arithmetic: TypeAlias = str | TensorCore

# Working on this many results at a time keeps a chain's scratch in the cache.
_TILE = 2**15


def find_arithmetic(arithmetic: object) -> Arithmetic:
    """What an `arithmetic=` argument stands for: "ieee", "int8" or a `TensorCore`."""
    if isinstance(arithmetic, TensorCore):
        return arithmetic
    names = ("ieee", "int8", *TENSOR_CORES)
    if not isinstance(arithmetic, str) or arithmetic not in names:
        raise QrefError(f"unknown arithmetic {arithmetic!r}: the choices are {', '.join(names)}")
    return TENSOR_CORES.get(arithmetic, arithmetic)


def dot(
    a: Array, b: Array, *, arithmetic: Arithmetic = "ieee", start: Array | None = None
) -> Array:
    """a @ b.T as one chain along K: [M, K], [N, K] -> float32 [M, N].

    The chain begins at `start`, float32 [M, N], or else at +0. A zero result is +0. In "int8",
    both operands are quantized as activations are.
    """
    arithmetic = find_arithmetic(arithmetic)
    _check_operands(a, b, arithmetic)
    out = np.zeros((len(a), len(b)), np.float32)
    if start is not None:
        if not isinstance(start, np.ndarray) or (start.dtype, start.shape) != (FLOAT32, out.shape):
            raise QrefError(f"start must be a float32 array of shape {list(out.shape)}")
        out[...] = start
    with np.errstate(over="ignore", invalid="ignore"):
        for rows, columns in _tiles(len(a), len(b)):
            out[rows, columns] = _chain(a[rows], b[columns], out[rows, columns], arithmetic)
        return unify_nans(out + np.float32(0))  # -0 + 0 is +0


def _chain(a: Array, b: Array, start: Array, arithmetic: Arithmetic) -> Array:
    if isinstance(arithmetic, TensorCore):
        return arithmetic.chain(a, b, start)
    if arithmetic == "ieee":
        return fma_chain(a, b, start)
    padding = ((0, 0), (0, -a.shape[1] % INT8_BLOCK))
    codes, scales = quantize_activations(np.pad(b, padding))
    return int8_chain(np.pad(a, padding), codes, scales[:, :, None], None, start)


def _tiles(height: int, width: int) -> Iterator[tuple[slice, slice]]:
    """(rows, columns) that cover a result: wide, as NumPy likes, yet tall enough to reuse b."""
    if height and width:
        column_step = min(width, _TILE // min(height, 8))
        row_step = _TILE // column_step
        for row in range(0, height, row_step):
            for column in range(0, width, column_step):
                yield slice(row, row + row_step), slice(column, column + column_step)


def _check_operands(a: Array, b: Array, arithmetic: Arithmetic) -> None:
    choices = arithmetic.operand_dtypes if isinstance(arithmetic, TensorCore) else FLOATS
    for name, operand in (("a", a), ("b", b)):
        if not isinstance(operand, np.ndarray) or operand.ndim != 2:
            raise QrefError(f"{name} must be a NumPy array with two axes")
        if operand.dtype not in choices:
            listed = ", ".join(map(str, choices))
            raise QrefError(f"{name} is {operand.dtype}, and {arithmetic} takes {listed}")
    if a.shape[1] != b.shape[1]:
        raise QrefError(f"a has rows of {a.shape[1]} values, and b has rows of {b.shape[1]}")
    # Instructions mix the two 8-bit types, but never the two 16-bit ones.
    if isinstance(arithmetic, TensorCore) and a.dtype != b.dtype and a.itemsize + b.itemsize > 2:
        raise QrefError(f"{arithmetic} cannot multiply {a.dtype} by {b.dtype}")
