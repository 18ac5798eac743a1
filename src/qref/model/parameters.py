"""One layer's weights, as the operations take them. Nothing is read before it is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.checkpoint.conversion import Weights
from qref.checkpoint.conversion.weights import Slot
from qref.formats import QTensor
from qref.formats.bank import ExpertBank
from qref.numerics import FLOAT32, Array
from qref.numerics.dots import Arithmetic
from qref.numerics.dtypes import DType
from qref.numerics.int8 import INT8_BLOCK
from qref.ops.dequantize import dequantize


@dataclass(frozen=True)
class Precision:
    """The model's types and arithmetic. Where int8 cannot apply, ieee stands in for it."""

    dtype: DType  # of the activations
    arithmetic: Arithmetic
    compute_dtype: DType | None

    def of_weights(self, *weights: QTensor) -> dict[str, Any]:
        """The options for a product with these weights."""
        has_codes = all(w.format.int8_group and w.width % INT8_BLOCK == 0 for w in weights)
        if self.arithmetic == "int8" and has_codes:
            return {"arithmetic": "int8"}
        return self.of_floats()

    def of_floats(self) -> dict[str, Any]:
        """The options for attention, and for weights without integer codes."""
        arithmetic = "ieee" if self.arithmetic == "int8" else self.arithmetic
        return {"arithmetic": arithmetic, "compute_dtype": self.compute_dtype}


@dataclass(frozen=True)
class Parameters:
    weights: Weights
    precision: Precision
    layer: int | None = None  # None for the embedding and the head

    def has(self, role: str) -> bool:
        return (self.layer, role) in self.weights.sources

    def matrix(self, role: str) -> QTensor:
        """Still packed, and still in the file."""
        return self.weights.require(role, self.layer)

    def vector(self, role: str) -> Array:
        """A small tensor as float32, which holds its values exactly."""
        return dequantize(self.matrix(role), FLOAT32)

    def projection(self, role: str) -> dict[str, Any]:
        """The arguments of `matmul`, but for x."""
        w, bias = self.matrix(role), f"{role}_bias"
        biases = {"bias": self.vector(bias)} if self.has(bias) else {}
        return {"w": w, **biases, **self.precision.of_weights(w)}

    def experts(self) -> dict[str, Any]:
        """The banks and the arithmetic for `experts`."""
        assert self.layer is not None
        bank, shared = self._routed(self.layer), self.weights.bank(self.layer, "shared")
        matrices = [getattr(each, name) for each in (bank, shared) if each for name in each.names]
        return {"bank": bank, "shared": shared, **self.precision.of_weights(*matrices)}

    def _routed(self, layer: int) -> ExpertBank | None:
        """A bank has one format for each projection, so experts that differ in it are decoded."""
        stored = {part: self._stored(layer, f"expert_{part}") for part in ("gate", "up", "down")}
        if all(len({w.format for w in each}) == 1 for each in stored.values()):
            return self.weights.bank(layer)
        decoded: dict[str, Any] = {part: _decoded(each) for part, each in stored.items()}
        return ExpertBank(**decoded)

    def _stored(self, layer: int, role: str) -> list[QTensor]:
        """One tensor for each expert, or one for them all."""
        names = self.weights.sources[Slot(layer, role)].names
        return [self.weights.checkpoint[name] for name in names]


def _decoded(experts: list[QTensor]) -> QTensor:
    values = np.stack([dequantize(w, FLOAT32) for w in experts])
    return QTensor("f32", values.shape, {"data": values})
