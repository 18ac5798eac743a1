"""Alternatives that change one field of a convention, such as the `pairing` of a `Rope`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from qref.conformance.case import Alternative, Call
from qref.errors import QrefError

# What to call it, the field, and its value.
Change: TypeAlias = tuple[str, str, Any]


def changed(call: Call, argument: str, changes: Iterable[Change]) -> Iterator[Alternative]:
    """The call after each change that makes a difference to its input `argument`."""
    own = call.inputs[argument]
    for text, field, value in changes:
        try:
            other = replace(own, **{field: value})
        except QrefError:  # the other fields rule this value out
            continue
        if other != own:
            yield Alternative(f"{text} ({field}={value!r})", call.having(**{argument: other}))
