"""Mistakes that real runtimes have made in multiplying by quantized weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qref.arguments.matmul import plan_matmul
from qref.conformance.case import Kernel, Mistake
from qref.errors import UnsupportedError
from qref.formats import BlockFormat, PlainFormat, QTensor, ScaledCodes, all_formats, row_formats
from qref.formats.selection import select
from qref.formats.tensor import host_bytes
from qref.numerics import FLOAT16, FLOAT32, Array, bits_of, cast
from qref.numerics.int8 import INT8_BLOCK, quantize_activations
from qref.ops.dequantize import dequantize
from qref.ops.matmul import matmul

_EVERY_FORMAT = tuple(format.name for format in all_formats())
_IN_ROWS = tuple(format.name for format in row_formats())


def _in_each_product(wrong_total: Callable[..., Array]) -> Kernel:
    """A matmul around `wrong_total(x, w, **precision)`: [M, K], [N, K] -> [M, N], before bias."""

    def kernel(
        x: Array, w: Any, bias: Array | None = None, dtype: object = None, **precision: Any
    ) -> Array:
        plan = plan_matmul(x, w, bias=bias, dtype=dtype, **precision)
        x, total = x.reshape(plan.rows, plan.width), np.zeros((plan.rows, plan.columns), np.float32)
        for product in plan.products():
            rows, weights = np.array(product.rows), np.array(product.weight_rows)
            own = wrong_total(x[rows], select(product.part.tensor, weights), **precision)
            total[np.ix_(rows, np.array(product.part.columns))] = own
        if bias is not None:
            total += cast(bias, FLOAT32)
        return cast(total, plan.dtype).reshape(plan.shape)

    return kernel


def _in_int8(formats: tuple[str, ...], error: Callable[[Array, Array, QTensor], Array]) -> Kernel:
    """A matmul whose int8 totals are off by `error(activation codes, their scales, w)`."""

    def wrong_total(x: Array, w: QTensor, **precision: Any) -> Array:
        total = matmul(x, w, dtype=FLOAT32, **precision)
        if precision.get("arithmetic") != "int8" or w.format.name not in formats or not w.width:
            return total
        return np.asarray(total + error(*quantize_activations(x), w))

    return _in_each_product(wrong_total)


def _decoded(w: QTensor) -> ScaledCodes:
    assert isinstance(w.format, BlockFormat)
    return w.format.scaled_codes(host_bytes(w))


def _parts_in_the_first_type(x: Array, w: Any, **options: Any) -> Array:
    if isinstance(w, tuple | list):
        rows, row_bytes = sum(part.rows for part in w), w[0].row_format.row_bytes(w[0].width)
        joined = np.concatenate([host_bytes(part).ravel() for part in w])
        data = np.append(joined, np.zeros(rows * row_bytes, np.uint8))[: rows * row_bytes]
        w = QTensor(w[0].format, (rows, w[0].width), {"data": data})
    return matmul(x, w, **options)


def _past_the_end_of_k(x: Array, w: QTensor, **precision: Any) -> Array:
    def overrun(rows: Array, extra: int) -> Array:
        """Each row with the `extra` elements that follow it in memory, and zeros after the last."""
        memory, length = np.append(rows, np.zeros(extra, rows.dtype)), rows.shape[1]
        places = length * np.arange(len(rows))[:, None] + np.arange(length + extra)
        return np.asarray(memory.take(places))

    extra = -w.width % 32
    data = overrun(host_bytes(w), w.row_format.row_bytes(extra))
    longer = QTensor(w.format, (w.rows, w.width + extra), {"data": data})
    return matmul(overrun(x, extra), longer, dtype=FLOAT32, **precision)


def _saturated_pairs(x_codes: Array, x_scales: Array, w: QTensor) -> Array:
    decoded = _decoded(w)
    shifted = decoded.codes.reshape(w.shape).astype(np.int32) + 128
    pairs = (x_codes[:, None, :] * shifted).reshape(len(x_codes), w.rows, -1, 16, 2).sum(axis=4)
    lost = (np.clip(pairs, -32768, 32767) - pairs).sum(axis=3)
    return np.asarray((lost * decoded.scales.reshape(w.rows, -1) * x_scales[:, None]).sum(axis=2))


def _float16_block_sums(x_codes: Array, x_scales: Array, w: QTensor) -> Array:
    decoded = _decoded(w)
    offsets = decoded.offsets
    if offsets is None:  # IQ1_S, whose codes are 8 * digit ± 1: ggml takes the ±1 for an offset
        offsets = decoded.scales * ((decoded.codes[:, ::INT8_BLOCK] + 4) % 8 - 4)
    code_sums = x_codes.reshape(len(x_codes), -1, INT8_BLOCK).sum(axis=2, dtype=np.int32)
    sums = x_scales * code_sums.astype(np.float32)
    error = cast(sums, FLOAT16) - sums
    return np.asarray((error[:, None] * offsets.reshape(w.rows, -1)).sum(axis=2))


def _decline_extremes(x: Array) -> None:
    """Outside float16's range, any float16 step gives zeros or infinities, which name nothing."""
    largest = np.abs(cast(x, FLOAT32)).max(initial=0, where=np.isfinite(x))
    if largest and not 0 < cast(np.asarray(largest), FLOAT16) < np.inf:
        raise UnsupportedError("activations outside float16's range")


def _float16_running_sum(x: Array, w: QTensor, **precision: Any) -> Array:
    _decline_extremes(x)
    total, step = np.zeros((len(x), w.rows), FLOAT16), max(w.row_format.block_size, 32)
    for start in range(0, w.width, step):
        k = slice(start, start + step)
        total += matmul(x[:, k], select(w, slice(None), k), dtype=FLOAT16, **precision)
    return total


def _tf32_operands(x: Array, w: QTensor, **precision: Any) -> Array:
    def cut(values: Array) -> Array:
        return (bits_of(cast(values, FLOAT32)) & 0xFFFF_E000).view(FLOAT32)

    if precision.get("arithmetic", "ieee") != "ieee":
        return matmul(x, w, dtype=FLOAT32, **precision)
    return matmul(cut(x), cut(dequantize(w, precision.get("compute_dtype", FLOAT32))))


def _whole_tiles_only(x: Array, w: Any, **options: Any) -> Array:
    _decline_extremes(x)
    out = matmul(x, w, **options)
    out[..., out.shape[-1] // 64 * 64 :] = 0
    return out


def _nothing_from_64_rows_on(x: Array, w: Any, **options: Any) -> Array:
    out = matmul(x, w, **options)
    return np.zeros_like(out) if plan_matmul(x, w, **options).rows >= 64 else out


_CODEBOOK_BYTES = ("iq4_nl", "iq4_xs")
_USING_BLOCK_SUMS = ("q4_1", "q5_1", "q4_k", "q5_k", "iq1_s")

MISTAKES = (
    Mistake(
        "fused-rows-mixed-types",
        wrong="The packed rows of a fused projection are joined and decoded in the first's format.",
        symptom="The first part's columns are right, and those of other formats are not.",
        fix="Multiply each part in its own format, and join the outputs.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=_IN_ROWS,
        kernels={"matmul": _parts_in_the_first_type},
    ),
    Mistake(
        "k-tail-unbounded",
        wrong="The last tile of 32 along K is not cut short, and adds the memory that follows.",
        symptom="Results are right only when K is a multiple of 32.",
        fix="Count products past K as zero.",
        source="https://github.com/ml-explore/mlx/pull/3912",
        subjects=tuple(format.name for format in all_formats() if isinstance(format, PlainFormat)),
        kernels={"matmul": _in_each_product(_past_the_end_of_k)},
    ),
    Mistake(
        "int16-pair-saturation",
        wrong="Weight codes are shifted by 128, and pairs of products saturate at int16.",
        symptom="Results are wrong where two large weights meet two large activations.",
        fix="Keep the integer dot exact: widen to 32 bits, or move the weight's sign instead.",
        source="https://github.com/ikawrakow/ik_llama.cpp/pull/427",
        subjects=_CODEBOOK_BYTES,
        kernels={"matmul": _in_int8(_CODEBOOK_BYTES, _saturated_pairs)},
    ),
    Mistake(
        "q8_1-sum-overflows",
        wrong="The sum of each 32 activations is kept in float16, and multiplies the minimums.",
        symptom="Infinity or NaN from finite inputs, once 32 activations add up to 65,520.",
        fix="Keep the integer sum of the codes, and apply the scale in float32.",
        source="https://github.com/ikawrakow/ik_llama.cpp/pull/1659",
        subjects=_USING_BLOCK_SUMS,
        kernels={"matmul": _in_int8(_USING_BLOCK_SUMS, _float16_block_sums)},
    ),
    Mistake(
        "f16-accumulator",
        wrong="The running sum is float16.",
        symptom="Three digits at best, and infinity past 65,504, even in a float32 result.",
        fix="Accumulate in float32, and round once at the end.",
        source="https://github.com/ggml-org/llama.cpp/pull/13607",
        subjects=_IN_ROWS,
        kernels={"matmul": _in_each_product(_float16_running_sum)},
    ),
    Mistake(
        "tf32-operands",
        wrong="float32 operands go through tensor cores as TF32, which keeps 10 fraction bits.",
        symptom="Three digits where seven are due, often only in the kernel for many rows.",
        fix='Ask for true float32: in Triton, tl.dot(a, b, input_precision="ieee").',
        source="https://triton-lang.org/main/python-api/generated/triton.language.dot.html",
        subjects=_EVERY_FORMAT,
        kernels={"matmul": _in_each_product(_tf32_operands)},
        is_reported=False,
    ),
    Mistake(
        "smem-over-limit-silent",
        wrong="From 64 rows on, a launch wants too much shared memory and fails unchecked.",
        symptom="63 rows are right. 64 come back unwritten, and suspiciously fast.",
        fix="Choose a tile that fits the device, and check the result of every launch.",
        source="https://github.com/pytorch/ao/pull/942",
        subjects=_EVERY_FORMAT,
        kernels={"matmul": _nothing_from_64_rows_on},
    ),
    # Last: with N below 64 it leaves nothing but zeros, and so would claim a failed launch too.
    Mistake(
        "grid-floor-division",
        wrong="The grid has N / 64 columns rounded down, so a last partial tile is not written.",
        symptom="The last N % 64 columns keep what the buffer held. Below 64, all of them do.",
        fix="Round the grid up, and bound the last tile.",
        source="https://github.com/ml-explore/mlx/issues/4250",
        subjects=_EVERY_FORMAT,
        kernels={"matmul": _whole_tiles_only},
    ),
)
