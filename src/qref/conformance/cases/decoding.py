"""Cases for `dequantize` and `gather`, for every format and every dtype that it decodes to."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qref.conformance import numbers
from qref.conformance.blocks import (
    Scale,
    as_blocks,
    as_tensor,
    field_bits,
    has_few_cases,
    keeping_scales,
    lone_bytes,
    neutral_blocks,
    ordinary_blocks,
    ordinary_tensor,
    scales_of,
    with_ordinary_scales,
)
from qref.conformance.calling import call_kernel
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.provenance import explain_element, explain_misreading
from qref.conformance.recipes import MANY
from qref.formats import BlockFormat, PlainFormat, QTensor, RowFormat, row_formats
from qref.formats.codebooks import codebook
from qref.numerics import FLOAT16, FLOAT32, Array, bits_of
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


def cases(formats: Sequence[RowFormat] = row_formats()) -> Iterator[Case]:
    for operation, recipes_for in ((DEQUANTIZE, _dequantize_recipes), (GATHER, _gather_recipes)):
        for format in formats:
            recipes = list(recipes_for(format))
            for dtype in format.output_dtypes:
                for name, purpose, make, large, isolates in recipes:
                    if _is_wanted(format, dtype, name, large):
                        make_call = partial(_call, make, dtype)
                        subject, variant = format.name, dtype.name
                        yield Case(
                            operation, subject, variant, name, purpose, make_call, large, isolates
                        )


def _is_wanted(format: RowFormat, dtype: DType, name: str, large: bool) -> bool:
    """The default dtype shows every bit, so the large cases need no other."""
    if dtype == format.output_dtypes[0]:
        return not (large and has_few_cases(format) and format.block_size > 32)
    return name in ("wide-scales", "awkward-values") if has_few_cases(format) else not large


def _call(
    make: Callable[[Generator], QTensor | tuple[QTensor, Array]], dtype: DType, generator: Generator
) -> Call:
    made = make(generator)
    inputs = {"w": made} if isinstance(made, QTensor) else {"w": made[0], "ids": made[1]}
    return Call({**inputs, "dtype": dtype})


def _step(format: RowFormat) -> int:
    """The width of a short row: one block, or a few plain values."""
    return 13 if isinstance(format, PlainFormat) else format.block_size


def _dequantize_recipes(format: RowFormat) -> Iterator[_Recipe]:
    def shaped(name: str, purpose: str, *shape: int, large: bool = False) -> _Recipe:
        return _Recipe(name, purpose, lambda random: ordinary_tensor(format, random, *shape), large)

    step = _step(format)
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
    yield _Recipe("strided", "Rows with gaps between them.", partial(_strided, format))
    if isinstance(format, BlockFormat):
        purpose = "Each byte of codes takes all 256 values, and every codebook entry is used."
        yield _Recipe("every-code", purpose, partial(_every_code, format))
    if any(scale.dtype == FLOAT16 for scale in scales_of(format)):
        # Each of the two needs 65,536 blocks, so one case does for both in half the time.
        purpose = "More than 65,535 rows, in which each float16 scale takes every bit pattern."
        yield _Recipe("many-rows", purpose, partial(_every_float16_scale, format), large=True)
    else:
        yield shaped("many-rows", "More than 65,535 rows.", MANY, step, large=True)


def _strided(format: RowFormat, generator: Generator) -> QTensor:
    """Columns cut from a wider matrix, without a copy."""
    step = _step(format)
    wider = ordinary_tensor(format, generator, 5, 5 * step).parts["data"]
    start = 0 if format.header else format.row_bytes(step)
    data = wider[:, start : start + format.row_bytes(3 * step)]
    return QTensor(format, (5, 3 * step), {"data": data})


def _field_recipes(format: BlockFormat) -> Iterator[_Recipe]:
    scale_bits = {scale.name: scale.bits.ravel() for scale in scales_of(format)}
    taken = np.concatenate(list(scale_bits.values()))
    code_bits = {field.name: np.setdiff1d(bits, taken) for field, bits in field_bits(format)}
    for name, bits in (code_bits | scale_bits).items():
        purpose = f"Only {name} varies. Other floats are 1, and other integers have every bit set."
        yield _Recipe(f"field-{name}", purpose, partial(_one_field, format, bits), isolates=name)


def _one_field(format: RowFormat, bits: Array, generator: Generator) -> QTensor:
    count = 32  # enough to tell the positions of a block apart, even with one-bit codes
    mask = np.packbits(np.isin(np.arange(8 * lone_bytes(format)), bits), bitorder="little")
    varied, still = ordinary_blocks(format, generator, count), neutral_blocks(format, count)
    return as_tensor(format, varied & mask | still & ~mask, rows=4)


def _every_code(format: BlockFormat, generator: Generator) -> QTensor:
    # A block holds at least 32 indices, so a large codebook's entries come up 16 times each.
    count = max(256, len(codebook(format.codebook)) // 2 if format.codebook else 0)
    blocks = generator.permutations(count, lone_bytes(format)).astype(np.uint8)
    return as_tensor(format, with_ordinary_scales(format, generator, blocks), rows=16)


def _scale_recipes(format: BlockFormat) -> Iterator[_Recipe]:
    for scale in scales_of(format):
        name = scale.name
        if scale.is_byte:
            purpose = f"{name} takes all 256 values."
            yield _Recipe(f"{name}-every-value", purpose, partial(_every_byte_scale, format, scale))
        else:
            purpose = f"Only {name} varies: zeros, subnormals and the largest finite values."
            yield _Recipe(f"{name}-edges", purpose, partial(_edges, format, scale), isolates=name)
            purpose = f"{name} is infinite or NaN."
            yield _Recipe(f"{name}-non-finite", purpose, partial(_non_finite, format, scale))
    purpose = "Scales of every size, so that results round, overflow and vanish."
    yield _Recipe(
        "wide-scales", purpose, lambda random: keeping_scales(format, _wide(format, random), 8)
    )


def _edges(format: RowFormat, scale: Scale, generator: Generator) -> QTensor:
    values = numbers.edges(scale.dtype)[:, None]
    blocks = neutral_blocks(format, len(values))
    for each in scales_of(format):  # another scale is zero, or it would drown the subnormals
        each.write(blocks, values if each is scale else np.zeros((), each.dtype))
    return keeping_scales(format, blocks)


def _non_finite(format: RowFormat, scale: Scale, generator: Generator) -> QTensor:
    values = numbers.non_finite(scale.dtype)[:, None]
    blocks = ordinary_blocks(format, generator, len(values))
    scale.write(blocks, values)
    return keeping_scales(format, blocks)


def _every_byte_scale(format: RowFormat, scale: Scale, generator: Generator) -> QTensor:
    blocks = generator.bytes(256, format.block_bytes)
    scale.write(blocks, generator.permutations(256, len(scale.bits)).astype(np.uint8))
    return as_tensor(format, blocks, rows=4)


def _every_float16_scale(format: RowFormat, generator: Generator) -> QTensor:
    """A block to a row. With two scales, neither may hide the other.

    So infinities and NaNs come first, for one scale at a time. Then the finite values come in
    pairs with the same exponent. Three ordinary rows end the tensor.
    """
    every, scales = bits_of(numbers.every_value(FLOAT16)), scales_of(format)
    is_finite = every & 0x7C00 != 0x7C00
    finite, non_finite = every[is_finite], every[~is_finite]

    parts = []
    for scale in scales:
        parts.append(ordinary_blocks(format, generator, len(non_finite)))
        scale.write(parts[-1], non_finite[:, None])
    parts.append(generator.bytes(len(finite), lone_bytes(format)))
    for which, scale in enumerate(scales):
        partners = finite ^ 0x155 ^ (finite & 1) << 15  # another fraction; at times another sign
        scale.write(parts[-1], (partners if which else finite)[:, None])
    blocks = np.vstack([*parts, ordinary_blocks(format, generator, 3)])
    return as_tensor(format, blocks, rows=len(blocks))


def _wide(format: RowFormat, generator: Generator) -> Array:
    """128 blocks with finite scales of any size. Each scale's edges are among them."""
    blocks = generator.bytes(128, lone_bytes(format))
    for scale in scales_of(format):
        if not scale.is_byte:
            values, edges = numbers.finite(generator, scale.dtype, 128), numbers.edges(scale.dtype)
            values[generator.permutations(128)[: len(edges)]] = edges
            scale.write(blocks, values[:, None])
    return blocks


def _plain_recipes(format: PlainFormat) -> Iterator[_Recipe]:
    def holding(name: str, purpose: str, values: Callable[[DType], Array]) -> _Recipe:
        return _Recipe(name, purpose, lambda _: as_tensor(format, as_blocks(values(format.dtype))))

    if _has_infinities(format):
        purpose = "Zeros, subnormals and the largest finite values."
        yield holding("edges", purpose, numbers.edges)
        yield holding("non-finite", "Infinities, and NaNs with payloads.", numbers.non_finite)
    if format.block_bytes <= 2:
        yield holding("every-value", "Every bit pattern.", numbers.every_value)
    else:
        purpose = "Ties of each output type, up to overflow, and the values on either side of them."
        yield holding("near-ties", purpose, numbers.near_ties)


def _has_infinities(format: PlainFormat) -> bool:
    return format.dtype.kind != "i" and format.block_bytes > 1


def _awkward_rows(format: RowFormat, generator: Generator) -> tuple[QTensor, Array]:
    """A table of the values that are hardest to convert, with each row asked for once."""
    if not isinstance(format, PlainFormat):
        wild = [scale for scale in scales_of(format) if not scale.is_byte]
        tensors = [_non_finite(format, scale, generator) for scale in wild]
        parts = [_wide(format, generator), *(w.parts["data"] for w in tensors)]
    else:
        parts = [generator.bytes(1024, format.block_bytes)]
        if format.block_bytes > 2:
            parts.append(as_blocks(numbers.near_ties(format.dtype)))
        if _has_infinities(format):
            parts += [as_blocks(kind(format.dtype)) for kind in (numbers.edges, numbers.non_finite)]
    blocks = np.vstack([part.reshape(-1, lone_bytes(format)) for part in parts])
    blocks = np.vstack([blocks, blocks[: -len(blocks) % 4]])
    w = keeping_scales(format, blocks, rows=4)
    return w, np.arange(w.rows, dtype=np.int64).reshape(-1, 4)[:, [2, 0, 3, 1]].ravel()


def _gather_recipes(format: RowFormat) -> Iterator[_Recipe]:
    step = _step(format)

    def rows(name: str, purpose: str, ids: object, dtype: str = "int64") -> _Recipe:
        def make(generator: Generator) -> tuple[QTensor, Array]:
            return ordinary_tensor(format, generator, 11, 3 * step), np.array(ids, dtype)

        return _Recipe(name, purpose, make)

    def strided(generator: Generator) -> tuple[QTensor, Array]:
        return _strided(format, generator), np.array([4, 1, 0, 1, 3, 1], np.int64)[::2]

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
    yield _Recipe("awkward-values", purpose, partial(_awkward_rows, format))
    yield _Recipe("high-ids", "Ids that do not fit in 16 bits.", high_ids, large=True)
    yield _Recipe("many-ids", "More than 65,535 ids.", many_ids, large=True)
