"""Mistakes that real runtimes have made in decoding GGML formats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import with_parts
from qref.conformance.case import Kernel, Mistake
from qref.conformance.inputs.row_weights import by_scale, scales_of
from qref.formats import BlockFormat, QTensor, RowFormat, ScaledCodes, row_formats
from qref.formats.bits import centred, unpack, widen
from qref.formats.codebooks import look_up
from qref.numerics import FLOAT16, Array, bits_of, cast
from qref.ops.dequantize import dequantize

_FREETOKEN = "https://github.com/FlashML-org/FreeToken/pull/131"


def kernels_around(wrong_dequantize: Callable[[QTensor, object], Array]) -> dict[str, Kernel]:
    """A wrong `dequantize`, and the `gather` that takes rows of its result."""

    def gather(w: QTensor, ids: Array, dtype: object) -> Array:
        return wrong_dequantize(w, dtype).take(ids, axis=0)

    return {"dequantize": wrong_dequantize, "gather": gather}


def decoding_kernels(spoil: Callable[[Array, ScaledCodes], ScaledCodes]) -> dict[str, Kernel]:
    """Kernels that decode by `spoil(blocks, what they rightly decode to)`."""

    def wrong_dequantize(w: QTensor, dtype: object) -> Array:
        right = w.format
        assert isinstance(right, BlockFormat)
        wrong = replace(right, decode=lambda blocks: spoil(blocks, right.decode(blocks)))
        return dequantize(QTensor(wrong, w.shape, w.parts), dtype)

    return kernels_around(wrong_dequantize)


def _reading(misread: Callable[[RowFormat, Array], Array]) -> dict[str, Kernel]:
    """Kernels that rightly decode `misread(format, a copy of the blocks)`."""

    def wrong_dequantize(w: QTensor, dtype: object) -> Array:
        blocks = by_scale(w.row_format, w.parts["data"].copy())
        return dequantize(with_parts(w, data=misread(w.row_format, blocks)), dtype)

    return kernels_around(wrong_dequantize)


def _centred_codes(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    return ScaledCodes(centred(right.codes, 8), right.scales)


def _adjacent_nibbles(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    return replace(right, codes=unpack(blocks["qs"], 4).astype(np.int8))


def _sequential_scales(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    bits = unpack(blocks["scales"], 1).reshape(-1, 8, 2, 6)
    records = widen(np.packbits(bits, axis=3, bitorder="little")[..., 0])
    scales, minimums = records[:, :, 0], records[:, :, 1]
    return ScaledCodes(right.codes, widen(blocks["d"]) * scales, -widen(blocks["dmin"]) * minimums)


def _adjacent_five_bits(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    codes = unpack(blocks["qs"], 4) + 16 * unpack(blocks["qh"], 1)
    return replace(right, codes=centred(codes, 16 if right.offsets is None else 0))


def _high_bits_of_lower_lanes(format: RowFormat, blocks: Array) -> Array:
    high = format.parse(blocks)["qh"]
    high[:, 16:32], high[:, 48:64] = high[:, 0:16], high[:, 32:48]
    return blocks


def _short_blocks(format: RowFormat, blocks: Array) -> Array:
    places = 106 * np.arange(len(blocks))[:, None] + np.arange(format.block_bytes)
    return blocks.reshape(-1).take(places)


def _adjacent_fp4(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    return replace(right, codes=look_up("fp4_doubled", unpack(blocks["qs"], 4)))


def _halved(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    return replace(right, scales=right.scales / 2)


def _scales_in_transposed_order(w: QTensor, dtype: object) -> Array:
    """What is left after transposing the packed tensor, decoding it and transposing back."""
    assert isinstance(w.format, BlockFormat)
    right = w.format.scaled_codes(w.parts["data"])
    row, column = np.indices((w.rows, w.width))
    scales = right.scales[(column * w.rows + row) // w.format.block_size, 0]
    return cast(right.codes.reshape(scales.shape) * scales, dtype).reshape(w.shape)


def _subnormals_zeroed(format: RowFormat, blocks: Array) -> Array:
    def zeroed(halves: Array) -> Array:
        bits = bits_of(halves)
        return np.where(bits & 0x7C00, bits, bits & 0x8000)

    if format.name == "f16":
        return zeroed(blocks.view(FLOAT16)).view(np.uint8)
    for scale in scales_of(format):
        scale.write(blocks, zeroed(scale.read(blocks)))
    return blocks


def _a_value_for_each_byte(w: QTensor, dtype: object) -> Array:
    data = w.parts["data"]
    return cast(widen(data), dtype).reshape(*w.shape[:-1], data.shape[1])


_WITH_FLOAT16_SCALES = tuple(
    format.name
    for format in row_formats()
    if any(scale.dtype == FLOAT16 for scale in scales_of(format))
)

MISTAKES = (
    Mistake(
        "q4k-centred-codes",
        wrong="Codes are centred as in Q4_0, d * scale * (code - 8), and the minimum is unused.",
        symptom="Weights of a plausible size, with each group of 32 shifted by its own amount.",
        fix="Q4_K codes are unsigned, 0 to 15: value = (d * scale) * code - (dmin * minimum).",
        source=_FREETOKEN,
        subjects=("q4_k",),
        kernels=decoding_kernels(_centred_codes),
    ),
    Mistake(
        "q4k-nibbles-adjacent",
        wrong="The two nibbles of a byte of qs are taken for neighbours, elements 2i and 2i + 1.",
        symptom="Weights have the right distribution, and the model writes nonsense.",
        fix="Each run of 32 bytes holds 64 elements. Byte i has element i in its low nibble and "
        "element i + 32, which belongs to the next group and its scale, in its high nibble.",
        source=_FREETOKEN,
        subjects=("q4_k",),
        kernels=decoding_kernels(_adjacent_nibbles),
    ),
    Mistake(
        "q4k-scales-sequential",
        wrong="The 12 bytes of scales are read as eight consecutive 12-bit (scale, minimum) pairs.",
        symptom="The first group of each block has the right scale, and the others do not.",
        fix="For j < 4, scale j and minimum j are the low 6 bits of bytes j and j + 4. For j >= 4 "
        "their low 4 bits are the low and high nibble of byte j + 4, and their top 2 bits are "
        "the top 2 bits of bytes j - 4 and j.",
        source="https://github.com/paiml/trueno/issues/182",
        subjects=("q4_k", "q5_k"),
        kernels=decoding_kernels(_sequential_scales),
    ),
    Mistake(
        "q5-adjacent-order",
        wrong="Byte j of qs is taken for elements 2j and 2j + 1, with bits 2j and 2j + 1 of qh.",
        symptom="Weights have the right range and the wrong order. An all-zero block looks right.",
        fix="The low nibble of byte j is element j, with bit j of qh. The high nibble is element "
        "j + 16, with bit j + 16.",
        source="https://github.com/paiml/aprender/pull/1656",
        subjects=("q5_0", "q5_1"),
        kernels=decoding_kernels(_adjacent_five_bits),
    ),
    Mistake(
        # The source has a stray term in the index into qh. This is the simplest of its kind.
        "q6k-high-bits-lane",
        wrong="Lanes 16 to 31 take their top two bits from the bytes of qh of lanes 0 to 15.",
        symptom="Half of the weights are right, so the output still correlates with the truth.",
        fix="In each half of a block, byte i of qh (0 to 31) serves elements i, i + 32, i + 64 "
        "and i + 96, with shifts 0, 2, 4 and 6.",
        source=_FREETOKEN,
        subjects=("q6_k",),
        kernels=_reading(_high_bits_of_lower_lanes),
    ),
    Mistake(
        "iq3s-block-short",
        wrong="Blocks are taken to be 106 bytes apart, leaving out the 4 bytes of scales.",
        symptom="The first block of a tensor is right, and the rest are noise.",
        fix="An IQ3_S block of 256 values takes 110 bytes.",
        source=_FREETOKEN,
        subjects=("iq3_s",),
        kernels=_reading(_short_blocks),
    ),
    Mistake(
        "mxfp4-nibbles-adjacent",
        wrong="Byte j is taken for elements 2j and 2j + 1, as other containers pack MXFP4.",
        symptom="Each block has the right values in the wrong order.",
        fix="In GGUF the low nibble of byte j is element j, and the high nibble element j + 16.",
        source="https://github.com/kekzl/imp/pull/567",
        subjects=("ggml.mxfp4",),
        kernels=decoding_kernels(_adjacent_fp4),
    ),
    Mistake(
        "mxfp4-half-magnitude",
        wrong="True E2M1 values are multiplied by the scale meant for doubled ones, 2^(e - 128).",
        symptom="Every weight is half its size, and cosine similarity is exactly 1.",
        fix="Use values 0 to 6 with 2^(e - 127), or doubled values 0 to 12 with 2^(e - 128).",
        source="https://github.com/tinygrad/tinygrad/pull/14866",
        subjects=("ggml.mxfp4",),
        kernels=decoding_kernels(_halved),
    ),
    Mistake(
        "f16-subnormal-scale-zeroed",
        wrong="A float16 whose exponent bits are all zero is converted to zero.",
        symptom="Blocks with a scale below 2^-14 vanish. Tests with tame scales pass.",
        fix="A subnormal float16 is its fraction bits times 2^-24.",
        source="https://github.com/kvark/meganeura/pull/184",
        subjects=("f16", *_WITH_FLOAT16_SCALES),
        kernels=_reading(_subnormals_zeroed),
    ),
    Mistake(
        "transpose-leaves-block-scales",
        wrong="A transpose moves the codes, and scales are then found by the new row-major order.",
        symptom="Most weights have another block's scale. Transposing twice looks right.",
        fix="Keep for each element the scale of the block that it was quantized in.",
        source="https://github.com/tracel-ai/burn/issues/5278",
        subjects=("q8_0", "q4_0"),
        kernels=kernels_around(_scales_in_transposed_order),
    ),
    Mistake(
        "plain-floats-as-bytes",
        wrong="A float tensor kept in a byte buffer is read as one value for each byte.",
        symptom="The one unquantized tensor of a model comes out two or four times too wide.",
        fix="View the bytes as the stored float type first.",
        source=_FREETOKEN,
        subjects=("f32", "f16", "bf16"),
        kernels=kernels_around(_a_value_for_each_byte),
    ),
)
