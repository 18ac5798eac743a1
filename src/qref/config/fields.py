"""What the convention dataclasses share: checks on their fields, and a short repr."""

import dataclasses
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from qref.errors import QrefError

_SMALLEST, _LARGEST = 2.0**-126, float(np.finfo(np.float32).max)


class Convention:
    """The base of a frozen dataclass whose fields are checked once, and then plain and hashable."""

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._changed().items())
        return f"{type(self).__name__}({fields})"

    def _changed(self: Any) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def _check(self, check: Any, *names: str, optional: bool = False, each: bool = False) -> None:
        """Replace each named field by `check(label, value)`, or each of its items if `each`."""
        for name in names:
            label, value = f"{type(self).__name__}.{name}", getattr(self, name)
            if each:
                value = tuple(check(label, item) for item in sequence(label, value))
            elif value is not None or not optional:
                value = check(label, value)
            object.__setattr__(self, name, value)

    def _choose(self, name: str, choices: Collection[object]) -> None:
        choice(f"{type(self).__name__}.{name}", getattr(self, name), choices)

    def _refuse(self, names: Iterable[str], reason: str) -> None:
        """Refuse any of these fields that is set, because it would silently do nothing."""
        if idle := self._changed().keys() & set(names):
            raise QrefError(f"{type(self).__name__}.{min(idle)} has no meaning {reason}")


def choice(name: str, value: Any, choices: Collection[object]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise QrefError(f"{name} is {value!r}: the choices are {', '.join(map(str, choices))}")
    return value


def number(name: str, value: Any) -> float:
    """A real number that float32 can hold."""
    if isinstance(value, bool) or not isinstance(value, Real) or not _fits_float32(value):
        raise QrefError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def _fits_float32(value: Any) -> bool:
    """An int is compared as it is, because `float` overflows on a huge one."""
    return bool(abs(value if isinstance(value, int) else float(value)) <= _LARGEST)


def positive(name: str, value: Any) -> float:
    if number(name, value) < _SMALLEST:
        raise QrefError(f"{name} must be positive, not {value!r}")
    return float(value)


def not_negative(name: str, value: Any) -> float:
    if number(name, value) < 0:
        raise QrefError(f"{name} must not be negative, and is {value!r}")
    return float(value)


def count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise QrefError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def size(name: str, value: Any) -> int:
    return count(name, value, least=1)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise QrefError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def sequence(name: str, value: Any) -> tuple[Any, ...]:
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(items, list | tuple):
        raise QrefError(f"{name} must be a list, not {value!r}")
    return tuple(items)
