"""A model's settings: everything that the decoder needs to know besides the weights."""

from dataclasses import dataclass

from qref.checkpoint.conversion.architectures import Sizes
from qref.checkpoint.conversion.weights import Weights
from qref.config import Attention, Glu, Norm, Rope, Router, Scalings
from qref.config.reading.layers import common_to_layers

# By llama.cpp's names for the architectures.
_NORMS_BRANCH_OUTPUTS = ("gemma2", "gemma3")
_NORMS_QUERIES_AND_KEYS = ("gemma3", "qwen3", "qwen3moe", "qwen35", "qwen35moe")
_GATES_ATTENTION = ("qwen35", "qwen35moe")
_GATES_SHARED_EXPERT = ("qwen2moe", "qwen35moe")
_ROUTED_ROLES = ("router", "expert_gate", "expert_up", "expert_down")


@dataclass(frozen=True)
class LayerSettings:
    is_delta: bool  # a gated delta layer stands in attention's place
    rope: Rope
    attention: Attention
    glu: Glu  # of the dense MLP, or of the shared expert
    router: Router | None  # None in a layer with a dense MLP
    expert_glu: Glu


@dataclass(frozen=True)
class Blueprint:
    """A norm is None in the families that lack it."""

    sizes: Sizes
    layers: tuple[LayerSettings, ...]
    scalings: Scalings
    norm: Norm  # before each branch, and before the output matrix
    output_norm: Norm | None  # after each branch
    head_norm: Norm | None  # on each head of Q and K
    delta_norm: Norm | None  # on each head of a delta layer's Q and K
    gated_norm: Norm | None  # on each head of its result
    gates_attention: bool
    gates_shared_expert: bool
    is_converted: bool  # from a GGUF file: value heads are tiled, and a decay is -exp(A_log)


def read_blueprint(weights: Weights) -> Blueprint:
    config, architecture = weights.settings, weights.architecture

    def norm(role: str, is_present: bool) -> Norm | None:
        return Norm.from_config(config, role) if is_present else None

    return Blueprint(
        sizes=weights.sizes,
        layers=tuple(_layer(weights, index) for index in range(weights.layers)),
        scalings=Scalings.from_config(config),
        norm=Norm.from_config(config),
        output_norm=norm("attention_output", architecture.name in _NORMS_BRANCH_OUTPUTS),
        head_norm=norm("query", architecture.name in _NORMS_QUERIES_AND_KEYS),
        delta_norm=norm("delta", architecture.has_delta_layers),
        gated_norm=norm("gated", architecture.has_delta_layers),
        gates_attention=architecture.name in _GATES_ATTENTION,
        gates_shared_expert=architecture.name in _GATES_SHARED_EXPERT,
        is_converted=weights.is_gguf,
    )


def _layer(weights: Weights, index: int) -> LayerSettings:
    config = weights.settings
    kind = common_to_layers(config, lambda own: own.layer_type, layer=index)
    # A GGUF file says only by its tensors which layers have experts.
    is_routed = any((index, role) in weights.sources for role in _ROUTED_ROLES)
    return LayerSettings(
        is_delta=weights.architecture.has_delta_layers and kind == "linear_attention",
        rope=Rope.from_config(config, layer=index),
        attention=Attention.from_config(config, layer=index),
        glu=Glu.from_config(config, layer=index),
        router=Router.from_config(config, layer=index) if is_routed else None,
        expert_glu=Glu.from_config(config, "expert", layer=index),
    )
