"""Where a runtime may round, and what that does to the operands of a product."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from qref.conformance.bounds.estimate import ROUNDOFF, Estimate
from qref.conformance.replay.dump import Dump
from qref.formats import BlockFormat, PlainFormat, QTensor
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, as_dtype, cast
from qref.numerics.dtypes import DType

# ggml takes these formats' minimums times a float16 sum of the activations.
_WITH_FLOAT16_SUMS = ("q4_1", "q5_1")


@dataclass(frozen=True)
class Precision:
    """The declarations of a dump, with their defaults filled in."""

    dtype: DType  # of every result, and of the steps inside an operation
    operands: str  # what a matmul does to its operands
    cache: DType  # of attention's operands
    attention_sums: DType
    knows_types: bool = True  # the model is in the runtime's container, so its weights have these

    @classmethod
    def of(cls, dump: Dump, container: str) -> "Precision":
        counts = Counter(entry.dtype for entry in dump.entries.values())
        stated = dump.declared.get
        dtype = as_dtype(stated("precision", max(FLOATS, key=counts.__getitem__)))
        cache, sums = stated("cache", dtype), stated("attention-sums", FLOAT32)
        operands, same = stated("operands", str(dtype)), stated("container", container) == container
        return cls(dtype, operands, as_dtype(cache), as_dtype(sums), same)

    def declarations(self) -> dict[str, str]:
        return {
            "precision": str(self.dtype),
            "operands": self.operands,
            "cache": str(self.cache),
            "attention-sums": str(self.attention_sums),
        }

    @property
    def weight_dtype(self) -> DType:
        """What a decoded weight may be rounded to."""
        return FLOAT32 if self.operands in ("int8", "ggml") else as_dtype(self.operands)

    def activations(self, x: Estimate, w: QTensor) -> Estimate:
        """[rows, K] as the product with `w` meets it."""
        if self.operands in ("int8", "ggml") and not self.knows_types:
            return x.rounded(FLOAT16).rounded(BFLOAT16)  # the conversion may be in any plain type
        if self.operands == "ggml":
            return _as_ggml_rounds(x, w)
        if self.operands != "int8":
            return x.rounded(self.weight_dtype)
        if not isinstance(w.format, BlockFormat):
            return x.rounded(w.format.dtype) if isinstance(w.format, PlainFormat) else x
        # Half a step of the longest block, and float16 for a block's scale and for its sum.
        blocks = x.reshape(-1, w.format.block_size)
        half_step = blocks.size.max(axis=1, keepdims=True) / 254
        return blocks.widened(half_step).rounded(FLOAT16).rounded(FLOAT16).reshape(*x.value.shape)


def _as_ggml_rounds(x: Estimate, w: QTensor) -> Estimate:
    """The very roundings of ggml's CPU backend. Only a value next to a tie stays in doubt."""
    if isinstance(w.format, PlainFormat):
        return _really_rounded(x, w.format.dtype)
    is_q8_k = isinstance(w.format, BlockFormat) and w.format.block_size == 256
    if x.value.shape[1] % 32:
        raise w.error(f"ggml cannot multiply by {w.format}, so the dump's 'operands ggml' is wrong")
    blocks = x.reshape(-1, 256 if is_q8_k else 32)
    largest = np.abs(blocks.value).max(axis=1, keepdims=True)
    step = Estimate(largest, blocks.radius.max(axis=1, keepdims=True)) / 127
    divisor = Estimate(np.where(largest == 0, 1, step.value), step.radius)
    codes = (blocks / divisor).through(lambda values: np.clip(np.rint(values), -127, 127))
    rounded = codes * (step if is_q8_k else _really_rounded(step, FLOAT16))
    if w.format.name in _WITH_FLOAT16_SUMS:
        rounded = rounded.rounded(FLOAT16).rounded(FLOAT16)
    return rounded.reshape(*x.value.shape)


def _really_rounded(x: Estimate, dtype: DType) -> Estimate:
    """Unlike `Estimate.rounded`, this knows that the cast is made, and so where it leads."""
    if dtype == FLOAT32:
        return x
    return x.widened(np.where(x.radius > 0, ROUNDOFF * x.size, 0)).through(partial(_cast, dtype))


def _cast(dtype: DType, values: Array) -> Array:
    return cast(values, dtype).astype(np.float64)
