"""Finding a model's code, and handing its modules their weights."""

import importlib
from typing import Any

from torch import Tensor, nn

from qref.conformance.runtimes._torch_arrays import to_torch
from qref.numerics import Array


def model_code(name: str) -> Any:
    """A class or function, as in "llama.LlamaRMSNorm". A model is imported when first used."""
    model, attribute = name.split(".")
    module = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    return getattr(module, attribute)


def parameter(values: Array | Tensor) -> nn.Parameter:
    return nn.Parameter(values if isinstance(values, Tensor) else to_torch(values), False)
