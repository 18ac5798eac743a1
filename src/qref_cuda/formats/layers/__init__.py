"""Decoders for the formats that store a matrix as several arrays. Read layer.cuh first.

A header holds the C++, and the module of the same name says which instance of it a format's
options call for. Every module here is imported, so `describe.register` is all that it takes.
"""

import importlib
import pkgutil
from functools import cache, lru_cache

from qref.formats import Format
from qref_cuda.formats.layers.decoder import Decoder, describe


def has_layer_decoder(format: Format) -> bool:
    _import_families()
    return describe.dispatch(type(format)) is not describe.dispatch(object)


@lru_cache(maxsize=1024)  # EXL2 has a format for nearly every layer
def layer_decoder(format: Format, out: str = "f32") -> Decoder:
    """For values of the C++ type `out`. Only its rule and its sums' roundings depend on that."""
    _import_families()
    return describe(format, out)


@cache
def _import_families() -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
