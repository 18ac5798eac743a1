"""What llama.cpp's converter does to a tensor, as values that can be applied and undone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qref.errors import QrefError
from qref.formats import QTensor, RowFormat
from qref.formats.selection import select
from qref.formats.tensor import host_bytes
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize


class Transform:
    """From Hugging Face's convention to GGUF's. It moves rows or columns, or changes values.

    The entries of a vector count as rows: a bias moves with the rows of its matrix.
    """

    name: ClassVar[str]

    def rows(self, count: int) -> Array | None:
        """For each row of the result, the row that it comes from. None if none moves."""
        return None

    def columns(self, count: int) -> Array | None:
        """The same for columns."""
        return None

    def forward(self, values: Array) -> Array:
        """What becomes of each value: float32 -> float32."""
        return values

    def backward(self, values: Array) -> Array:
        return values

    def apply(self, w: QTensor) -> QTensor:
        """Rows move while packed. Whatever has to be decoded comes back as float32."""
        try:
            rows, columns = self.rows(w.shape[0]), self.columns(w.width)
            if rows is None and columns is None:
                return _as_tensor(self.forward(dequantize(w, FLOAT32)), w.name)
        except QrefError as error:
            raise w.error(str(error)) from None
        w = w if rows is None else take_rows(w, rows)
        return w if columns is None else take_columns(w, columns)

    def undo(self, w: QTensor) -> QTensor:
        return Inverse(self).apply(w)


@dataclass(frozen=True)
class Inverse(Transform):
    of: Transform

    def rows(self, count: int) -> Array | None:
        order = self.of.rows(count)
        return None if order is None else np.argsort(order)

    def columns(self, count: int) -> Array | None:
        order = self.of.columns(count)
        return None if order is None else np.argsort(order)

    def forward(self, values: Array) -> Array:
        return self.of.backward(values)

    def backward(self, values: Array) -> Array:
        return self.of.forward(values)


@dataclass(frozen=True)
class AdjacentPairs(Transform):
    """Within each head of Q or K, the two rows that RoPE turns together become neighbours."""

    name = "qk-permute"
    heads: int

    def rows(self, count: int) -> Array:
        if count % (2 * self.heads):
            raise QrefError(f"{count} rows are not {self.heads} heads of an even size")
        return np.arange(count).reshape(self.heads, 2, -1).swapaxes(1, 2).reshape(-1)


@dataclass(frozen=True)
class TiledValueHeads(Transform):
    """V heads that were grouped by their key head take turns instead: one of each group, and so on.

    The V heads are what follows the first `skipped` rows, or else all the columns.
    """

    name = "value-head-tiling"
    key_heads: int
    value_heads: int
    skipped: int = 0
    of_columns: bool = False

    def rows(self, count: int) -> Array | None:
        return None if self.of_columns else self._order(count)

    def columns(self, count: int) -> Array | None:
        return self._order(count) if self.of_columns else None

    def _order(self, count: int) -> Array:
        channels = count - self.skipped
        if channels <= 0 or channels % self.value_heads or self.value_heads % self.key_heads:
            raise QrefError(
                f"{channels} channels are not {self.value_heads} value heads "
                f"in {self.key_heads} equal groups"
            )
        grouped = np.arange(self.skipped, count).reshape(
            self.key_heads, self.value_heads // self.key_heads, -1
        )
        return np.concatenate([np.arange(self.skipped), grouped.swapaxes(0, 1).reshape(-1)])


@dataclass(frozen=True)
class FoldedOffset(Transform):
    """A norm whose gain is 1 + w stores that sum."""

    name = "norm-offset"

    def forward(self, values: Array) -> Array:
        return values + np.float32(1)

    def backward(self, values: Array) -> Array:
        return values - np.float32(1)


@dataclass(frozen=True)
class NegativeExponential(Transform):
    """A recurrent layer stores its rate of decay, -exp(A_log), in place of A_log."""

    name = "decay"

    # Through float64, so that one library's last bit does not decide the float32.
    @np.errstate(over="ignore")
    def forward(self, values: Array) -> Array:
        return np.asarray(-np.exp(values.astype(np.float64)), np.float32)

    def backward(self, values: Array) -> Array:
        if not (values < 0).all():
            wrong = values[~(values < 0)].flat[0]
            raise QrefError(f"a decay is -exp(A_log), so it must be negative, not {wrong!s}")
        return np.asarray(np.log(-values.astype(np.float64)), np.float32)


def take_rows(w: QTensor, rows: Array) -> QTensor:
    """Some rows of a matrix, still packed, or some entries of a vector."""
    return take_columns(w, rows) if len(w.shape) == 1 else select(w, rows)


def take_columns(w: QTensor, columns: Array) -> QTensor:
    """Whole blocks move as bytes. Half a block has no scale of its own, so it is decoded first."""
    format = w.format
    if isinstance(format, RowFormat) and not format.header and _keeps_blocks(columns, format):
        blocks = host_bytes(w).reshape(w.rows, -1, format.block_bytes)
        chosen = blocks.take(columns[:: format.block_size] // format.block_size, axis=1)
        return QTensor(format, (*w.shape[:-1], len(columns)), {"data": chosen}, w.name)
    return _as_tensor(dequantize(w, FLOAT32).take(columns, axis=-1), w.name)


def _keeps_blocks(columns: Array, format: RowFormat) -> bool:
    size = format.block_size
    starts = columns[::size] // size * size
    return np.array_equal(columns, (starts[:, None] + np.arange(size)).reshape(-1))


def _as_tensor(values: Array, name: str) -> QTensor:
    return QTensor("f32", values.shape, {"data": values}, name)
