"""Adapters for other people's runtimes. Each module is one, and imports its runtime itself.

An adapter has `version()`, and a function for each operation that its runtime offers. It converts
arguments and never computes: what the runtime lacks is unsupported. A module whose name starts with
an underscore is no adapter, but code that several share.
"""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from qref.errors import QrefError, UnsupportedError


def runtime_names() -> list[str]:
    """Every adapter, whether or not its runtime is installed."""
    return [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]


def load_runtime(name: str) -> ModuleType:
    """The adapter called `name`. `UnsupportedError` says what to install."""
    name = name.replace("-", "_")
    if name not in runtime_names():
        raise QrefError(f"unknown runtime {name!r}: the choices are {', '.join(runtime_names())}")
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        extra = name.replace("_", "-")
        raise UnsupportedError(
            f"{error.name} is not installed: pip install 'qref-llm[{extra}]'"
        ) from None


@contextmanager
def hidden(package: str) -> Iterator[None]:
    """Meanwhile, importing `package` fails as if it were not installed."""
    loaded = sys.modules.get(package)
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]
        if loaded:
            sys.modules[package] = loaded
