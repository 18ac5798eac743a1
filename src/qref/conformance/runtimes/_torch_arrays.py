"""NumPy arrays as torch tensors and back, bit for bit, in any dtype that both have."""

from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from qref.conformance.inputs.sparse import is_sparse
from qref.errors import UnsupportedError
from qref.numerics import Array, as_dtype

_ALIGNMENT = 256  # no load or copy on a GPU asks for more


def torch_dtype(dtype: object) -> torch.dtype:
    name = as_dtype(dtype).name
    if not isinstance(found := getattr(torch, name, None), torch.dtype):
        raise UnsupportedError(f"torch has no {name}")
    return found


def to_torch(array: Array, device: Any = "cpu") -> torch.Tensor:
    """A copy with the same strides, the same bytes in its gaps, and the same misalignment."""
    dtype, size = torch_dtype(array.dtype), array.itemsize
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device=device)
    if any(stride < 0 or stride % size for stride in array.strides):  # torch has no such view
        array = array.copy()
    if is_sparse(array):
        return _spread(array, device)
    start, stop = byte_bounds(array)
    owner = array.base if isinstance(array.base, np.ndarray) else array
    skipped = (start - byte_bounds(owner)[0]) % _ALIGNMENT // size
    # As integers, because `as_strided` does not know float8_e5m2.
    span = as_strided(array.view(f"u{size}"), ((stop - start) // size,), (size,))

    memory = torch.zeros((skipped + len(span)) * size, dtype=torch.uint8)
    memory.numpy()[skipped * size :] = span.view(np.uint8)
    strides = [stride // size for stride in array.strides]
    return memory.to(device).view(dtype).as_strided(array.shape, strides, skipped)


def _spread(array: Array, device: Any) -> torch.Tensor:
    """A copy with the same strides, whose gaps are never touched."""
    dense, strides = to_torch(array.copy(), device), [n // array.itemsize for n in array.strides]
    try:
        spread = torch.empty_strided(array.shape, strides, dtype=dense.dtype, device=device)
    except RuntimeError:
        start, stop = byte_bounds(array)
        size = f"{(stop - start) / 2**30:.0f} GiB"
        raise UnsupportedError(f"{device} has no room for an input that spans {size}") from None
    return spread.copy_(dense)


def from_torch(tensor: torch.Tensor) -> Array:
    """By way of integers, because torch does not hand bfloat16 or float8 to NumPy."""
    integers = tensor.detach().cpu().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.asarray(integers.numpy()).view(as_dtype(tensor.dtype))
