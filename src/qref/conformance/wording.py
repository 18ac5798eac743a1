"""Numbers as a diagnosis writes them."""

import numpy as np

from qref.numerics import Array, bits_of


def number(value: Array) -> str:
    """One element, with digits enough to tell it from its neighbours."""
    if value.dtype.kind in "iub" or value.dtype == np.float64:
        return str(value)
    with np.errstate(invalid="ignore"):
        return str(value.astype(np.float32))


def hexadecimal(value: Array) -> str:
    return f"0x{int(bits_of(np.asarray(value))):0{2 * value.dtype.itemsize}x}"
