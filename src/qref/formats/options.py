"""A family's parameters, and how they are spelled in a name such as "gptq-4bit-g128-act"."""

import dataclasses
import re
from dataclasses import MISSING, dataclass
from typing import Any

from qref.errors import QrefError

# How names spell the type of a scale.
DTYPE_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32"}

_LARGEST_NUMBER = 2**30  # so that a kernel can hold any size in an int32


@dataclass(frozen=True)
class Option:
    """One parameter. Its word in a name is `template` with the value in place of {}."""

    template: str
    choices: tuple[Any, ...] | type[int] | str
    default: Any
    is_convention: bool
    described: str

    def word(self, value: object) -> str:
        return self.template.format(value)

    def value(self, word: str) -> Any:
        """What `word` sets this option to, or MISSING if it is another's."""
        if isinstance(self.choices, tuple):
            return next((each for each in self.choices if self.word(each) == word), MISSING)
        before, _, after = map(re.escape, self.template.partition("{}"))
        pattern = self.choices if isinstance(self.choices, str) else "[1-9][0-9]*"
        match = re.fullmatch(f"{before}({pattern}){after}", word)
        if match is None:
            return MISSING
        return int(match[1]) if self.choices is int else match[1]

    def allows(self, value: object) -> bool:
        """Whether it is the default, or has a word that reads back as itself."""
        return value in (self.default, self.value(self.word(value)))

    def __str__(self) -> str:
        if isinstance(self.choices, tuple):
            return ", ".join(map(self.word, self.choices))
        return self.described or self.word("<number>")


def option(
    template: str,
    choices: tuple[Any, ...] | type[int] | str = (True,),
    *,
    default: Any = MISSING,
    convention: bool = False,
    described: str = "",
) -> Any:
    """Declare a parameter. `choices` lists them, or is `int`, or is a regular expression.

    Without `choices` it is a flag, which is true if a name has its word. An expression is
    `described` for messages and the spec. A name leaves out the default. A `convention` is a matter
    on which producers read the same bytes differently, so a diagnosis tries the other choices.
    """
    declared = Option(template, choices, default, convention, described)
    return dataclasses.field(default=default, metadata={"option": declared})


def options_of(family: Any) -> dict[str, Option]:
    """Those of a family or of one of its formats, in the order that names have them."""
    fields = dataclasses.fields(family)
    return {field.name: field.metadata["option"] for field in fields if field.metadata}


def spelled(format: Any) -> str:
    """The canonical name: the family, then a word for each option that is not at its default."""
    words = [format.family]
    for name, option in options_of(format).items():
        value = getattr(format, name)
        if isinstance(value, int) and value > _LARGEST_NUMBER:
            raise QrefError(f"{format.family}'s {name} is past the limit of 2^30")
        if not option.allows(value):
            raise QrefError(f"{format.family} has no {name} of {value!r}: the choices are {option}")
        if value != option.default:
            words.append(option.word(value))
    return "-".join(words)


def parsed(family: Any, words: list[str]) -> dict[str, Any]:
    """The parameters that the words of a name give, in any order."""
    options, values = options_of(family), {}
    for word in words:
        found = [name for name, option in options.items() if option.value(word) is not MISSING]
        if not found:
            choices = "; ".join(map(str, options.values())) or "none"
            raise QrefError(f"{family.family} has no option {word!r}: the choices are {choices}")
        if found[0] in values:
            raise QrefError(f"the name gives {family.family}'s {found[0]} twice")
        values[found[0]] = options[found[0]].value(word)
    for name, option in options.items():
        if name not in values and option.default is MISSING:
            raise QrefError(f"{family.family} needs its {name}: add one of {option} after a dash")
    return values
