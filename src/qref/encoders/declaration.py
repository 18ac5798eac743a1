"""What an encoder is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from qref.numerics import Array

# Each of a format's fields by name, [blocks, count].
Fields: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Blocks:
    """Some blocks of a tensor.

    values: finite float32 [blocks, block_size].
    importance: float32 [blocks, block_size], how much the error in each value counts.
    row_mean_squares: float32 [blocks], of the whole row that each block is from.
    """

    values: Array
    importance: Array | None = None
    row_mean_squares: Array | None = None


@dataclass(frozen=True)
class Encoder:
    """`reads_rows` asks for `row_mean_squares` whenever there is an importance matrix."""

    encode: Callable[[Blocks], Fields]
    importance: Literal["ignored", "optional", "required"] = "ignored"
    reads_rows: bool = False


class Overflow(Exception):
    """A block's `quantity` does not fit. Only the caller knows where in the tensor that is."""

    def __init__(self, block: int, quantity: str) -> None:
        super().__init__(block, quantity)
        self.block, self.quantity = block, quantity


def half(values: Array, quantity: str = "scale") -> Array:
    """float32, one for each block -> the float16 field [blocks, 1], rounded to nearest even."""
    field = values.astype(np.float16).reshape(-1, 1)
    if not np.isfinite(field).all():
        raise Overflow(int(np.isfinite(field).argmin()), quantity)
    return field
