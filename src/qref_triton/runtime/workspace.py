"""Scratch arrays, laid one after another in a caller's `workspace` or in new memory."""

import math
from typing import Any, TypeAlias

import numpy as np
import torch

from qref.errors import QrefError
from qref.launch import ceil_div
from qref_triton.runtime.arrays import device_tensor, empty

ALIGNMENT = 16

# The shape of each array and its dtype, by name.
Layout: TypeAlias = dict[str, tuple[tuple[int, ...], torch.dtype]]
Views: TypeAlias = dict[str, torch.Tensor]


def size_of(layout: Layout) -> int:
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())
    return sum(ceil_div(size, ALIGNMENT) * ALIGNMENT for size in sizes)


def carved(layout: Layout, workspace: Any) -> Views:
    """The arrays, one after another in a caller's `workspace`, or in new memory without one."""
    memory, views, start = _checked(workspace, size_of(layout)), {}, 0
    for name, (shape, dtype) in layout.items():
        size = math.prod(shape) * dtype.itemsize
        views[name] = memory[start : start + size].view(dtype).view(shape)
        start += ceil_div(size, ALIGNMENT) * ALIGNMENT
    return views


def _checked(workspace: Any, nbytes: int) -> torch.Tensor:
    if workspace is not None:
        given = device_tensor(workspace, "workspace")
        if given.nbytes < nbytes:
            raise QrefError(f"workspace has {given.nbytes} bytes, and this call needs {nbytes}")
        if not given.is_contiguous() or given.data_ptr() % ALIGNMENT:
            raise QrefError(f"workspace must be contiguous and aligned to {ALIGNMENT} bytes")
        if nbytes:
            return given.view(-1).view(torch.uint8)
    return empty((nbytes,), np.dtype(np.uint8))
