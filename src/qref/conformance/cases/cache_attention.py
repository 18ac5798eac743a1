"""Cases for `attention` over each cache format. Only the decoder is new, so they are few.

A subject names the format of the keys, and then that of the values if it differs.
"""

from collections.abc import Iterator
from functools import partial

from qref.arguments.attention import SEGMENT, STEP
from qref.conformance.case import Call, Case
from qref.conformance.cases.attention import ATTENTION, bounds_of
from qref.conformance.generator import Generator
from qref.conformance.inputs.attention import Batch, Layer, ordinary_call, unused_slots_nan
from qref.numerics import BFLOAT16

CACHE_LAYERS = {
    "kv.q4_1-q5_0": Layer(4, 2, 64, 64, formats=("q4_1", "q5_0")),
    "kv.iq4_nl-q5_1": Layer(4, 2, 64, 64, formats=("iq4_nl", "q5_1")),
    "kv.e4m3": Layer(4, 2, 128, 128, formats=("kv.e4m3", "kv.e4m3")),
    "kv.e5m2-e4m3fnuz": Layer(4, 2, 80, 80, q_dtype=BFLOAT16, formats=("kv.e5m2", "kv.e4m3fnuz")),
    "kv.exl2_fp8": Layer(4, 2, 64, 64, formats=("kv.exl2_fp8", "kv.exl2_fp8")),
    "kv.exl2_q8-q4": Layer(4, 2, 128, 128, formats=("kv.exl2_q8", "kv.exl2_q4")),
    "kv.exl2_q4-q8": Layer(36, 36, 64, 64, formats=("kv.exl2_q4", "kv.exl2_q8")),
    "kv.exl3_q8-q7": Layer(4, 2, 96, 96, formats=("kv.exl3_q8", "kv.exl3_q7")),
    "kv.exl3_q6-q5": Layer(4, 2, 64, 64, q_dtype=BFLOAT16, formats=("kv.exl3_q6", "kv.exl3_q5")),
    "kv.exl3_q4-q3": Layer(4, 2, 128, 128, formats=("kv.exl3_q4", "kv.exl3_q3")),
    "kv.exl3_q2": Layer(4, 2, 32, 32, formats=("kv.exl3_q2", "kv.exl3_q2")),
    "kv.exl3_q4_a65": Layer(4, 2, 64, 64, formats=("kv.exl3_q4_a65", "kv.exl3_q4_a65")),
}

# Each pair is a kernel to compile. One layer of each kind of decoder gets the longer list.
_KERNELS = (("ieee", "decode"), ("sm90", "extend"))
_MORE_KERNELS = (*_KERNELS, ("sm90", "decode"), ("sm75", "decode"))
_COMMON = ("kv.e4m3", "kv.exl2_q8-q4", "kv.exl3_q4-q3")


def _call(layer: Layer, batch: Batch, arithmetic: str, generator: Generator) -> Call:
    return unused_slots_nan(ordinary_call(layer, batch, arithmetic, generator), generator)


def _batches(subject: str, layer: Layer) -> Iterator[tuple[str, str, str, Batch]]:
    """The arithmetic, the name, the purpose and the batch."""
    if layer.kv_heads * layer.head == 2304:
        purpose = "A KV width that is no multiple of 512 (kv-width-not-block-multiple)."
        yield "ieee", "width-2304", purpose, [(1, 19)]
        return
    longest = SEGMENT + 6 if subject in _COMMON else STEP + 6
    batches = {"decode": [(1, 1), (1, longest)], "extend": [(65, STEP + 11)]}
    for arithmetic, kind in _MORE_KERNELS if subject in _COMMON else _KERNELS:
        yield arithmetic, kind, "Shuffled pages, with NaN in every unused slot.", batches[kind]


def cases() -> Iterator[Case]:
    for subject, layer in CACHE_LAYERS.items():
        for arithmetic, name, purpose, batch in _batches(subject, layer):
            make = partial(_call, layer, batch, arithmetic)
            yield Case(ATTENTION, subject, arithmetic, name, purpose, make, bounds=bounds_of)
