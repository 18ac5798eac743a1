"""The outputs of steps: the runtime's where it dumped them, and else estimates of them."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

import qref
from qref.checkpoint.conversion.architectures import converter_transforms
from qref.conformance.bounds.estimate import Estimate
from qref.conformance.case import Call
from qref.conformance.replay.dump import Dump
from qref.conformance.replay.graph import Node
from qref.errors import QrefError
from qref.model import Model
from qref.numerics import FLOAT32, Array, cast

# The steps whose channels the converter reorders, and a tensor whose rows it reorders likewise.
_ORDERED_AS = {
    **dict.fromkeys(("attention.q", "attention.q_rope"), "query"),
    **dict.fromkeys(("attention.k", "attention.k_rope"), "key"),
    **{f"delta.{step}": "delta_qkv" for step in ("qkv", "convolution", "activation")},
    **{f"delta.{step}": "delta_gate" for step in ("z", "mix", "gated")},
    **{f"delta.{step}": "delta_beta" for step in ("a", "b", "decay", "strength")},
}


@dataclass(frozen=True)
class Rows:
    """A step's output from the token `first` on: [tokens, width]. `radius` is None if dumped."""

    first: int
    values: Array
    radius: Array | None = None
    order: Array | None = None  # where the model's columns are among those of `values`

    @classmethod
    def estimated(cls, first: int, estimate: Estimate) -> "Rows":
        values = cast(estimate.value, FLOAT32)
        with np.errstate(invalid="ignore"):
            lost = np.nan_to_num(np.abs(values - estimate.value), nan=np.inf, posinf=np.inf)
        return cls(first, values, estimate.radius + lost)

    def at(self, tokens: Array, columns: Array) -> Array:
        """[tokens, *the shape of columns]."""
        stored = columns if self.order is None else self.order[columns]
        return np.asarray(self.values[tokens - self.first].take(stored, axis=1))


def container_of(model: Model) -> str:
    return "gguf" if model.weights.is_gguf else "huggingface"


def dumped_rows(dump: Dump, node: Node, model: Model) -> Rows:
    """An array with fewer rows than there are tokens holds the last ones."""
    array, tokens = dump.read(node.name), len(dump.ids)
    said = f"the dump's {node.name} is {array.dtype} {list(array.shape)}"
    if (array.dtype.kind == "i") != (node.operation == "route.ids"):
        raise QrefError(f"{said}: expert ids are integers, and nothing else is")
    if array.size % node.width or array.size > tokens * node.width:
        due = [tokens, *node.shape]
        raise QrefError(f"{said}, and this model's is {due}: is it a dump of another model?")
    if _has_heads_first(array, node, tokens):
        raise QrefError(f"{said}: the tokens go before the heads")
    values = array.reshape(-1, node.width)
    return Rows(tokens - len(values), values, order=_order(dump, node, model))


def _has_heads_first(array: Array, node: Node, tokens: int) -> bool:
    """With one head or one token the order is no matter, and with as many of each it is unseen."""
    if len(node.shape) != 2:
        return False
    heads, head = node.shape
    return array.shape[-3:] == (heads, tokens, head) and heads != tokens and min(heads, tokens) > 1


def _order(dump: Dump, node: Node, model: Model) -> Array | None:
    """Where the model's columns are in a dump from the other container. None if none moves."""
    own, weights = container_of(model), model.weights
    if dump.declared.get("container", own) == own or node.role not in _ORDERED_AS:
        return None
    role = _ORDERED_AS[node.role]
    for transform in converter_transforms(weights.architecture, weights.sizes, role):
        if (order := transform.rows(node.width)) is not None:
            return order if weights.is_gguf else np.argsort(order)
    return None


def first_known(node: Node, known: Mapping[str, Rows], tokens: int) -> int:
    """The first token for which the node has all its inputs. `tokens` if there is none."""
    first = max((known[link.source].first for link in node.links.values()), default=0)
    return tokens if first and node.mixes_tokens else first


def call_of(
    node: Node, known: Mapping[str, Rows], ids: Sequence[int], tokens: Array
) -> tuple[Call, dict[str, Array]]:
    """The node's call for these tokens, as the suite would make it, and its inputs' radii."""
    tokens = np.arange(tokens[-1] + 1) if node.mixes_tokens else tokens
    arguments: dict[str, Any] = dict(node.constants)
    of_prompt = {
        "ids": np.array(ids)[tokens],
        "positions": tokens.astype(np.int32),
        "sequence_length": len(ids),
    }
    arguments |= {name: value for name, value in of_prompt.items() if name in arguments}
    radii = {}
    for name, (source, columns) in node.links.items():
        rows = known[source]
        arguments[name] = rows.at(tokens, columns)
        if rows.radius is not None:
            radii[name] = rows.radius[tokens - rows.first].take(columns, axis=1)
        if name == "ids":
            arguments[name] = arguments[name].astype(np.int64)
    inputs = {name: arguments.pop(name, None) for name in _positional(node.operation)}
    return Call(inputs, arguments), radii


def reference_of(operation: str) -> Any:
    """None for the operations that the suite does not have."""
    return getattr(qref, operation.partition(".")[0], None)


@cache
def _positional(operation: str) -> list[str]:
    reference = reference_of(operation)
    parameters = inspect.signature(reference).parameters.values() if reference else ()
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
