"""A text decoder's keys and values, with the family that gives them meaning."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from qref.config import fields
from qref.config.reading.families import Family, Quantity
from qref.errors import QrefError

Value = TypeVar("Value")
Named = tuple[str, Any]  # a value, after its key as the user would write it
_ABSENT = object()


@dataclass(frozen=True)
class Settings:
    """A whole decoder's, or those of one `layer`.

    A `check` takes a key's full name and its value, and returns the value or refuses it.
    """

    name: str  # the model type, or the GGUF architecture
    family: Family
    values: Mapping[str, Any]
    prefix: str = ""  # what stands before each key in the file: "text_config." or "llama."
    spellings: Mapping[str, list[str]] = field(default_factory=dict)  # other names for a key
    is_gguf: bool = False
    tensors: Mapping[str, Any] | None = None  # a GGUF file's, which hold some RoPE factors
    layer: int = 0
    layer_type: str | None = None

    def given(self, *keys: str) -> list[Named]:
        """Those of the keys that the file sets to something other than null."""
        found = ((self.prefix + key, _look_up(self.values, key)) for key in keys)
        return [(key, value) for key, value in found if value is not _ABSENT and value is not None]

    def get(self, key: str, check: Callable[[str, Any], Any] | None = None) -> Any:
        """The value in any spelling, or else the family's default. Null and absent give None."""
        names = (key, *self.spellings.get(key, ()))
        if all(_look_up(self.values, name) is _ABSENT for name in names):
            default = _look_up(self.family.defaults, key)
            return None if default is _ABSENT else default
        return agreed(self.given(*names), check)

    def require(self, key: str, check: Callable[[str, Any], Value]) -> Value:
        value: Value | None = self.get(key, check)
        if value is None:
            raise self.missing(key)
        return value

    def missing(self, key: str) -> QrefError:
        return QrefError(f"{self.prefix}{key} is missing, and {self.name} needs a value for it")

    def for_layer(self, key: str, value: Any) -> Any:
        """This layer's entry if the value is a list, and otherwise the value."""
        if not isinstance(value, list | tuple):
            return value
        if self.layer >= len(value):
            raise QrefError(f"{key} has {len(value)} entries, and none for layer {self.layer}")
        return value[self.layer]

    def quantity(self, quantity: Quantity) -> Any:
        """The number that a family's table describes. A key that is null or absent gives None."""
        if isinstance(quantity, str):
            value = self.for_layer(self.prefix + quantity, self.get(quantity))
            return None if value is None else fields.number(self.prefix + quantity, value)
        if not isinstance(quantity, Mapping):
            return quantity
        terms = [(self.require(key, fields.positive), power) for key, power in quantity.items()]
        # Powers are ±1 and ±1/2, so that the result takes only correctly rounded operations.
        roots = [(math.sqrt(value) if power % 1 else value, power) for value, power in terms]
        above = math.prod(value for value, power in roots if power > 0)
        return above / math.prod(value for value, power in roots if power < 0)

    def check_readable(self, what: str) -> None:
        if reason := self.family.refused.get(what, self.family.refused.get("all")):
            raise QrefError(f"no {what} can be read for {self.name}: {reason}")


def agreed(found: Iterable[Named], check: Callable[[str, Any], Any] | None = None) -> Any:
    """The one value that several spellings of a setting give, or None if there is none."""
    checked = [(key, check(key, value) if check else value) for key, value in found]
    for key, value in checked[1:]:
        if value != checked[0][1]:
            raise QrefError(f"{checked[0][0]} ({checked[0][1]!r}) contradicts {key} ({value!r})")
    return checked[0][1] if checked else None


def whole(key: str, value: Any) -> int:
    """A positive integer, which some writers spell as 4096.0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return fields.size(key, value)


def text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise QrefError(f"{key} must be a string, not {value!r}")
    return value


def table(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise QrefError(f"{key} must be an object of keys and values, not {type(value).__name__}")
    return value


def _look_up(values: Mapping[str, Any], key: str) -> Any:
    """A dot is part of a GGUF key, and in a config it leads into a nested object."""
    outer, _, inner = key.partition(".")
    if key not in values and inner and isinstance(values.get(outer), Mapping):
        return _look_up(values[outer], inner)
    return values.get(key, _ABSENT)
