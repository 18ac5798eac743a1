"""Products with a weight, which is decoded a slice at a time."""

import numpy as np

from qref.arguments.matmul import plan_matmul
from qref.conformance.bounds.estimate import Estimate, exact
from qref.conformance.bounds.matmul import product_estimate
from qref.conformance.replay.estimates.task import Task
from qref.conformance.replay.precision import Precision
from qref.formats import PlainFormat, QTensor
from qref.formats.selection import select
from qref.numerics import FLOAT32, Array

_SLICE_WEIGHTS = 2**18


def matmul(task: Task) -> Estimate:
    """`decoded` stands for a weight that is read wrongly, and still multiplied as its format is."""
    x = task.precision.activations(task.given("x"), task["w"])
    w = task["decoded"] or task["w"]
    return product(x, w, task.sample.columns, task["bias"], task.precision)


def product(
    x: Estimate, w: QTensor, rows: Array, bias: Array | None, precision: Precision
) -> Estimate:
    """[M, K] times some rows of a weight -> [M, rows]. A bias may be added after the cast."""
    out = exact(np.zeros((len(x.value), len(rows))))
    outline, step = np.empty((1, w.width), FLOAT32), max(_SLICE_WEIGHTS // w.width, 128)
    is_rounded = not isinstance(w.format, PlainFormat) or w.format.dtype != precision.weight_dtype
    compute_dtype = precision.weight_dtype if is_rounded else None
    for start in range(0, len(rows), step):
        some = select(w, rows[start : start + step])
        plan = plan_matmul(outline, some, compute_dtype=compute_dtype)
        part = product_estimate(x, some, np.zeros(some.rows), plan)
        out.value[:, start : start + step] = part.value
        out.radius[:, start : start + step] = part.radius
    if bias is not None:
        # Or before the sum, which then holds it through all of its roundings.
        own = exact(bias.reshape(-1)[rows])
        out = out.rounded(precision.dtype) + own.within_ulps(w.width / 2)
    return out.rounded(precision.dtype)
