"""What the cases of RoPE, norms, activations and routing share: shapes, values and ids.

A `Draw` makes one input array, so that one list of recipes serves every operation.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from qref.conformance.case import Bound, Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.wording import number
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, cast
from qref.numerics.dtypes import DType

Shape: TypeAlias = tuple[int, ...]
Draw: TypeAlias = Callable[[Generator, DType, Shape], Array]
Make: TypeAlias = Callable[..., Call]  # takes a dtype and a generator, and details by keyword

MANY = 65_539  # more than a grid's y or z axis can count, and no multiple of any tile


class Recipe(NamedTuple):
    """A case before its dtype is chosen."""

    name: str
    purpose: str
    make: Callable[[DType, Generator], Call]
    dtypes: Sequence[DType] = FLOATS
    large: bool = False


def cases_of(
    operation: Operation, subject: str, recipes: Iterable[Recipe], bound: Kernel
) -> Iterator[Case]:
    """`bound` takes the operation's arguments, and returns a `Bound` or one for each output."""

    def bounds(call: Call) -> Sequence[Bound | None]:
        found = call.to(bound)
        return [found] if isinstance(found, Bound) else list(found)

    recipes = list(recipes)
    for dtype in FLOATS:
        for name, purpose, make, dtypes, large in recipes:
            if dtype in dtypes:
                build = partial(make, dtype)
                yield Case(
                    operation, subject, dtype.name, name, purpose, build, large, bounds=bounds
                )


def ordinary(generator: Generator, dtype: DType, shape: Shape, exponent: int = 0) -> Array:
    """Either sign, from 2^(exponent - 6) up to 2^(exponent + 1)."""
    return cast(np.ldexp(numbers.ordinary(generator, FLOAT32, *shape), exponent), dtype)


def strided(generator: Generator, dtype: DType, shape: Shape, step: int = 1) -> Array:
    """Every other row of a wider array, starting at an odd column and taking each `step`th."""
    rows, *middle, width = shape
    wider = ordinary(generator, dtype, (2 * rows, *middle, width * step + 7))
    return wider[::2, ..., 3 : 3 + width * step : step]


def awkward(generator: Generator, dtype: DType, shape: Shape) -> Array:
    """Ordinary values, among which stand the zeros, the extremes, the infinities and NaNs."""
    values = ordinary(generator, dtype, shape)
    special = np.concatenate([numbers.edges(dtype), numbers.non_finite(dtype)])
    values.reshape(-1)[generator.permutations(values.size)[: len(special)]] = special
    return values


class _Layout(NamedTuple):
    name: str
    purpose: str
    shape: Shape
    draw: Draw = ordinary
    large: bool = False


_GAPS = "The inputs have gaps, and start at an odd element."

# For operations on rows. A kernel may be compiled for each width, so they are few.
_ROW_LAYOUTS = (
    _Layout("one-axis", "A single row, without an axis of rows.", (320,)),
    _Layout("width-1", "Rows of one element.", (3, 1)),
    _Layout("width-128", "Many short rows, as the heads of q and k are.", (67, 5, 128)),
    _Layout("width-1001", "An odd width, so that rows start at any alignment.", (3, 1001)),
    _Layout("width-4096", "A power of two.", (3, 4096)),
    _Layout("width-20000", "A row too long for one block's registers.", (2, 20_000)),
    _Layout("strided-rows", _GAPS, (5, 3, 320), strided),
    _Layout("strided-columns", _GAPS, (5, 320), partial(strided, step=2)),
    _Layout("no-rows", "There are no rows.", (0, 320)),
    _Layout("no-columns", "The rows are empty.", (3, 0)),
    _Layout("many-rows", "More than 65,535 rows.", (MANY, 7), large=True),
)


def row_layouts(call: Make, dtypes: Sequence[DType]) -> Iterator[Recipe]:
    """Each layout in each of `dtypes`, but the large one only in the last.

    `call` takes a `shape`, a `draw` for its first input and a `draw_other` for any second one.
    """
    for name, purpose, shape, draw, large in _ROW_LAYOUTS:
        make = partial(call, shape=shape, draw=draw, draw_other=draw)
        yield Recipe(name, purpose, make, dtypes[-1:] if large else dtypes, large)
    for source, target in ((BFLOAT16, FLOAT32), (FLOAT32, FLOAT16)):
        if source in dtypes:
            make = partial(call, dtype=target)
            yield Recipe(f"to-{target}", f"The result is {target}.", make, [source])


def inputs_at(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    """The element of each input that stands where an element of the output does."""
    arrays = call.arrays()
    shape = next(iter(arrays.values())).shape
    lines = [
        f"{name} = {number(np.broadcast_to(array, shape)[at])}"
        for name, array in arrays.items()
        if array.shape == shape[-array.ndim :]
    ]
    return [Remark("Fed by", ", ".join(lines))]
