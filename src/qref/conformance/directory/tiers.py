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


# The operations that have cases for each of a hundred formats get less room than the others.
_BYTES_PER_FORMAT = {"dequantize": 8192, "gather": 4096, "quantize": 8192, "matmul": 8192}
_BYTES = 32768
_NEVER_LIGHT = ("attention", "experts")  # a cache or a bank is too heavy for every subject

# A sample of those, and the lightest case for each known mistake that the rest would miss.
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
    if case.operation.name in _NEVER_LIGHT:
        return None
    call = case.build()
    size = sum(array.nbytes for array in call.arrays().values())
    light = size <= _BYTES_PER_FORMAT.get(case.operation.name, _BYTES)
    return call if light or case.id == _first_of(case.group) else None


@cache
def _first_of(group: str) -> str:
    return select_cases(group)[0].id
