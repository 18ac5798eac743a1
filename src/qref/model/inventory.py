"""Which tensors a model must have, and that it has no others.

A decoder that passes over a tensor, or does without one, still writes fluent text.
"""

from collections.abc import Iterator
from typing import TypeAlias

from qref.checkpoint.conversion import Weights, names
from qref.checkpoint.conversion.weights import Slot
from qref.config import fields
from qref.errors import QrefError
from qref.model.blueprint import Blueprint, LayerSettings
from qref.wording import some

Shape: TypeAlias = tuple[int | None, ...]  # None stands for any size

_QKV = ("query", "key", "value")
# The keys of a config.json that switch biases on.
_BIAS_KEYS = {
    "attention_bias": (*_QKV, "attention_output"),
    "qkv_bias": _QKV,
    "mlp_bias": ("gate", "up", "down"),
}


def check_inventory(weights: Weights, blueprint: Blueprint) -> None:
    """Refuse a tensor that is missing, has the wrong shape, or would play no part."""
    needed = dict(_needed(weights, blueprint))
    for slot, shape in needed.items():
        _check(weights, slot, shape)
    used = {name for slot in needed for name in weights.sources[slot].names}
    unused = (name for name in weights.checkpoint if name not in used)
    if idle := [name for name in unused if not _can_be_passed_over(weights, name)]:
        raise QrefError(
            f"the decoder for {weights.settings.name} has no use for {some(idle)}, "
            "and will not run as if they were not there"
        )


def _can_be_passed_over(weights: Weights, name: str) -> bool:
    """Whether a tensor has no bearing on the next token's logits.

    Such are those of a vision encoder, and of the blocks that predict the tokens after the next.
    """
    if weights.is_gguf:
        layer, blocks = names.parse(name, is_gguf=True).layer, weights.settings.get("block_count")
        predicts = layer is not None and weights.layers <= layer < blocks
    else:
        predicts = name.startswith(("mtp.", "model.mtp."))
    return predicts or names.why_beside(name) is not None


def _needed(weights: Weights, blueprint: Blueprint) -> Iterator[tuple[Slot, Shape]]:
    hidden, roles = blueprint.sizes.hidden, {slot.role for slot in weights.sources}
    yield Slot(None, "embedding"), (None, hidden)
    yield Slot(None, "final_norm"), (hidden,)
    if "output" in roles or not _may_be_tied(weights):
        yield Slot(None, "output"), (None, hidden)

    biased = _biased(weights, roles)
    has_shared = blueprint.gates_shared_expert or (
        weights.architecture.name == "granitemoe" and "shared_down" in roles
    )
    for index, layer in enumerate(blueprint.layers):
        shapes: dict[str, Shape] = {"input_norm": (hidden,), "mlp_norm": (hidden,)}
        shapes |= _delta(blueprint) if layer.is_delta else _attention(blueprint)
        shapes |= _mlp(blueprint, layer, has_shared)
        if blueprint.output_norm:
            shapes |= {"attention_output_norm": (hidden,), "mlp_output_norm": (hidden,)}
        shapes |= {f"{role}_bias": shapes[role][:1] for role in shapes if role in biased}
        yield from ((Slot(index, role), shape) for role, shape in shapes.items())


def _may_be_tied(weights: Weights) -> bool:
    """Whether the embedding may serve as the output matrix.

    A GGUF file does not say. A multimodal config may say it on either level.
    """
    key = "tie_word_embeddings"
    inner, outer = weights.settings.get(key, fields.flag), weights.checkpoint.metadata.get(key)
    return weights.is_gguf or inner is not False or outer is True


def _biased(weights: Weights, roles: set[str]) -> set[str]:
    """The roles that need a bias. GGUF has no key for it: if one layer has one, all need it."""
    biased = set(_QKV) if weights.architecture.name == "qwen2" else set()
    for key, matrices in _BIAS_KEYS.items():
        if weights.is_gguf:
            biased |= {role for role in matrices if f"{role}_bias" in roles}
        elif key in weights.settings.family.defaults or weights.settings.name == "minicpm":
            biased |= set(matrices if weights.settings.get(key, fields.flag) else ())
    return biased


def _attention(blueprint: Blueprint) -> dict[str, Shape]:
    hidden, heads, kv_heads, head = blueprint.sizes[:4]
    shapes: dict[str, Shape] = {
        "query": (heads * head * (2 if blueprint.gates_attention else 1), hidden),
        "key": (kv_heads * head, hidden),
        "value": (kv_heads * head, hidden),
        "attention_output": (hidden, heads * head),
    }
    return shapes | ({"query_norm": (head,), "key_norm": (head,)} if blueprint.head_norm else {})


def _delta(blueprint: Blueprint) -> dict[str, Shape]:
    sizes = blueprint.sizes
    heads, values = sizes.delta_value_heads, sizes.delta_value_heads * sizes.delta_value_head
    channels = 2 * sizes.delta_key_heads * sizes.delta_key_head + values
    return {
        "delta_qkv": (channels, sizes.hidden),
        "delta_gate": (values, sizes.hidden),
        "delta_alpha": (heads, sizes.hidden),
        "delta_beta": (heads, sizes.hidden),
        "delta_convolution": (channels, None),
        "delta_step_bias": (heads,),
        "decay": (heads,),
        "delta_norm": (sizes.delta_value_head,),
        "delta_output": (sizes.hidden, values),
    }


def _mlp(blueprint: Blueprint, layer: LayerSettings, has_shared: bool) -> dict[str, Shape]:
    hidden = blueprint.sizes.hidden
    dense: dict[str, Shape] = {"gate": (None, hidden), "up": (None, hidden), "down": (hidden, None)}
    if layer.router is None:
        return dense
    shapes: dict[str, Shape] = {"router": (layer.router.experts, hidden)}
    shapes |= {f"expert_{role}": (layer.router.experts, *shape) for role, shape in dense.items()}
    if has_shared:
        shapes |= {f"shared_{role}": shape for role, shape in dense.items()}
    return shapes | ({"shared_router": (1, hidden)} if blueprint.gates_shared_expert else {})


def _check(weights: Weights, slot: Slot, shape: Shape) -> None:
    source = weights.sources.get(slot)
    if source is None:
        raise _missing(weights, slot, expert=0)
    if source.per_expert:
        experts, shape = shape[0] or 0, shape[1:]
        if len(source.names) < experts:
            raise _missing(weights, slot, expert=len(source.names))
        if len(source.names) > experts:
            raise QrefError(f"tensor {source.names[experts]!r} is past the {experts} experts")
    if slot.role.startswith("expert_"):  # `get` would copy them
        tensors = [weights.checkpoint[name] for name in source.names]
    else:
        tensors = [weights.require(slot.role, slot.layer)]
    for w in tensors:
        if w.shape != tensors[0].shape:
            raise w.error(f"its shape is {list(w.shape)}, and expert 0's {list(tensors[0].shape)}")
        sizes = zip(shape, w.shape, strict=False)
        if len(shape) != len(w.shape) or any(ours not in (None, own) for ours, own in sizes):
            listed = ", ".join("any" if size is None else str(size) for size in shape)
            raise w.error(f"its shape is {list(w.shape)}, and the settings call for [{listed}]")


def _missing(weights: Weights, slot: Slot, expert: int) -> QrefError:
    """Of the names that the tensor may have, give the one that this file uses elsewhere."""
    stems = names.roles_by_stem(
        weights.is_gguf, weights.architecture.renamed, in_layer=slot.layer is not None
    )
    seen = {names.parse(name, weights.is_gguf).stem for name in weights.checkpoint}
    fitting = [stem for stem, roles in stems.items() if slot.role in roles]
    stem = max(fitting, key=lambda each: each in seen).replace("#", str(expert))
    if not stem.endswith(("bias", "A_log", "ssm_a")):
        stem += ".weight"
    layer = "" if slot.layer is None else f"{'blk' if weights.is_gguf else 'layers'}.{slot.layer}."
    root = "" if weights.is_gguf or slot.role == "output" else "model."
    return QrefError(
        f"tensor {root + layer + stem!r} is missing, and {weights.settings.name} needs it"
    )
