"""Mistakes that real runtimes have made in laying out experts and in launching their kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qref.conformance.case import Kernel, Misreading, Mistake
from qref.formats import QTensor, row_formats
from qref.formats.bank import ExpertBank
from qref.formats.tensor import host_bytes
from qref.launch.device import GRID_LIMITS
from qref.numerics import Array
from qref.ops.experts import experts

_IN_ROWS = tuple(format.name for format in row_formats())
_MOST_PAIRS = GRID_LIMITS[2]


def _misreading(argument: str, change: Callable[[Any], Any]) -> dict[str, Kernel]:
    return {"experts": Misreading(experts, argument, change)}


def _joined_end_to_end(bank: ExpertBank) -> ExpertBank:
    if bank.gate is None or bank.gate.format != bank.up.format:
        return bank
    fused, data = bank.fused(), np.concatenate([host_bytes(bank.gate), host_bytes(bank.up)])
    return replace(fused, gate_up=QTensor(bank.up.format, fused.gate_up.shape, {"data": data}))


def _down_at_the_stride_of_up(bank: ExpertBank) -> ExpertBank:
    """Past the end of the tensor, it reads zeros."""
    down, first = bank.down, getattr(bank, bank.names[-2])
    if first.format == down.format:
        return bank
    count, rows, width = down.shape
    stride, size = (rows * each.row_format.row_bytes(width) for each in (first, down))
    memory = np.append(host_bytes(down), np.zeros(count * stride, np.uint8))
    data = memory[stride * np.arange(count)[:, None] + np.arange(size)]
    return replace(bank, down=QTensor(down.format, down.shape, {"data": data}))


def _nothing_past_the_grid(x: Array, ids: Array, *inputs: Any, **options: Any) -> Array:
    out = experts(x, ids, *inputs, **options)
    return np.zeros_like(out) if ids.size > _MOST_PAIRS else out


def _ids_of_the_first_chunk(ids: Array) -> Array:
    top_k = ids.shape[-1]
    return np.resize(ids.reshape(-1, top_k)[: _MOST_PAIRS // top_k], ids.shape)


MISTAKES = (
    Mistake(
        "gate-up-joined-across-experts",
        wrong="All gates and all ups are joined end to end, and then viewed as [E, 2·inner, in].",
        symptom="Only the first expert's gate and the last one's up are where they belong.",
        fix="Join gate and up within each expert, as ExpertBank.fused does.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=_IN_ROWS,
        kernels=_misreading("bank", _joined_end_to_end),
    ),
    Mistake(
        "expert-pool-one-stride",
        wrong="Experts are found with the byte stride of one format, although down has another.",
        symptom="Expert 0 is right. The others are noise or NaN, in the layers whose types differ.",
        fix="Give every tensor the stride of its own format.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=("q4_k",),
        kernels=_misreading("bank", _down_at_the_stride_of_up),
    ),
    Mistake(
        "gate-up-interleave-as-halves",
        wrong="Interleaved gate and up rows are split into a first and a second half.",
        symptom="Outputs of the right size and no meaning, for gpt-oss alone.",
        fix="Take the even channels as gate and the odd ones as up.",
        source="https://github.com/vllm-project/vllm/pull/29273",
        subjects=("q4_k",),
        kernels=_misreading("bank", lambda bank: replace(bank, interleaved=False)),
    ),
    Mistake(
        "routed-pairs-on-grid-z",
        wrong="tokens · top_k is the grid's z extent, so past 65,535 the launch is refused.",
        symptom="With top-8, 8,191 tokens are right, and 8,192 come back unwritten.",
        fix="Split the work into launches of whole tokens, and check the result of each.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=("q8_0", "f16"),
        kernels={"experts": _nothing_past_the_grid},
    ),
    Mistake(
        "chunk-offset-wrong",
        wrong="The launches after the first read the expert ids from the start again.",
        symptom="The first 65,535 pairs are right, and later tokens get other tokens' experts.",
        fix="Advance the input, the ids, the weights and the output by the same whole tokens.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=("q8_0", "f16"),
        kernels=_misreading("ids", _ids_of_the_first_chunk),
    ),
)
