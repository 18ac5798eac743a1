"""Mistakes that real runtimes have made around a kernel: with its tile, its sizes, its dispatch."""

import math
from collections.abc import Callable

import numpy as np

from qref.conformance.case import Call, Kernel, Lapse, Misreading, Mistake
from qref.conformance.cases.caches import cache_bytes
from qref.conformance.inputs.attention import LAYERS, layout_of, plan_of
from qref.formats import all_formats
from qref.formats.caches import EXL2_CACHES
from qref.launch import Device
from qref.ops.attention import attention
from qref.ops.dequantize import dequantize, gather

_FREETOKEN = "https://github.com/FlashML-org/FreeToken/pull/131"
_TURING_BYTES = Device.of_arch("sm_75").shared_bytes
_DECODE_ROWS = 16  # for a KV head. With more, a runtime takes its tiled kernel


def _on_turing(tile_for: Callable[[int], tuple[int, int] | None]) -> dict[str, Kernel]:
    """Attention whose prefill takes `tile_for(head)` rows × keys, or with None one that fits."""

    def is_refused(call: Call) -> bool:
        plan, (starts, _, _) = plan_of(call), layout_of(call)
        if np.diff(starts).max(initial=0) * plan.group <= _DECODE_ROWS:
            return False
        tile = tile_for(plan.head)
        # This need is inferred: it gives all four of the figures in the source.
        return tile is not None and 4 * plan.head * sum(tile) > _TURING_BYTES

    return {"attention": Lapse(attention, is_refused, "out of resource: shared memory")}


def _by_estimate(head: int) -> tuple[int, int] | None:
    if head <= 128:  # those took the other path, without an estimate
        return None
    tiles = (128, 64), (64, 64), (64, 32)
    fitting = (tile for tile in tiles if 2 * head * (tile[0] + 2 * tile[1]) <= _TURING_BYTES)
    return next(fitting, tiles[-1])


def _has_ragged_width(call: Call) -> bool:
    shape = next(iter(call.inputs.values())).shape  # [tokens, KV heads, head]
    return len(shape) == 3 and shape[0] > 0 and shape[1] * shape[2] % 512 > 0


def _has_values(call: Call) -> bool:
    return math.prod(call.inputs["w"].shape) > 0 and np.size(call.inputs.get("ids", 0)) > 0


class _WrappedPages(Misreading):
    """`change` is made to the offset of each page, and the page that it lands in is read."""

    def misread(self, call: Call) -> Call:
        k, table = call.inputs["k"], call.options["page_table"]
        stride = k.strides[0] // k.itemsize
        return call.having(page_table=self.change(table.astype(np.int64) * stride) // stride)


MISTAKES = (
    Mistake(
        "small-head-tile-unchecked",
        wrong="Heads of up to 128 get a tile of 128 × 64, without a check that it fits.",
        symptom="On Turing, decoding works and prefill is refused: a head of 128 needs 98,304 "
        "bytes of shared memory, of 65,536.",
        fix="Hold every tile against the device's limit. `qref explain ladder` shows which fit.",
        source=_FREETOKEN,
        # Up to a head of 85, that tile does fit.
        subjects=tuple(name for name, layer in LAYERS.items() if 85 < layer.head <= 128),
        kernels=_on_turing(lambda head: (128, 64) if head <= 128 else None),
    ),
    Mistake(
        "turing-smem-underestimated",
        wrong="Shared memory is estimated as 2 · head · (rows + 2 · keys) on every card, and no "
        "tile is smaller than 64 × 32.",
        symptom="On Turing, prefill with a head of 256 is refused: 64 × 32 is estimated at 65,536 "
        "bytes and needs 98,304.",
        fix="Ask the compiler what a tile needs on that card, and go on to 32 × 32 and 32 × 16.",
        source=_FREETOKEN,
        subjects=tuple(name for name, layer in LAYERS.items() if layer.head > 128),
        kernels=_on_turing(_by_estimate),
    ),
    Mistake(
        "page-offset-wraps",
        wrong="Page index × page stride is worked out in 32 bits, and widened afterwards.",
        symptom="Right until the cache fills past 2^32 elements. Then high pages read low ones.",
        fix="Widen the page index to 64 bits before multiplying.",
        source="https://github.com/flashinfer-ai/flashinfer/pull/3136",
        subjects=("grouped",),
        kernels={"attention": _WrappedPages(attention, "page_table", lambda at: at % 2**32)},
    ),
    Mistake(
        "kv-width-not-block-multiple",
        wrong="The cache demands that KV heads × head size be a multiple of 512.",
        symptom="A model with 36 KV heads of 64 is refused.",
        fix="Quantize each 32 values of a head by themselves, and bound the last block of threads.",
        source="https://github.com/turboderp-org/exllamav2/issues/479",
        subjects=tuple(format.name for format in EXL2_CACHES),
        kernels={
            name: Lapse(reference, _has_ragged_width, "the width must be a multiple of 512")
            for name, reference in (("quantize", cache_bytes), ("dequantize", dequantize))
        },
    ),
    Mistake(
        "unknown-type-returns-buffer",
        wrong="The switch over types has no default, so the output of another is never written.",
        symptom="Tensors of one type hold zeros, or whatever the allocator left, with no error.",
        fix="Raise an error that names the type.",
        source=_FREETOKEN,
        subjects=tuple(format.name for format in all_formats()),
        kernels={
            "dequantize": Lapse(dequantize, _has_values, None),
            "gather": Lapse(gather, _has_values, None),
        },
    ),
)
