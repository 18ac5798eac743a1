"""Taking any library's array to NumPy through DLPack, also in the types that NumPy refuses."""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

from qref.numerics import Array

_UNSIGNED = 1  # DLDataTypeCode's kDLUInt
_BEYOND_NUMPY = {
    4: ml_dtypes.bfloat16,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
}

# Where a capsule's struct has the type code: after data, device and ndim, and in the versioned
# struct after the version, the context, the deleter and the flags too.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsUnsigned:
    """Exports `array` with a type that NumPy lacks relabelled as the integers of its width."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.dtype: Any = None

    def __dlpack__(self, **request: Any) -> object:
        try:
            capsule = self._array.__dlpack__(**request)
        except TypeError:  # a library from before DLPack 1.0, which can only be read in place
            capsule = self._array.__dlpack__()
        name = _name_of(capsule)
        code = ctypes.c_uint8.from_address(_address_of(capsule, name) + _CODE_OFFSETS[name])
        if code.value in _BEYOND_NUMPY:
            self.dtype, code.value = _BEYOND_NUMPY[code.value], _UNSIGNED
        return capsule


def from_dlpack(array: Any) -> Array:
    """`array` on the host. It shares its memory if it is there already."""
    exporter: Any = _AsUnsigned(array)
    taken = np.from_dlpack(exporter, device="cpu")
    return taken.view(exporter.dtype or taken.dtype)
