"""What only the weights themselves show. They are decoded a slice at a time."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from qref.checkpoint.conversion.architectures import converter_transforms
from qref.checkpoint.conversion.weights import Weights
from qref.checkpoint.finding import Finding
from qref.formats import PlainFormat, QTensor
from qref.formats.selection import select, slices
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize

_SLICE = 2**20
_DECAY = re.compile(r"blk\.\d+\.ssm_a")
_MOST_GAINS = 2**16  # of one norm


def of_values(w: QTensor, advance: Callable[[str, int], None]) -> Iterator[Finding]:
    not_finite, not_negative, is_blank = None, None, len(w.shape) > 1 and bool(w.nbytes)
    for rows, columns in slices(w, _SLICE):
        values = dequantize(select(w, rows, columns), FLOAT32)
        not_finite = not_finite or _first(w, rows, columns, ~np.isfinite(values))
        if _DECAY.fullmatch(w.name):
            not_negative = not_negative or _first(w, rows, columns, values >= 0)
        is_blank = is_blank and not values.any()
        advance(w.name, values.size)
    if not_finite:
        what = "value" if isinstance(w.format, PlainFormat) else "scale"
        message = f"a {what} is infinite or NaN"
        consequence = "one such weight turns every later activation into NaN"
        yield Finding(f"{what}-not-finite", message, consequence, (not_finite,))
    if not_negative:
        message = "ssm_a must be -exp(A_log), and is not negative: is it A_log itself?"
        consequence = "the recurrent state never fades, or grows until it overflows"
        yield Finding("decay-not-negative", message, consequence, (not_negative,))
    if is_blank:
        consequence = "they contribute nothing: was the file written and downloaded in full?"
        yield Finding("zeros", "matrices hold only zeros", consequence, (w.name,), is_error=False)


def _first(w: QTensor, rows: slice, columns: slice, mask: Array) -> str | None:
    """The tensor's name and the first place where the slice's mask is set, if there is one."""
    if not mask.any():
        return None
    row, column = np.argwhere(mask)[0]
    index = (*np.unravel_index(rows.start + row, w.shape[:-1]), columns.start + column)
    return f"{w.name}: first at {[int(each) for each in index]}"


def of_norms(weights: Weights) -> Iterator[Finding]:
    """A trained gain is seldom negative, and some channel of some norm always has a small one.

    Single norms of a healthy model can be far from 1, so each rule pools all the layers.
    """
    gains = _gains(weights)
    for role, own in gains.items():
        negative = np.mean(np.concatenate([*own.values()]) < 0)
        if _has_offset(weights, role) and negative > 0.25:
            message = (
                f"{negative:.0%} of the gains of {role} are negative: it looks like w, not 1 + w"
            )
            consequence = "each gain is too small by 1, which silences or flips most channels"
            yield Finding("norm-offset-missing", message, consequence, tuple(own))

    gated = gains.pop("delta_norm", {})  # it never has the offset, so it can go wrong alone
    others = {name: gain for own in gains.values() for name, gain in own.items()}
    for own in filter(None, (gated, others)):
        pooled = np.concatenate([*own.values()])
        if pooled.min() > 0.9 and np.median(pooled) > 1.5:
            message = f"no gain is below {pooled.min():.2f}: 1 looks to be added once too often"
            consequence = "each gain is too large by 1, which about doubles the norm's output"
            yield Finding("norm-offset-twice", message, consequence, tuple(own))


def _gains(weights: Weights) -> dict[str, dict[str, Array]]:
    """What each norm multiplies by, with the 1 of a 1 + w family: by role, and then by name."""
    gains: dict[str, dict[str, Array]] = {}
    for slot, source in weights.sources.items():
        name = source.names[0]
        if slot.role.endswith("_norm") and name not in weights.checkpoint.refused:
            w = weights.checkpoint[name]
            if 0 < w.rows * w.width <= _MOST_GAINS:
                offset = 1 if _has_offset(weights, slot.role) and not weights.is_gguf else 0
                gains.setdefault(slot.role, {})[name] = dequantize(w, FLOAT32).reshape(-1) + offset
    return gains


def _has_offset(weights: Weights, role: str) -> bool:
    return bool(converter_transforms(weights.architecture, weights.sizes, role))
