"""Where the rows of a strided array lie, for kernels that take views without copying them."""

import math
from typing import Any, NamedTuple

from qref.errors import QrefError


class RowLayout(NamedTuple):
    """Value n of row r is at r·pitch + (r // run)·gap + n·step, counted in values.

    The gap is what lets the heads of a view into a fused projection count as rows.
    """

    pitch: int
    step: int = 1
    run: int = 1
    gap: int = 0

    def in_octets(self, address: int) -> bool:
        """Whether every row can be moved 8 values at a time, by 16-byte instructions."""
        return self.step == 1 and address % 16 == 0 and self.pitch % 8 == self.gap % 8 == 0


def row_layout(
    name: str, shape: tuple[int, ...], strides: tuple[int, ...] | None, width: int
) -> RowLayout:
    """An array as rows of `width`, which divides its last axis. No `strides` means contiguous."""
    if strides is None or 0 in shape:
        return RowLayout(width)
    step = strides[-1]
    axes: list[tuple[int, int]] = []  # innermost first, merged wherever one continues another
    for size, stride in [
        (shape[-1] // width, width * step),
        *zip(shape[-2::-1], strides[-2::-1], strict=True),
    ]:
        if axes and stride == math.prod(axes[-1]):
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size > 1:
            axes.append((size, stride))
    if len(axes) > 2:
        raise QrefError(
            f"{name} has shape {list(shape)} and strides {list(strides)}, and its rows may have "
            "at most two spacings: make it contiguous"
        )
    if len(axes) == 2:
        (run, pitch), (_, outer) = axes
        return RowLayout(pitch, step, run, outer - run * pitch)
    return RowLayout(axes[0][1] if axes else width, step)


def require_distinct(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> None:
    """Refuse an `out` whose axes interleave, as those of a broadcast array do."""
    if strides is None or 0 in shape:
        return
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= reach:
            raise QrefError("the values of out overlap")
        reach += (size - 1) * stride


def output_pair(out: Any) -> tuple[Any, Any]:
    """The `out` of an operation that has two results."""
    if out is None:
        return None, None
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise QrefError("out must be a pair: one array for each result")
    return out[0], out[1]


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
