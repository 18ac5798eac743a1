"""Bug: the wheel of tinygrad 0.14.0 cannot import its own language model.

`tinygrad.llm.model` needs `tinygrad.llm.kernels`, which the wheel leaves out. So its RoPE and its
router could not be run.
"""

import importlib

try:
    importlib.import_module("tinygrad.llm.model")
except ModuleNotFoundError as error:
    print(error)
    assert error.name == "tinygrad.llm.kernels"
else:
    raise AssertionError("it imports")
