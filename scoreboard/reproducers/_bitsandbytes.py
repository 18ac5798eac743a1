"""bitsandbytes' functions, imported so that it fetches nothing.

On a processor with AVX512-BF16, it would have the `kernels` package download code and run it.
"""

import importlib
import sys

_loaded, sys.modules["kernels"] = sys.modules.get("kernels"), None
F = importlib.import_module("bitsandbytes.functional")
del sys.modules["kernels"]
if _loaded:
    sys.modules["kernels"] = _loaded
