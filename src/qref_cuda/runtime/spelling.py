"""Python values as C++ text, for the arguments of a kernel template."""

from dataclasses import astuple, fields
from functools import cache
from typing import Any

from qref.numerics.dtypes import DType


def element_type(dtype: DType) -> str:
    """The C++ name of a dtype: f32, bf16, i8."""
    return dtype.name.replace("float", "f").replace("int", "i")


def instance(template: str, *arguments: str | int) -> str:
    """A template's instance: instance("Bnb", 64, True) is "Bnb<64, true>"."""
    words = (str(word).lower() if isinstance(word, int) else word for word in arguments)
    return f"{template}<{', '.join(words)}>"


@cache
def struct_literal(record: Any) -> str:
    """A frozen dataclass as the struct of the same name. A string is a member of an enum.

    The enum is named after the field: NormSteps{.kind = Kind::rms, .offset = false}.
    """
    members = (
        f".{field.name} = "
        + (f"{field.name.title()}::{value}" if isinstance(value, str) else str(value).lower())
        for field, value in zip(fields(record), astuple(record), strict=True)
    )
    return f"{type(record).__name__}{{{', '.join(members)}}}"
