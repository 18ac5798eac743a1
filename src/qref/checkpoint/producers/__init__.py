"""One reader for each program that writes quantized safetensors."""

import importlib
import pkgutil
from functools import cache

from qref.checkpoint.producer import Producer


@cache
def all_producers() -> tuple[Producer, ...]:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    values = (v for module in modules for v in vars(importlib.import_module(module.name)).values())
    return tuple(dict.fromkeys(value for value in values if isinstance(value, Producer)))
