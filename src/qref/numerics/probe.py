"""A small product that shows whether a device adds up as a model says it does."""

import hashlib
from collections.abc import Callable

import numpy as np

from qref.errors import QrefError
from qref.numerics.dots import Arithmetic, dot, find_arithmetic
from qref.numerics.dtypes import FLOAT32, Array, as_dtype
from qref.numerics.tensor_cores import TensorCore

_SHAPE = (2, 16, 64)


def probe_operands(dtype: object) -> tuple[Array, Array]:
    """Fixed a [16, 64] and b [16, 64] of a 16-bit or 8-bit float type.

    Full significands, both signs and magnitudes from 2^-6 to 4 make every step drop bits, so
    that another step length, width or rounding changes many of the 256 results.
    """
    stream = hashlib.shake_128(b"qref probe").digest(2 * int(np.prod(_SHAPE)))
    words = np.frombuffer(stream, "<u2").astype(np.int32).reshape(_SHAPE)
    significands = (1024 + (words & 1023)) * (1 - 2 * (words >> 15))
    a, b = np.ldexp(significands.astype(np.float32), (words >> 10 & 7) - 16).astype(as_dtype(dtype))
    return a, b


def behaves_like(product: Callable[[Array, Array], Array], arithmetic: Arithmetic) -> bool:
    """Whether `product(a, b)`, a device's float32 a @ b.T, gives a tensor-core model's bytes.

    It is called with host arrays, once for each operand type of the model.
    """
    model = find_arithmetic(arithmetic)
    if not isinstance(model, TensorCore):
        raise QrefError(f"only tensor-core arithmetics are probed, not {model}")
    for dtype in model.operand_dtypes:
        a, b = probe_operands(dtype)
        expected, actual = dot(a, b, arithmetic=model), np.asarray(product(a, b))
        if actual.dtype != FLOAT32 or not np.array_equal(actual, expected):  # none is 0 or NaN
            return False
    return True
