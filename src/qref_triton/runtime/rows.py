"""Strided arrays as the kernels that go row by row take them, and the shape of their tiles."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from triton.language import tensor

from qref.errors import QrefError
from qref.launch.rows import RowLayout, next_power_of_two, require_distinct, row_layout
from qref.numerics import as_dtype
from qref.numerics.dtypes import DType
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Launch

_BYTES_IN_FLIGHT = 64  # what each thread asks of memory before it waits


class Rows(NamedTuple):
    """An array, and the members of its `qref.launch.rows.RowLayout`."""

    data: tensor  # on the host a torch tensor, and in a kernel a pointer
    pitch: int
    step: int
    run: int
    gap: int

    @classmethod
    def of(cls, data: torch.Tensor, role: str, width: int) -> "Rows":
        return cls(data, *row_layout(role, tuple(data.shape), data.stride(), width))

    def in_octets(self) -> bool:
        return RowLayout(*self[1:]).in_octets(self.data.data_ptr())


class RowLaunch(Launch):
    """The launch of a kernel that takes `Rows`, whose strides may not fit 32 bits."""

    integer_type = "i64"


def source(array: Any, role: str, width: int) -> Rows | None:
    return None if array is None else Rows.of(arrays.as_tensor(array, role), role, width)


def target(out: Any, shape: tuple[int, ...], dtype: DType, width: int) -> Rows:
    """Where a result goes: the caller's `out`, which may be a view, or new memory."""
    data = arrays.empty(shape, dtype) if out is None else arrays.device_tensor(out, "out")
    if (tuple(data.shape), as_dtype(data.dtype)) != (shape, dtype):
        raise QrefError(
            f"out must be {dtype} {list(shape)}, not {as_dtype(data.dtype)} {list(data.shape)}"
        )
    require_distinct(shape, data.stride())
    return Rows.of(data, "out", width)


def vector_length(operands: Iterable[Rows | None], *lengths: int) -> int:
    """8 if the operands can be moved in whole octets, in stretches of these `lengths`, else 1."""
    aligned = all(rows is None or rows.in_octets() for rows in operands)
    return 8 if aligned and all(length % 8 == 0 for length in lengths) else 1


def tile_shape(
    width: int, widest: int, inputs: Iterable[Rows | None], vector: int
) -> tuple[int, int, int]:
    """The rows and columns of a tile, and its warps."""
    value_bytes = next_power_of_two(sum(rows.data.itemsize for rows in inputs if rows is not None))
    columns = min(max(next_power_of_two(width), 64), widest)
    # In narrow tiles each of a thread's octets is in another row, and pays for that row's scale.
    most = 16 if columns <= 256 else 32
    per_warp = 32 * (min(_BYTES_IN_FLIGHT // value_bytes, most) if vector > 1 else 8)
    warps = min(max(columns // per_warp, 4), 32)
    return max(warps * per_warp // columns, 1), columns, warps
