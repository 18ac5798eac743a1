"""A comparison of formats as a picture. Only this module needs matplotlib."""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from qref.errors import QrefError
from qref.formats import LayerFormat, find_format
from qref.teach.compare.comparison import ROUNDED, Comparison, Point
from qref.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUFFIXES = (".svg", ".png", ".pdf")
_KINDS = {False: ("GGUF types", "#0b62a4", "o"), True: ("Other formats", "#c8571b", "D")}
# Where a name may go: an offset in points, and the alignment of the text.
_BELOW = (((-5, 0), "right", "center"), ((-2, -3), "right", "top"), ((0, -5), "center", "top"))
_ABOVE = (((5, 0), "left", "center"), ((0, 4), "center", "bottom"), ((-5, 0), "right", "center"))
# Names stay text, and equal results give equal files.
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "qref", "font.size": 9}
_UNDATED = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def check_plottable(path: Path) -> None:
    """Before the work, so that none is lost."""
    if find_spec("matplotlib") is None:
        raise QrefError("--plot needs matplotlib: pip install 'qref-llm[plots]'")
    if path.suffix.lower() not in _SUFFIXES:
        raise QrefError(f"a plot's name ends in .svg, .png or .pdf, unlike {str(path)!r}")


def plot(comparison: Comparison, title: str, path: Path) -> None:
    """Error against bits. A format with no error has no place on the logarithmic axis."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    lossy = [point for point in comparison.points if point.error]
    points = [point for point in lossy if point.bits_per_weight < 16] or lossy
    if not points:
        raise QrefError("there is nothing to plot, since every format holds these weights exactly")
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((9, 6), layout="constrained")
        axes = figure.subplots()
        _draw(axes, points)
        weighted = ", weighted by importance" * comparison.is_weighted
        axes.set(xlabel="Bits per weight", ylabel=f"Relative error{weighted}", yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.12)
        axes.grid(alpha=0.25)
        axes.legend(loc="upper right")
        figure.suptitle(printable(title))
        notes = map(printable, [comparison.scope, ROUNDED, *comparison.warnings])
        axes.set_title("\n".join(fill(note, 130) for note in notes), size=7)
        figure.draw_without_rendering()
        _label(axes, points)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, dpi=120, metadata=_UNDATED.get(path.suffix.lower()))
        except OSError as error:
            raise QrefError(f"cannot write {str(path)!r}: {error.strerror}") from None


def _place(point: Point) -> tuple[float, float]:
    return point.bits_per_weight, point.error


def _draw(axes: "Axes", points: Sequence[Point]) -> None:
    if frontier := [_place(point) for point in points if point.is_on_frontier]:
        axes.plot(*zip(*frontier, strict=True), color="0.6", lw=1, zorder=1, label="Frontier")
    for is_layer, (label, color, marker) in _KINDS.items():
        own = [p for p in points if isinstance(find_format(p.format), LayerFormat) == is_layer]
        if own:
            bits, errors = zip(*map(_place, own), strict=True)
            axes.scatter(bits, errors, s=16, color=color, marker=marker, label=label)


def _label(axes: "Axes", points: Sequence[Point]) -> None:
    """A name goes on the first side that has room, if any has. The frontier chooses first."""
    from matplotlib.transforms import Bbox

    dots = axes.transData.transform([_place(point) for point in points])
    line = pairwise(dots[[point.is_on_frontier for point in points]])
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in dots]
    taken += [Bbox([dot, dot + 0.1]) for ends in line for dot in np.linspace(*ends, 30)]
    for point in sorted(points, key=lambda point: (not point.is_on_frontier, len(point.format))):
        size, color = (8, "black") if point.is_on_frontier else (7, "0.35")
        for offset, across, down in _BELOW * point.is_on_frontier + _ABOVE:
            text = axes.annotate(
                point.format, _place(point), offset, textcoords="offset points",
                ha=across, va=down, size=size, color=color, in_layout=False,
            )  # fmt: skip
            box = text.get_window_extent().padded(-1)
            if not box.count_overlaps(taken) and axes.bbox.count_contains(box.corners()) == 4:
                taken.append(box)
                break
            text.remove()
