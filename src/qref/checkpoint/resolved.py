"""A checkpoint's RoPE, norms, activations, router and scalings, layer by layer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from qref.checkpoint.conversion import names
from qref.checkpoint.conversion.weights import layer_count
from qref.checkpoint.tensors import Checkpoint
from qref.config import Attention, Glu, Norm, Rope, Router, Scalings
from qref.config.fields import Convention
from qref.config.reading.layers import MAX_LAYERS
from qref.config.reading.sources import read_settings
from qref.errors import QrefError

# A layer's tensors say which settings it has any use for.
_EXPERTS = re.compile(r"_exps|experts\.|block_sparse_moe")
_RECURRENT = re.compile(r"ssm_|linear_attn\.|mamba\.")
_NORMS = {"query": re.compile("q_norm"), "gated": re.compile(r"ssm_norm|linear_attn\.norm")}


@dataclass
class Resolved:
    """By subject, as in "rope": each value with the layers that have it, or why there is none."""

    layers: int | None = None
    values: dict[str, dict[Any, list[int]]] = field(default_factory=dict)
    unresolved: dict[str, str] = field(default_factory=dict)


def resolve(checkpoint: Checkpoint) -> Resolved:
    try:
        settings = read_settings(checkpoint)
        layers = layer_count(checkpoint, settings)
        if layers > MAX_LAYERS:
            raise QrefError(f"{layers} layers are past the limit of {MAX_LAYERS}")
    except QrefError as error:
        return Resolved(unresolved={"settings": str(error)})
    stems: list[list[str]] = [[] for _ in range(layers)]
    for place in (names.parse(name, checkpoint.is_gguf, layers) for name in checkpoint):
        if place.layer is not None and place.layer < layers:
            stems[place.layer].append(place.stem)

    resolved, read_norm = Resolved(layers), cache(partial(Norm.from_config, settings))
    for layer, own in enumerate(stems):
        for subject, read in _readers(settings, read_norm, layer, " ".join(own)):
            try:
                value = read()
            except QrefError as error:
                resolved.unresolved.setdefault(subject, str(error))
            else:
                resolved.values.setdefault(subject, {}).setdefault(value, []).append(layer)
    return resolved


def _readers(
    config: object, read_norm: Callable[[str], Norm], layer: int, stems: str
) -> Iterator[tuple[str, Callable[[], Convention]]]:
    has_experts = bool(_EXPERTS.search(stems))
    if not _RECURRENT.search(stems):
        yield "rope", partial(Rope.from_config, config, layer=layer)
        yield "attention", partial(Attention.from_config, config, layer=layer)
    yield "norm", partial(read_norm, "input")
    for role, pattern in _NORMS.items():
        if pattern.search(stems):
            yield f"{role} norm", partial(read_norm, role)
    glu_role = "expert" if has_experts else "dense"
    yield "activation", partial(Glu.from_config, config, glu_role, layer=layer)
    if has_experts:
        yield "router", partial(Router.from_config, config, layer=layer)
    yield "scalings", partial(Scalings.from_config, config, layer=layer)
