"""The weights of a layer's experts, stacked and still packed. See `spec/experts.md`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qref.config.fields import flag
from qref.errors import QrefError
from qref.formats.tensor import QTensor, host_bytes
from qref.numerics import Array

_LAYOUTS = (("gate", "up", "down"), ("gate_up", "down"), ("up", "down"))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExpertBank:
    """Each weight is a QTensor or a plain array [experts, out, in], in a format of its own.

    A bank has `gate` and `up`, or `gate_up`, or for experts without a gate `up` alone. Biases are
    [experts, out]. A shared expert is a bank without the first axis.
    """

    gate: Any = None
    up: Any = None
    gate_up: Any = None  # each expert's gate rows and then its up rows
    down: Any = None
    interleaved: bool = False  # gate_up's rows alternate instead: gate, up, gate, up...
    gate_bias: Any = None
    up_bias: Any = None
    gate_up_bias: Any = None
    down_bias: Any = None

    def __post_init__(self) -> None:
        if self.names not in _LAYOUTS:
            raise QrefError(
                "an ExpertBank takes down with gate and up, with gate_up or with up, "
                f"and was given {', '.join(self.names) or 'no weight'}"
            )
        if flag("ExpertBank.interleaved", self.interleaved) and self.gate_up is None:
            raise QrefError("ExpertBank.interleaved has no meaning without gate_up")
        down = _shape("down", self.down)
        if len(down) not in (2, 3):
            raise QrefError(f"down must be [experts, out, in] or [out, in], not {list(down)}")
        *stack, hidden, inner = down
        heights = {"gate": inner, "up": inner, "gate_up": 2 * inner, "down": hidden}
        for name, height in heights.items():
            weight, bias = self.projection(name)
            if weight is None and bias is not None:
                raise QrefError(f"{name}_bias has no meaning without {name}")
            if name != "down":
                _check_shape(name, weight, (*stack, height, hidden), down)
            _check_shape(f"{name}_bias", bias, (*stack, height), down)

    def __repr__(self) -> str:
        words = []
        for name in self.names:
            weight, bias = self.projection(name)
            suffix = "" if bias is None else " with bias"
            words.append(f"{name} {_kind(weight)} {list(weight.shape)}{suffix}")
        if self.interleaved:
            words.append("interleaved")
        return f"<ExpertBank {', '.join(words)}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The weights that it has, in the order of their use."""
        names = ("gate", "up", "gate_up", "down")
        return tuple(name for name in names if getattr(self, name) is not None)

    def projection(self, name: str) -> tuple[Any, Any]:
        """A weight and its bias."""
        return getattr(self, name), getattr(self, f"{name}_bias")

    def arrays(self) -> list[Any]:
        """Everything that it stores: plain weights, the parts of packed ones, and biases."""
        arrays: list[Any] = []
        for value in self._present().values():
            arrays += value.parts.values() if isinstance(value, QTensor) else [value]
        return arrays

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The bank with `function` applied to each weight and bias that it has."""
        return replace(self, **{name: function(value) for name, value in self._present().items()})

    def _present(self) -> dict[str, Any]:
        """The weights and biases that it has, by name."""
        names = (each for name in self.names for each in (name, f"{name}_bias"))
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def fused(self, *, interleaved: bool = False) -> "ExpertBank":
        """The same bank with gate and up joined within each expert. Rows are copied as bytes."""
        if self.gate is None:
            raise QrefError("only a bank with separate gate and up can be fused")
        axis = len(self.down.shape) - 2
        return replace(
            self,
            **dict.fromkeys(("gate", "up", "gate_bias", "up_bias")),
            gate_up=_joined("gate and up", self.gate, self.up, axis, interleaved),
            gate_up_bias=_joined("their biases", self.gate_bias, self.up_bias, axis, interleaved),
            interleaved=interleaved,
        )


def _shape(name: str, value: Any) -> tuple[int, ...]:
    if not hasattr(value, "shape"):
        raise QrefError(f"{name} must be a QTensor or an array, not {type(value).__name__}")
    return tuple(value.shape)


def _check_shape(name: str, value: Any, expected: tuple[int, ...], down: tuple[int, ...]) -> None:
    if value is not None and _shape(name, value) != expected:
        raise QrefError(
            f"{name} has shape {list(value.shape)}, and down's {list(down)} needs {list(expected)}"
        )


def _joined(what: str, gate: Any, up: Any, axis: int, interleaved: bool) -> Any:
    """Two arrays or QTensors as one, which is twice as long on `axis`."""
    if gate is None and up is None:
        return None
    kinds = [_kind(each) for each in (gate, up)]
    if kinds[0] != kinds[1]:
        raise QrefError(f"{what} cannot be joined, because they are {kinds[0]} and {kinds[1]}")
    shape = (*gate.shape[:axis], 2 * gate.shape[axis], *gate.shape[axis + 1 :])
    both = np.stack([_stored(gate), _stored(up)], axis + 1 if interleaved else axis)
    if isinstance(gate, QTensor):
        return QTensor(gate.format, shape, {"data": both})
    return both.reshape(shape)


def _kind(value: Any) -> str:
    if isinstance(value, QTensor):
        return str(value.format)
    return "absent" if value is None else str(value.dtype)


def _stored(value: Any) -> Array:
    """A plain array, or a QTensor's bytes as [..., out, row bytes]."""
    if isinstance(value, QTensor):
        return host_bytes(value).reshape(*value.shape[:-1], value.row_format.row_bytes(value.width))
    if not isinstance(value, np.ndarray):
        raise QrefError(f"a bank is fused on the host, and this one holds a {type(value).__name__}")
    return value
