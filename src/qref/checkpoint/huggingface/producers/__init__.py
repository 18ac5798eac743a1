"""One reader for each program that writes quantized safetensors."""

import importlib
import pkgutil
from functools import cache

from qref.checkpoint.huggingface.producer import Producer


@cache
def all_producers() -> tuple[Producer, ...]:
    """Every `Producer` that a module of this package defines."""
    names = (module.name for module in pkgutil.iter_modules(__path__, f"{__name__}."))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return tuple(dict.fromkeys(value for value in values if isinstance(value, Producer)))
