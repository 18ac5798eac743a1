"""A checkpoint that can be run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qref.arguments.arrays import float_dtype
from qref.arguments.matmul import checked_compute_dtype
from qref.backend import Backend, load_backend
from qref.checkpoint import Checkpoint, load
from qref.checkpoint.conversion import Weights
from qref.checkpoint.conversion.blueprint import read_blueprint
from qref.checkpoint.conversion.inventory import check_inventory
from qref.errors import QrefError, UnsupportedError
from qref.model import delta, text
from qref.model.decoder import Layer, Memory, embed, head
from qref.model.parameters import Parameters, Precision
from qref.model.steps import Observer, Runner, Step
from qref.numerics import Array
from qref.numerics.dots import Arithmetic, find_arithmetic
from qref.ops.activation import glu, scale, softcap
from qref.ops.attention import attention
from qref.ops.dequantize import gather
from qref.ops.experts import experts
from qref.ops.matmul import matmul
from qref.ops.norm import norm
from qref.ops.rope import rope
from qref.ops.routing import route

_OF_EVERY_BACKEND = (attention, experts, gather, glu, matmul, norm, rope, route, scale, softcap)
_OF_THE_REFERENCE = (delta.convolution, delta.gated_delta, delta.log_decay)


@dataclass(eq=False)
class Cache:
    """What one model keeps of the `length` tokens that it has seen. `copy.copy` forks it."""

    model: "Model" = field(repr=False)
    layers: tuple[Memory, ...] = field(repr=False)
    length: int = 0


class Model:
    """A text decoder made of qref's operations, so that its logits are defined to the byte.

    source: a path, or what `qref.load` returns. Only headers are read here.
    backend: None for the reference, or a backend or its name.
    dtype: of the activations and the logits.
    arithmetic, compute_dtype: as in `qref.matmul`, for every product.
    tokenizer: a tokenizer.json, if it is not the one beside the weights.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Checkpoint,
        *,
        backend: str | Backend | None = None,
        dtype: object = np.float32,
        arithmetic: Arithmetic = "ieee",
        compute_dtype: object = None,
        tokenizer: str | os.PathLike[str] | None = None,
    ) -> None:
        self._precision = _precision(dtype, arithmetic, compute_dtype)
        self._tokenizer = tokenizer
        self.checkpoint = source if isinstance(source, Checkpoint) else load(source)
        self.weights = Weights(self.checkpoint)
        self.blueprint = read_blueprint(self.weights)
        check_inventory(self.weights, self.blueprint)
        self._functions = self._functions_of(backend)

    def __repr__(self) -> str:
        return f"<Model {self.weights.settings.name}, {len(self.blueprint.layers)} layers>"

    def encode(self, prompt: str) -> list[int]:
        """The ids of a text, behind the start token if the model's files call for one."""
        return text.encode(self.checkpoint, prompt, self._tokenizer)

    def new_cache(self) -> Cache:
        return Cache(self, (None,) * len(self.blueprint.layers))

    def logits(
        self,
        tokens: str | Sequence[int] | Array,
        positions: Sequence[int] | Array | None = None,
        *,
        cache: Cache | None = None,
        observer: Observer | None = None,
    ) -> Array:
        """One sequence's ids, or its text -> [positions, vocabulary].

        `positions` index `tokens`, from the end if negative, and are all of them by default.
        With a `cache` the tokens follow those in it, and join them unless the call fails.
        An `observer` is handed each `qref.model.Step`, and returns its output.
        """
        cache = self.new_cache() if cache is None else cache
        if not isinstance(cache, Cache) or cache.model is not self:
            raise QrefError("cache must come from this model's new_cache()")
        if isinstance(tokens, str) and cache.length:
            raise QrefError("text would get a start token in mid-sequence: go on with token ids")
        ends = Parameters(self.weights, self._precision)  # the embedding and the head
        ids = self.encode(tokens) if isinstance(tokens, str) else tokens
        ids = _indices("token", ids, range(ends.matrix("embedding").rows))
        if not len(ids):
            raise QrefError("there are no tokens")
        asked = range(len(ids)) if positions is None else positions
        asked = _indices("position", asked, range(-len(ids), len(ids)))

        run = Runner(self._functions, observer or Step.run)
        places = np.arange(cache.length, cache.length + len(ids), dtype=np.int32)
        stream, memories = embed(run, self.blueprint, ends, ids), list(cache.layers)
        for index, settings in enumerate(self.blueprint.layers):
            parameters = Parameters(self.weights, self._precision, index)
            layer = Layer(self.blueprint, settings, parameters)
            within = run.within(f"layers.{index}")
            stream, memories[index] = layer(within, stream, places, memories[index])
        logits: Array = head(run, self.blueprint, ends, stream[asked]).array
        cache.layers, cache.length = tuple(memories), cache.length + len(ids)
        return logits

    def _functions_of(self, backend: str | Backend | None) -> dict[str, Callable[..., Any]]:
        if backend is None:
            return {each.__name__: each for each in (*_OF_EVERY_BACKEND, *_OF_THE_REFERENCE)}
        for index, layer in enumerate(self.blueprint.layers):
            if layer.is_delta:
                raise UnsupportedError(
                    f"layer {index} of this {self.weights.settings.name} is a gated delta layer, "
                    "which only the reference runs"
                )
        module = load_backend(backend) if isinstance(backend, str) else backend
        names = [each.__name__ for each in _OF_EVERY_BACKEND]
        if lacking := [name for name in names if not hasattr(module, name)]:
            raise QrefError(f"backend must be a backend or its name, and this has no {lacking[0]}")
        return {name: getattr(module, name) for name in names}


def _precision(dtype: object, arithmetic: Arithmetic, compute_dtype: object) -> Precision:
    activations = float_dtype("dtype", dtype)
    checked = checked_compute_dtype(
        find_arithmetic(arithmetic), "dtype", activations, compute_dtype
    )
    return Precision(activations, arithmetic, None if compute_dtype is None else checked)


def _indices(what: str, given: object, allowed: range) -> Array:
    """int32 [count]."""
    try:
        values = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):  # ragged lists, or a tensor that NumPy refuses
        values = np.empty(())
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise QrefError(f"{what}s must be one flat sequence of integers")
    if (outside := values[(values < allowed.start) | (values >= allowed.stop)]).size:
        raise QrefError(f"{what} {outside[0]} is not from {allowed.start} to {allowed.stop - 1}")
    return values.astype(np.int32)
