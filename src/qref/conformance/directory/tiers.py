"""How much of the suite an export holds. All of it is far more than a repository should carry."""

from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache

from qref.conformance.case import Call, Case
from qref.conformance.catalogue import select_cases


class Tier(StrEnum):
    """Each holds the one before it."""

    CORE = "core"
    FULL = "full"  # every small case
    HUGE = "huge"  # and the large ones


# The core tier takes a case whose inputs have at most this many bytes. Operations that have cases
# for each of a hundred formats get less than the others.
_MOST_BYTES_IN = {"dequantize": 8192, "gather": 4096, "quantize": 8192, "matmul": 8192}
_MOST_BYTES = 32768

# A cache or a bank of experts is too large to store for every subject.
_ONLY_IF_NAMED = ("attention", "experts")
# A sample of those, and the smallest case for each known mistake that the rest would miss.
_NAMED = (
    "attention/plain/ieee/prefill",
    "attention/plain/ieee/extend",
    "attention/plain/ieee/no-mask",
    "attention/grouped/ieee/extend",
    "attention/grouped/ieee/huge-negative-products",
    "attention/softcap/ieee/prefill",
    "attention/f8_e4m3/ieee/unused-nan-extend",
    "attention/kv.q4_1-q5_0/ieee/decode",
    "experts/q8_0/i*/order-proof",
    "experts/q8_0/i*/sparse",
    "experts/q8_0/i*/top-1",
    "experts/q8_0/i*/all-chosen",
    "experts/q4_k/int8/mixed-down",
    "experts/q4_k/int8/interleaved",
    "matmul/fp8-128x128/ieee/few-rows",
    "quantize/q6_k/unweighted/zeros",
    "quantize/iq4_nl/weighted/unused-inputs",
)


def call_in(tier: Tier, case: Case) -> Call | None:
    """The case's arguments, or None if it is not in the tier."""
    if case.large and tier != Tier.HUGE:
        return None
    if tier != Tier.CORE or any(fnmatchcase(case.id, each) for each in _NAMED):
        return case.build()
    if case.operation.name in _ONLY_IF_NAMED:
        return None
    call = case.build()
    size = sum(array.nbytes for array in call.arrays().values())
    is_small = size <= _MOST_BYTES_IN.get(case.operation.name, _MOST_BYTES)
    return call if is_small or case.id == _first_of(case.group) else None


@cache
def _first_of(group: str) -> str:
    return select_cases(group)[0].id
