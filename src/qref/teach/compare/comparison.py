"""What each format would cost a model's weights: their error against the bits that they take."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.quantize import quantize_format, quantize_rule
from qref.checkpoint import Checkpoint, load
from qref.checkpoint.difference.cost import encoding_errors, importance_of
from qref.checkpoint.finding import Progress, no_progress
from qref.errors import QrefError
from qref.formats import (
    CacheFormat,
    Format,
    LayerFormat,
    PlainFormat,
    RowFormat,
    all_formats,
    find_format,
)
from qref.formats.exl2 import Exl2
from qref.formats.exl3 import Exl3
from qref.numerics import Array
from qref.parallel import ordered_map
from qref.teach.compare.sample import Rows, matrices, sample
from qref.wording import counted, listed

FORMAT_VERSION = 1
SAMPLED_VALUES = 2**16
MOST_SAMPLED_VALUES = 2**22
ROUNDED = "Formats outside GGUF are rounded to nearest, without GPTQ's, AWQ's or HQQ's optimizing."

_TIE = 1e-3  # errors this close, as a share, count as equal
_PROBED_WIDTH = 2**12  # which every block divides


@dataclass(frozen=True)
class Point:
    """error: the length of the change, as a share of the weights' length.

    is_on_frontier: no other format does better in as few bits, or as well in fewer.
    """

    format: str
    bits_per_weight: float
    error: float
    is_on_frontier: bool


@dataclass(frozen=True)
class Sampled:
    """How many `rows` were taken from one matrix of a tensor."""

    tensor: str
    format: str
    shape: tuple[int, ...]
    rows: int


@dataclass(frozen=True)
class Comparison:
    """tensors, weights: how many the sample stands for. left_out: the formats for each reason."""

    tensors: int
    weights: int
    sample: list[Sampled]
    is_weighted: bool
    points: list[Point]
    left_out: dict[str, list[str]]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @property
    def scope(self) -> str:
        """What was measured, as a sentence."""
        rows = counted(sum(each.rows for each in self.sample), "row")
        values = sum(each.rows * each.shape[-1] for each in self.sample)
        names = list(dict.fromkeys(each.tensor for each in self.sample))
        source = names[0] if self.tensors == 1 else f"{len(names)} of {self.tensors:,} tensors"
        if values == self.weights:
            return f"All {rows} of {source}."
        return f"A sample: {rows} of {source}, or {values:,} of {self.weights:,} weights."


class _Cost(NamedTuple):
    bits: float
    error: float


def compare(
    path: str | os.PathLike[str],
    pattern: str | None = None,
    *,
    formats: Sequence[str] = (),
    imatrix: str | os.PathLike[str] | None = None,
    values: int = SAMPLED_VALUES,
    jobs: int = 1,
    progress: Progress = no_progress,
) -> Comparison:
    """Every format meets the same rows, so one that cannot hold them all is left out."""
    chosen = list(dict.fromkeys(map(find_format, formats) if formats else all_formats()))
    model, importance = load(path), None if imatrix is None else load(imatrix)
    tensors = matrices(model, pattern, importance)
    drawn = sample(tensors, values, importance)
    if not any(rows.values.any() for rows in drawn):
        raise QrefError(f"the sampled rows of {drawn[0].tensor!r} hold nothing but zeros")
    costs, left_out = {}, defaultdict(list)
    with progress(len(chosen)) as advance:
        outcomes = ordered_map(partial(_outcome, drawn), [each.name for each in chosen], jobs)
        for format, outcome in zip(chosen, outcomes, strict=True):
            advance(format.name, 1)
            if isinstance(outcome, str):
                left_out[outcome].append(format.name)
            else:
                costs[format.name] = outcome
    if not costs:
        reason, names = next(iter(left_out.items()))
        raise QrefError(f"no format is left to compare. For {listed(names)}: {reason}")
    return Comparison(
        tensors=len(tensors),
        weights=sum(w.rows * w.width for w in tensors),
        sample=[Sampled(r.tensor, r.format.name, r.shape, len(r.values)) for r in drawn],
        is_weighted=importance is not None,
        points=_points(costs),
        left_out=dict(left_out),
        warnings=_warnings(model, drawn, pattern),
    )


def _outcome(drawn: list[Rows], name: str) -> _Cost | str:
    """The format's cost, or the reason that it has none."""
    format = find_format(name)
    if reason := _unusable(format, drawn):
        return reason
    bits = squares = shares = 0.0
    for rows in drawn:
        importance = None if importance_of(format) == "ignored" else rows.importance
        try:
            errors = encoding_errors(rows.values, format, rows.peak_row, importance)
        except QrefError:
            return f"the values of {rows.tensor} are too large for the format"
        bits += rows.share * _bits_per_weight(format, *rows.shape[-2:])
        if size := _sum_of_squares(rows.values, rows.importance):
            squares += rows.share * _sum_of_squares(errors, rows.importance) / size
            shares += rows.share
    return _Cost(bits, math.sqrt(squares / (shares or 1)))


def _sum_of_squares(values: Array, importance: Array | None) -> float:
    squares = np.square(values, dtype=np.float64)
    return float(np.sum(squares if importance is None else squares * importance))


def _unusable(format: Format, drawn: list[Rows]) -> str | None:
    if isinstance(format, CacheFormat) or (
        isinstance(format, PlainFormat) and format.dtype.kind == "i"
    ):
        return "not for weights"
    if isinstance(format, Exl2 | Exl3):
        return "written from activations"
    try:  # an empty call's refusal tells whether there is an encoder
        probe = np.empty((0, _PROBED_WIDTH), np.float32)
        quantize_rule(quantize_format(probe, format, np.ones(_PROBED_WIDTH, "f4"), False), None)
    except QrefError:
        return "qref has no encoder"
    for rows in drawn:
        if misfit := _misfit(format, rows):
            return misfit
    if importance_of(format) == "required" and drawn[0].importance is None:
        return "an importance matrix is needed, which --imatrix gives"
    return None


def _misfit(format: Format, rows: Rows) -> str | None:
    height, width = rows.shape[-2:]
    assert isinstance(format, LayerFormat | RowFormat)
    outputs, inputs = (
        format.multiples if isinstance(format, LayerFormat) else (1, format.block_size)
    )
    if width % inputs:
        return f"{rows.tensor} has rows of {width}, which is no multiple of {inputs}"
    if height % outputs:
        return f"{rows.tensor} has {counted(height, 'row')}, which is no multiple of {outputs}"
    try:
        _bits_per_weight(format, height, width)
    except QrefError:
        return f"{rows.tensor}, of {height} × {width}, does not divide into the format's groups"
    return None


def _bits_per_weight(format: Format, height: int, width: int) -> float:
    """In a matrix of that shape, with every part and any padding counted."""
    if isinstance(format, LayerFormat):
        parts = format.checked_parts((height, width))
        return 8 * sum(part.nbytes for part in parts) / (height * width)
    assert isinstance(format, RowFormat)
    return 8 * format.row_bytes(width) / width


def _points(costs: dict[str, _Cost]) -> list[Point]:
    """In the order of bits, then of error.

    Bits count to three decimals, so one scale for a whole matrix does not make a format larger.
    """
    sizes = {name: _Cost(round(cost.bits, 3), cost.error) for name, cost in costs.items()}
    points = []
    for name, own in sorted(sizes.items(), key=lambda item: (item[1], item[0])):
        is_beaten = any(
            (other.bits < own.bits and other.error <= own.error * (1 + _TIE))
            or (other.bits == own.bits and other.error * (1 + _TIE) < own.error)
            for other in sizes.values()
        )
        points.append(Point(name, costs[name].bits, own.error, not is_beaten))
    return points


def _warnings(model: Checkpoint, drawn: list[Rows], pattern: str | None) -> list[str]:
    warnings = []
    sources = {rows.format.name for rows in drawn if rows.format.bits_per_weight < 16}
    if sources:
        warnings.append(
            f"These weights are already quantized ({listed(sorted(sources))}). The errors come on "
            "top of that, and flatter the formats on the same grid. Compare the original instead."
        )
    if pattern is None and model.refused:
        count = counted(len(model.refused), "tensor")
        warnings.append(f"Without {count} that qref cannot read: see `qref inspect`.")
    return warnings
