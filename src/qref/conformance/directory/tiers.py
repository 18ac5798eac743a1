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

# A cache or a bank of experts is never that light, so a few cases of these are named instead.
_NAMED = {
    "attention": (
        "plain/ieee/prefill",
        "plain/ieee/extend",
        "plain/ieee/no-mask",
        "grouped/ieee/extend",
        "softcap/ieee/prefill",
        "kv.q4_1-q5_0/ieee/decode",
    ),
    "experts": ("q8_0/i*/order-proof", "q8_0/i*/sparse", "q8_0/i*/top-1", "q8_0/i*/all-chosen"),
}


def call_in(tier: Tier, case: Case) -> Call | None:
    """The case's arguments, or None if it is not in the tier."""
    if case.large and tier != Tier.HUGE:
        return None
    if tier != Tier.CORE:
        return case.build()
    operation = case.operation.name
    if operation in _NAMED:
        named = any(fnmatchcase(case.id, f"{operation}/{each}") for each in _NAMED[operation])
        return case.build() if named else None
    call = case.build()
    size = sum(array.nbytes for array in call.arrays().values())
    light = size <= _BYTES_PER_FORMAT.get(operation, _BYTES)
    return call if light or case.id == _first_of(case.group) else None


@cache
def _first_of(group: str) -> str:
    return select_cases(group)[0].id
