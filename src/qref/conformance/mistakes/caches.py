"""Mistakes that real runtimes have made with FP8 caches."""

from collections.abc import Callable

import numpy as np

from qref.conformance.alternatives.misreadings import with_parts
from qref.conformance.case import Call, Kernel, Misreading, Mistake
from qref.conformance.cases.caches import cache_bytes
from qref.formats import QTensor
from qref.numerics import FLOAT16, FLOAT32, Array, bits_of, cast
from qref.ops.attention import attention
from qref.ops.dequantize import dequantize


class _BothCaches(Misreading):
    """The same change to the keys and to the values."""

    def misread(self, call: Call) -> Call:
        return super().misread(call).having(v=self.change(call.inputs["v"]))


def _readers(change: Callable[[QTensor], QTensor]) -> dict[str, Kernel]:
    return {
        "dequantize": Misreading(dequantize, "w", change),
        "attention": _BothCaches(attention, "k", change),
    }


def _without_scale(cache: QTensor) -> QTensor:
    return with_parts(cache, scale=np.ones((), FLOAT32))


def _fnuz_as_fn(cache: QTensor) -> QTensor:
    if cache.format.name != "kv.e4m3fnuz":
        return cache
    codes = cache.parts["codes"].view("float8_e4m3fn")
    return QTensor("kv.e4m3", cache.shape, {**cache.parts, "codes": codes})


def _by_way_of_float16(x: Array, format: str, scale: float = 1) -> Array:
    quotients = cast(x, FLOAT32) / np.float32(scale)
    nearest = cast(quotients, FLOAT16)
    toward_zero = (bits_of(nearest) - (np.abs(nearest) > np.abs(quotients))).view(FLOAT16)
    codes = cache_bytes(toward_zero, format)[: x.size]
    return np.concatenate([codes, cache_bytes(x, format, scale=scale)[x.size :]])


_FNUZ = ("kv.e4m3fnuz", "kv.e5m2-e4m3fnuz")

MISTAKES = (
    Mistake(
        "kv-scales-ignored",
        wrong="The scales of an FP8 cache are accepted, and 1 is used for both.",
        symptom="Right answers in tests, whose scales are 1, and wrong ones in a calibrated model.",
        fix="Multiply the scores by the keys' scale, and the result by the values'.",
        source="https://github.com/flashinfer-ai/flashinfer/issues/4979",
        subjects=("kv.e4m3", "kv.e5m2", *_FNUZ),
        kernels=_readers(_without_scale),
    ),
    Mistake(
        "fp8-fnuz-read-as-fn",
        wrong="Bytes written as E4M3FNUZ are decoded as E4M3FN, whose bias is 1 less.",
        symptom="Every value is doubled, and the largest is NaN.",
        fix="Decode with the writer's type. FNUZ has a bias of 8, and its only NaN is 0x80.",
        source="https://github.com/vllm-project/vllm/pull/45720",
        subjects=_FNUZ,
        kernels=_readers(_fnuz_as_fn),
    ),
    Mistake(
        "fp8-double-rounding",
        wrong="float32 is cut to float16, and that is rounded to E4M3.",
        symptom="A value just past a tie goes to the even code: 1.0625 + 2^-12 is 1, not 1.125.",
        fix="Round once, from float32.",
        source="https://github.com/FlashML-org/FreeToken/pull/103",
        subjects=("kv.e4m3",),
        kernels={"quantize": _by_way_of_float16},
    ),
)
