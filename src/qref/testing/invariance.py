"""Checks that need no right answer, because they compare a kernel with itself, bit for bit.

So they take your own arrays, of any library, size and device. Each raises `AssertionError`, naming
the first element that differs.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from qref.conformance.case import Outputs
from qref.conformance.kernels.calling import KernelFault, on_the_host
from qref.conformance.wording import with_bits
from qref.errors import QrefError
from qref.formats import QTensor, RowFormat
from qref.numerics import bits_of
from qref.wording import counted, span


def assert_repeatable(run: Callable[[], Any], times: int = 5) -> None:
    """`run()` returns the same bytes each time. A race or a float atomic does not."""
    __tracebackhide__ = True
    if times < 2:
        raise QrefError(f"it takes two calls to compare, not {times}")
    first = _outputs(run())
    for turn in range(2, times + 1):
        _compare(first, "in call 1", _outputs(run()), f"in call {turn}")


def assert_batch_invariant(
    run: Callable[..., Any], *arrays: Any, sizes: Iterable[int] | None = None
) -> None:
    """A row's bytes do not depend on how many rows come with it, nor on its place among them.

    `arrays` and the outputs of `run(*arrays)` have their rows on the first axis. The first and the
    last rows are run alone, in each of `sizes`: by default the powers of two and their neighbours.
    """
    __tracebackhide__ = True
    total = _row_count(arrays)
    batches = (rows for n in _sizes(sizes, total) for rows in (range(n), range(total - n, total)))
    _compare_pieces(run, arrays, total, (("batch", rows) for rows in batches))


def assert_chunk_invariant(
    run: Callable[..., Any], *arrays: Any, sizes: Iterable[int] | None = None
) -> None:
    """Feeding the rows a chunk at a time, in order, gives the bytes of feeding them all at once.

    Each of `sizes` is one pass from row 0 to the end, so `run` may keep a cache. Make the
    positions one of the `arrays` if it needs to know where a chunk starts.
    """
    __tracebackhide__ = True
    total = _row_count(arrays)
    starts = ((n, start) for n in _sizes(sizes, total) for start in range(0, total, n))
    chunks = (("chunk", range(at, min(at + n, total))) for n, at in starts)
    _compare_pieces(run, arrays, total, chunks)


def _row_count(arrays: tuple[Any, ...]) -> int:
    shapes = [tuple(getattr(array, "shape", ())) for array in arrays]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0] or shapes[0][0] < 2:
        given = ", ".join(str(list(shape)) for shape in shapes) or "no array"
        raise QrefError(f"the arrays must have one number of rows, at least 2, and not {given}")
    return int(shapes[0][0])


def _sizes(sizes: Iterable[int] | None, total: int) -> list[int]:
    if sizes is None:  # kernels change their tiles at powers of two
        near = {2**power + step for power in range(total.bit_length()) for step in (-1, 0, 1)}
        return sorted(size for size in near if 0 < size < total)
    sizes = list(sizes)
    if not sizes or not all(0 < size < total for size in sizes):
        raise QrefError(f"sizes must lie between 1 and {total - 1}, and not be {sizes}")
    return sizes


def _compare_pieces(
    run: Callable[..., Any],
    arrays: tuple[Any, ...],
    total: int,
    pieces: Iterable[tuple[str, range]],
) -> None:
    __tracebackhide__ = True
    whole = _outputs(run(*arrays))
    if any(output.shape[:1] != (total,) for output in whole):
        shapes = ", ".join(str(list(output.shape)) for output in whole)
        raise QrefError(f"each output must have {total} rows as the arrays do, and not {shapes}")
    for kind, rows in pieces:
        part = _outputs(run(*(_cut(array, rows) for array in arrays)))
        wanted = tuple(output[rows.start : rows.stop] for output in whole)
        where = f"in a {kind} of {counted(len(rows), 'row')} ({span(rows)})"
        _compare(wanted, f"among all {total} rows", part, where, rows.start)


def _cut(array: Any, rows: range) -> Any:
    if not isinstance(array, QTensor):
        return array[rows.start : rows.stop]
    if not isinstance(array.format, RowFormat) or len(array.shape) != 2:
        raise array.error(f"only a matrix in a GGUF format can be cut into rows, not {array}")
    data = array.parts["data"][rows.start : rows.stop]
    return QTensor(array.format, (len(rows), array.width), {"data": data}, array.name)


def _outputs(returned: Any) -> Outputs:
    """Copies, since a kernel may return the same buffer each time."""
    outputs = returned if isinstance(returned, tuple | list) else (returned,)
    try:
        return tuple(on_the_host(output).copy() for output in outputs)
    except KernelFault as fault:
        raise QrefError(str(fault)) from None


def _compare(first: Outputs, when: str, second: Outputs, then: str, first_row: int = 0) -> None:
    __tracebackhide__ = True
    kinds = [", ".join(f"{a.dtype} {list(a.shape)}" for a in side) for side in (first, second)]
    if kinds[0] != kinds[1]:
        raise AssertionError(f"The output is {kinds[0]} {when}, and {kinds[1]} {then}.")
    for output, (one, other) in enumerate(zip(first, second, strict=True)):
        differs = np.asarray(bits_of(one) != bits_of(other))
        if differs.any():
            at = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
            index = [at[0] + first_row, *at[1:]] if at else []
            which = f" of output {output}" if len(first) > 1 else ""
            was, now = with_bits(one[at]), with_bits(other[at])
            raise AssertionError(
                f"Element {index}{which} is {was} {when}, and {now} {then}. "
                f"{np.count_nonzero(differs):,} of {differs.size:,} elements differ."
            )
