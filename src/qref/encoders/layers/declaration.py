"""How a family of formats declares its encoders."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, TypeAlias

from qref.formats import LayerFormat
from qref.numerics import Array

# What `qref.formats.pack` takes: the numbers of each part, by what it holds.
Numbers: TypeAlias = dict[str, Array]

# Encoders by the name of their rule, the default first. Each takes the format and a finite matrix
# [N, K] in its own dtype. Numbers for a part that the format lacks are passed over.
Rules: TypeAlias = dict[str, Callable[[Any, Array], Numbers]]


@singledispatch
def declared_rules(format: LayerFormat) -> Rules:
    """A family has no rules until a module registers such a function for its class."""
    return {}
