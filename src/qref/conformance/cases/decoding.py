"""Cases for `dequantize` and `gather`, for every format and every dtype that it decodes to."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs import decoding as inputs
from qref.conformance.inputs import numbers
from qref.conformance.inputs.recipes import MANY
from qref.conformance.inputs.row_weights import (
    as_blocks,
    as_tensor,
    field_bits,
    has_few_cases,
    ordinary_tensor,
    scales_of,
)
from qref.conformance.kernels.calling import call_kernel
from qref.conformance.provenance.blocks import explain_element, explain_misreading
from qref.formats import BlockFormat, PlainFormat, QTensor, RowFormat, row_formats
from qref.numerics import FLOAT16, FLOAT32, Array
from qref.numerics.dtypes import DType
from qref.ops.dequantize import dequantize, gather


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    w, ids = call.inputs["w"], call.inputs.get("ids")
    row = np.ravel_multi_index(at[:-1], w.shape[:-1]) if ids is None else ids[at[:-1]]
    remarks = explain_element(w, int(row), at[-1])
    if kernel is None:
        return remarks

    def decode(probes: QTensor) -> Array:
        every_row = {} if ids is None else {"ids": np.arange(probes.rows)}
        return call_kernel(kernel, Call({"w": probes, **every_row, "dtype": FLOAT32}))[0]

    return remarks + explain_misreading(w.row_format, at[-1] % w.row_format.block_size, decode)


def _block_size(call: Call) -> int:
    return int(call.inputs["w"].format.block_size)


DEQUANTIZE = Operation("dequantize", dequantize, _block_size, _explain)
GATHER = Operation("gather", gather, _block_size, _explain)


class _Recipe(NamedTuple):
    """A case before its dtype is chosen. `make` gives the tensor, or the tensor and row ids."""

    name: str
    purpose: str
    make: Callable[[Generator], QTensor | tuple[QTensor, Array]]
    large: bool = False
    isolates: str | None = None

    def call(self, dtype: DType, generator: Generator) -> Call:
        made = self.make(generator)
        arrays = {"w": made} if isinstance(made, QTensor) else {"w": made[0], "ids": made[1]}
        return Call({**arrays, "dtype": dtype})


def cases(formats: Sequence[RowFormat] = row_formats()) -> Iterator[Case]:
    for format in formats:
        yield from _cases_of(DEQUANTIZE, format, list(_dequantize_recipes(format)))
    for format in formats:
        yield from _cases_of(GATHER, format, list(_gather_recipes(format)))


def _cases_of(
    operation: Operation, format: RowFormat, recipes: Sequence[_Recipe]
) -> Iterator[Case]:
    for dtype in format.output_dtypes:
        for recipe in recipes:
            if _is_wanted(format, dtype, recipe):
                names = (format.name, dtype.name, recipe.name, recipe.purpose)
                make = partial(recipe.call, dtype)
                yield Case(operation, *names, make, recipe.large, recipe.isolates)


def _is_wanted(format: RowFormat, dtype: DType, recipe: _Recipe) -> bool:
    """The first dtype shows every bit, so the large cases need no other."""
    is_first = dtype == format.output_dtypes[0]
    if not has_few_cases(format):
        return is_first or not recipe.large
    if not is_first:
        return recipe.name in ("wide-scales", "awkward-values")
    return not recipe.large or format.block_size <= 32


def _dequantize_recipes(format: RowFormat) -> Iterator[_Recipe]:
    def shaped(name: str, purpose: str, *shape: int, large: bool = False) -> _Recipe:
        def make(generator: Generator) -> QTensor:
            return ordinary_tensor(format, generator, *shape)

        return _Recipe(name, purpose, make, large)

    step = inputs.short_width(format)
    yield shaped("one-block", "The least there is to decode, with ordinary values.", 1, step)
    if isinstance(format, BlockFormat):
        yield from _field_recipes(format)
        yield from _scale_recipes(format)
    elif isinstance(format, PlainFormat):
        yield from _plain_recipes(format)
    yield shaped("one-axis", "A vector.", 3 * step)
    yield shaped("three-axes", "A stack of matrices.", 2, 3, 2 * step)
    yield shaped("ragged", "Odd counts of rows and blocks, which fill no tile.", 7, 11 * step)
    yield shaped("long-row", "A row longer than any tile.", 1, (16_384 // step + 3) * step)
    yield shaped("no-rows", "An empty tensor.", 0, 2 * step)
    yield shaped("no-columns", "Rows with nothing in them.", 3, 0)
    yield _Recipe("strided", "Rows with gaps between them.", partial(inputs.strided, format))
    if isinstance(format, BlockFormat):
        purpose = "Each byte of codes takes all 256 values, and every codebook entry is used."
        yield _Recipe("every-code", purpose, partial(inputs.every_code, format))
    if any(scale.dtype == FLOAT16 for scale in scales_of(format)):
        # Each of the two needs 65,536 blocks, so one case does for both in half the time.
        purpose = "More than 65,535 rows, in which each float16 scale takes every bit pattern."
        yield _Recipe("many-rows", purpose, partial(inputs.every_float16_scale, format), large=True)
    else:
        yield shaped("many-rows", "More than 65,535 rows.", MANY, step, large=True)


def _field_recipes(format: BlockFormat) -> Iterator[_Recipe]:
    scale_bits = {scale.name: scale.bits.ravel() for scale in scales_of(format)}
    taken = np.concatenate(list(scale_bits.values()))
    code_bits = {field.name: np.setdiff1d(bits, taken) for field, bits in field_bits(format)}
    for name, bits in (code_bits | scale_bits).items():
        purpose = f"Only {name} varies. Other floats are 1, and other integers have every bit set."
        yield _Recipe(
            f"field-{name}", purpose, partial(inputs.one_field, format, bits), isolates=name
        )


def _scale_recipes(format: BlockFormat) -> Iterator[_Recipe]:
    for scale in scales_of(format):
        name = scale.name
        if scale.is_byte:
            purpose = f"{name} takes all 256 values."
            yield _Recipe(
                f"{name}-every-value", purpose, partial(inputs.every_byte_scale, format, scale)
            )
        else:
            purpose = f"Only {name} varies: zeros, subnormals and the largest finite values."
            yield _Recipe(
                f"{name}-edges", purpose, partial(inputs.edge_scales, format, scale), isolates=name
            )
            purpose = f"{name} is infinite or NaN."
            yield _Recipe(
                f"{name}-non-finite", purpose, partial(inputs.non_finite_scales, format, scale)
            )
    purpose = "Scales of every size, so that results round, overflow and vanish."
    yield _Recipe("wide-scales", purpose, partial(inputs.wide_scales, format))


def _plain_recipes(format: PlainFormat) -> Iterator[_Recipe]:
    def holding(name: str, purpose: str, values: Callable[[DType], Array]) -> _Recipe:
        return _Recipe(name, purpose, lambda _: as_tensor(format, as_blocks(values(format.dtype))))

    if inputs.has_infinities(format):
        purpose = "Zeros, subnormals and the largest finite values."
        yield holding("edges", purpose, numbers.edges)
        yield holding("non-finite", "Infinities, and NaNs with payloads.", numbers.non_finite)
    if format.block_bytes <= 2:
        yield holding("every-value", "Every bit pattern.", numbers.every_value)
    else:
        purpose = "Ties of each output type, up to overflow, and the values on either side of them."
        yield holding("near-ties", purpose, numbers.near_ties)


def _gather_recipes(format: RowFormat) -> Iterator[_Recipe]:
    step = inputs.short_width(format)

    def rows(name: str, purpose: str, ids: object, dtype: str = "int64") -> _Recipe:
        def make(generator: Generator) -> tuple[QTensor, Array]:
            return ordinary_tensor(format, generator, 11, 3 * step), np.array(ids, dtype)

        return _Recipe(name, purpose, make)

    def strided(generator: Generator) -> tuple[QTensor, Array]:
        return inputs.strided(format, generator), np.array([4, 1, 0, 1, 3, 1], np.int64)[::2]

    def high_ids(generator: Generator) -> tuple[QTensor, Array]:
        ids = np.array([65_535, 0, 32_768, 65_536, 255, MANY - 1, 256, 32_767], np.int64)
        return ordinary_tensor(format, generator, MANY, step), ids

    def many_ids(generator: Generator) -> tuple[QTensor, Array]:
        return ordinary_tensor(format, generator, 251, step), generator.integers(0, 251, MANY)

    yield rows("one-id", "One row from the middle of a table.", [4])
    yield rows("shuffled", "Every row once, out of order.", [10, 3, 7, 0, 9, 1, 5, 8, 2, 6, 4])
    yield rows("repeated", "More ids than rows, with repeats.", [5, 5, 0, 10, 5, 10, 0] * 3)
    yield rows("two-axes", "Ids for a batch of sequences.", [[1, 9, 4], [10, 0, 1]])
    yield rows("int32-ids", "Ids of 32 bits.", [7, 0, 10, 2, 3], "int32")
    yield rows("no-ids", "No rows at all.", [])
    yield _Recipe("strided", "Gaps between the rows, and between the ids.", strided)
    purpose = "Values that round, overflow, vanish or are NaN."
    yield _Recipe("awkward-values", purpose, partial(inputs.awkward_rows, format))
    yield _Recipe("high-ids", "Ids that do not fit in 16 bits.", high_ids, large=True)
    yield _Recipe("many-ids", "More than 65,535 ids.", many_ids, large=True)
