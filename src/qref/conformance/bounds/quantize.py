"""Which other encodings of a block are right too. `spec/encoding.md` gives the reasons.

A compiler that fuses multiplications and additions changes ggml's bytes, so blocks are compared by
what they decode to.
"""

import numpy as np

from qref.conformance.case import Call, Outputs
from qref.encoders.ggml import ENCODERS
from qref.formats import RowFormat, find_row_format
from qref.numerics import Array

# The one-pass encoders that add to a product. No other has anything to fuse.
_FUSABLE = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_k")

# A search may end this much worse in squared error, which is what half a bit per weight is worth.
_SEARCH_RATIO = 2


def searches(call: Call) -> bool:
    name = call.inputs["format"]
    if name not in ENCODERS or ENCODERS[name].importance == "ignored":
        return False
    return name not in _FUSABLE or call.options.get("importance") is not None


@np.errstate(all="ignore")
def settle_blocks(call: Call, expected: Outputs, actual: Outputs) -> Outputs:
    """`actual`, with the reference's bytes for each block that is as good."""
    format = find_row_format(call.inputs["format"])
    if not (searches(call) or format.name in _FUSABLE):
        return actual
    x = call.inputs["x"].astype(np.float64).reshape(-1, format.block_size)
    ours, theirs = (np.abs(format.values(data) - x) for (data,) in (expected, actual))
    slack = _rounding_of_the_scale(format, x)
    if searches(call):
        slack = np.maximum(slack, _choice_of_level(format, x))
        weights = _weights(call).reshape(x.shape)
        ours, theirs, slack = (
            np.sqrt((weights * each**2).sum(axis=1)) for each in (ours, theirs, slack)
        )
        good = theirs <= np.maximum(np.sqrt(_SEARCH_RATIO) * ours, ours + slack)
    else:
        good = (theirs <= ours + slack).all(axis=1) & _sums_agree(format, actual[0])
    mask = good.repeat(format.block_bytes).reshape(expected[0].shape)
    return (np.where(mask, expected[0], actual[0]),)


def _rounding_of_the_scale(format: RowFormat, x: Array) -> Array:
    """[blocks, 1]: how much farther from x the other side of a tie may decode."""
    info = np.finfo(np.float32 if format.name == "q8_k" else np.float16)
    largest: Array = np.abs(x).max(axis=1, keepdims=True)
    return 4 * float(info.eps) * largest + 32 * float(info.smallest_subnormal)


def _choice_of_level(format: RowFormat, x: Array) -> Array:
    """More slack for the values that dominate their block, and 0 for the others.

    Where one magnitude is all that counts, every level fits it perfectly and rounding picks one.
    Groups then differ in scale, and the error is that of rounding their scales. A grid's levels
    are so far apart that this can cost as much as the value itself.
    """
    share = 1 if format.name.startswith(("iq1", "iq2", "iq3")) else 1 / 8
    squares = x**2
    largest = squares.max(axis=1, keepdims=True)
    rest = (squares * (squares < largest)).sum(axis=1, keepdims=True)
    return np.where((squares == largest) & (rest < largest / 256), share * np.abs(x), 0)


def _weights(call: Call) -> Array:
    x, importance = call.inputs["x"], call.options.get("importance")
    if importance is None:
        return np.ones(x.shape)
    rows = importance[..., None, :] if importance.ndim > 1 else importance
    return np.broadcast_to(rows.astype(np.float64), x.shape)


def _sums_agree(format: RowFormat, data: Array) -> Array:
    """Decoding does not read Q8_K's sums, so they are held to the block's own codes."""
    blocks = format.parse(data)
    if format.name != "q8_k":
        return np.ones(len(blocks), bool)
    sums = blocks["qs"].reshape(-1, 16, 16).sum(axis=2)
    return np.asarray((blocks["bsums"] == sums).all(axis=1))
