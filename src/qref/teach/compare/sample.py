"""A few rows that stand for all of a model's weights."""

import math
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from qref.checkpoint import Checkpoint
from qref.checkpoint.difference.view import View, spread
from qref.errors import QrefError
from qref.formats import Format, PlainFormat, QTensor
from qref.numerics import Array
from qref.ops.dequantize import dequantize

DRAWS = 8
_WIDEST = 2**16  # a row is never cut, since it may have a scale of its own
_SHORTEST_SIDE = 32  # a narrower matrix is a filter or a table, which no one quantizes
_SEARCHED_CHUNKS = 16  # of a matrix, for its largest value


@dataclass(frozen=True)
class Rows:
    """Some rows of one matrix of a tensor, which stand for `share` of all the weights.

    values: finite float32 [rows, width]. importance: float32 [width].
    peak_row: [1, width], an ordinary row with the matrix's largest value in it, for the formats
    that have one scale for a whole matrix.
    """

    tensor: str
    format: Format
    shape: tuple[int, ...]
    share: float
    values: Array
    peak_row: Array
    importance: Array | None


def matrices(model: Checkpoint, pattern: str | None, imatrix: Checkpoint | None) -> list[QTensor]:
    """The weights that `pattern` names. With an importance matrix, only those that it covers."""
    names = [name for name in model if pattern is None or fnmatchcase(name, pattern)]
    if pattern is not None and (pattern in model or not names):
        found = [model[pattern]]
        if flaw := _flaw(found[0]):
            raise found[0].error(flaw)
    else:
        tensors = (model[name] for name in names if name not in model.refused)
        found = [w for w in tensors if not _flaw(w) and min(w.shape[-2:]) >= _SHORTEST_SIDE]
    if not found:
        refusal = next((f": {model.refused[name]}" for name in names if name in model.refused), "")
        among = f" among those called {pattern!r}" if pattern else ""
        raise QrefError(f"the model has no matrix of weights{among} that can be read{refusal}")
    covered = [w for w in found if imatrix is None or f"{w.name}.in_sum2" in imatrix]
    if not covered:
        raise QrefError(f"the importance matrix has no entry for {found[0].name!r}")
    return covered


def _flaw(w: QTensor) -> str | None:
    if len(w.shape) < 2 or not math.prod(w.shape):
        return f"its shape of {list(w.shape)} holds no matrix"
    if isinstance(w.format, PlainFormat) and w.format.dtype.kind == "i":
        return "it holds integers, not weights"
    return f"its rows of {w.width:,} are past the limit of 65,536" if w.width > _WIDEST else None


def sample(tensors: list[QTensor], count: int, imatrix: Checkpoint | None) -> list[Rows]:
    """About `count` values, in whole rows. A matrix is as likely to be drawn as it is large.

    There is one draw at a random place in each eighth of the weights. Evenly spaced draws could
    hit the same kind of matrix in every layer.
    """
    starts = np.cumsum([0, *(w.rows * w.width for w in tensors)])
    places = (np.arange(DRAWS) + np.random.default_rng(0).random(DRAWS)) / DRAWS * starts[-1]
    draws: Counter[tuple[int, int]] = Counter()
    for place in places:
        index = int(np.searchsorted(starts, place, "right")) - 1
        draws[index, int(place - starts[index]) // math.prod(tensors[index].shape[-2:])] += 1
    return [
        _rows(tensors[index], matrix, times / DRAWS, count, imatrix)
        for (index, matrix), times in draws.items()
    ]


def _rows(w: QTensor, matrix: int, share: float, count: int, imatrix: Checkpoint | None) -> Rows:
    view, height = View.of(w), w.shape[-2]
    wanted = min(math.ceil(share * count / w.width), height)
    # The middles of equal bands. The first and last rows of an embedding are no typical ones.
    rows = matrix * height + (2 * np.arange(wanted) + 1) * height // (2 * wanted)
    values, chunks = _read(w, view, rows), list(view.chunks(matrix))
    searched = spread(np.arange(len(chunks)), _SEARCHED_CHUNKS)
    peaks = [np.abs(_read(w, view, chunks[index])).max() for index in searched]
    peak_row = values[:1].copy()
    peak_row[0, 0] = max(peaks)
    importance = None if imatrix is None else _importance(imatrix, w, matrix)
    return Rows(w.name, w.format, w.shape, share, values, peak_row, importance)


@np.errstate(over="ignore")  # of a float64
def _read(w: QTensor, view: View, rows: Array) -> Array:
    values = view.read(rows).astype(np.float32, copy=False)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise w.error(f"row {rows[finite.argmin()]} is not finite: see `qref inspect`")
    return values


def _importance(imatrix: Checkpoint, w: QTensor, matrix: int) -> Array:
    """The mean square of each input. As in llama.cpp, an expert that no token reached gets 1."""
    sums, counts = (dequantize(imatrix[f"{w.name}.{part}"]) for part in ("in_sum2", "counts"))
    stacked = w.rows // w.shape[-2]
    if sums.shape[-1] != w.width or (sums.size, counts.size) != (stacked * w.width, stacked):
        raise w.error(f"its importance has shape {list(sums.shape)}, as for another model")
    sums, count = sums.reshape(-1, w.width)[matrix], counts.flat[matrix]
    if not (np.isfinite([*sums, count]).all() and sums.min() >= 0):
        raise w.error("its importance is negative or not finite")
    return np.asarray(sums / count if count > 0 else np.ones_like(sums), np.float32)
