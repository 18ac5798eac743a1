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
    """int8 needs integer codes, so under it attention and other weights take ieee."""

    dtype: DType  # of the activations
    arithmetic: Arithmetic
    compute_dtype: DType | None

    def of_weights(self, *weights: QTensor) -> dict[str, Any]:
        has_codes = all(w.format.int8_group and w.width % INT8_BLOCK == 0 for w in weights)
        return {"arithmetic": "int8"} if self.arithmetic == "int8" and has_codes else self._floats()

    def of_attention(self) -> dict[str, Any]:
        return self._floats()

    def _floats(self) -> dict[str, Any]:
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
        """A bank has one format for each projection. EXL2 gives each expert its own."""
        weights = self.weights
        stored = {
            part: [
                weights.checkpoint[n] for n in weights.sources[Slot(layer, f"expert_{part}")].names
            ]
            for part in ("gate", "up", "down")
        }
        if all(len({w.format for w in each}) == 1 for each in stored.values()):
            return weights.bank(layer)
        banks: dict[str, Any] = {part: _decoded(each) for part, each in stored.items()}
        return ExpertBank(**banks)


def _decoded(experts: list[QTensor]) -> QTensor:
    values = np.stack([dequantize(w, FLOAT32) for w in experts])
    return QTensor("f32", values.shape, {"data": values})
