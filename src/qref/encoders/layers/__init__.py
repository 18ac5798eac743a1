"""Round-to-nearest for the formats outside GGUF. Each program that writes one has its *rule*.

A module here encodes the formats of the module of the same name in `qref.formats`. Every one is
imported, so `declared_rules.register` is all that it takes. `hqq.py` is a short one.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache, partial

from qref.encoders.layers.declaration import Numbers, declared_rules
from qref.formats import LayerFormat
from qref.numerics import Array


def rules_of(format: LayerFormat) -> dict[str, Callable[[Array], Numbers]]:
    """The format's encoders by name, the default first. Each takes a finite matrix [N, K]."""
    _import_families()
    return {name: partial(encode, format) for name, encode in declared_rules(format).items()}


@cache
def _import_families() -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
