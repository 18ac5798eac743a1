"""Loading the function that `--kernel` names."""

import importlib
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from qref.conformance.case import Kernel
from qref.conformance.kernels.arrays import as_numpy_kernel
from qref.errors import QrefError


def load_kernel(target: str, arrays: str = "numpy") -> Kernel:
    """The kernel, made to take NumPy's arrays. `arrays` may name a converter as `target` does."""
    is_function = ":" in arrays and not arrays.startswith("torch:")
    kernel: Kernel = as_numpy_kernel(
        _function(target), _function(arrays) if is_function else arrays
    )
    return kernel


def _function(target: str) -> Kernel:
    """Import "path/file.py:function" or "package.module:function"."""
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise QrefError(f"--kernel takes file.py:function or module:function, not {target!r}")
    with suppress(OSError):  # a path that cannot be looked at fails again, and is named, below
        if source.endswith(".py") and not Path(source).is_file():
            raise QrefError(f"there is no file {source}")
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except (Exception, SystemExit) as error:
        raise QrefError(f"importing {source} raised {type(error).__name__}: {error}") from None
    kernel: Kernel | None = getattr(module, name, None)
    if not callable(kernel):
        raise QrefError(f"{source} has no function called {name}")
    return kernel


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` would
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.resolve().parent))  # as `python file.py` would
    # A name of its own, in case the file is called gguf.py or triton.py.
    spec = importlib.util.spec_from_file_location(f"qref_kernel_{path.stem}", path)
    assert spec is not None and spec.loader is not None  # never so for a .py file
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
