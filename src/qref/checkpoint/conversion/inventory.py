"""Which tensors a model must have, and that it has no others.

A decoder that passes over a tensor, or does without one, still writes fluent text.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from qref.checkpoint.conversion import names
from qref.checkpoint.conversion.architectures import Widths
from qref.checkpoint.conversion.blueprint import Blueprint, LayerSettings
from qref.checkpoint.conversion.weights import Slot, Source, Weights, declared_shape
from qref.checkpoint.tensors import Outline, outlines
from qref.config import fields
from qref.errors import QrefError
from qref.wording import some

Shape: TypeAlias = tuple[int | None, ...]  # None stands for any size

_QKV = ("query", "key", "value")
# The keys of a config.json that switch biases on.
_BIAS_KEYS = {
    "attention_bias": (*_QKV, "attention_output"),
    "qkv_bias": _QKV,
    "mlp_bias": ("gate", "up", "down"),
}


class Fault(NamedTuple):
    """`cause` is None if the tensor is missing."""

    slot: Slot
    tensor: str
    cause: str | None = None


def faults(
    weights: Weights, blueprint: Blueprint, tensors: Mapping[str, Outline]
) -> Iterator[Fault]:
    """The tensors that are missing or have the wrong shape. Those that are refused have neither."""
    needed = dict(_needed(weights, blueprint))
    stems = {names.parse(name, weights.is_gguf).stem for name in weights.checkpoint}
    for slot, shape in needed.items():
        if (source := weights.sources.get(slot)) is None:
            yield _missing(weights, stems, slot, expert=0)
            continue
        if source.per_expert:
            experts = shape[0] or 0
            if len(source.names) < experts:
                yield _missing(weights, stems, slot, expert=len(source.names))
            if len(source.names) > experts:
                yield Fault(slot, source.names[experts], f"it is past the {experts} experts")
        parts = [needed.get(Slot(slot.layer, role), shape) for role in source.roles]
        yield from _misshapen(slot, source, _joined(parts)[source.per_expert :], tensors)


def check_inventory(weights: Weights, blueprint: Blueprint) -> None:
    """Refuse a tensor that is missing, unreadable or of the wrong shape, or would play no part."""
    checkpoint, tensors = weights.checkpoint, outlines(weights.checkpoint)
    if fault := next(faults(weights, blueprint, tensors), None):
        missing = f" is missing, and {weights.settings.name} needs it"
        raise QrefError(f"tensor {fault.tensor!r}{f': {fault.cause}' if fault.cause else missing}")
    needed = (slot for slot, _ in _needed(weights, blueprint))
    used = {name for slot in needed for name in weights.sources[slot].names}
    if refused := sorted(used - tensors.keys()):
        raise QrefError(f"tensor {refused[0]!r}: {checkpoint.refused[refused[0]]}")
    unused = (name for name in checkpoint if name not in used)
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
    yield Slot(None, "embedding"), (weights.widths.vocabulary, hidden)
    yield Slot(None, "final_norm"), (hidden,)
    if "output" in roles or not may_be_tied(weights):
        yield Slot(None, "output"), (weights.widths.vocabulary, hidden)

    biased = _biased(weights, roles)
    has_shared = blueprint.gates_shared_expert or (
        weights.architecture.name == "granitemoe" and "shared_down" in roles
    )
    for index, layer in enumerate(blueprint.layers):
        shapes: dict[str, Shape] = {"input_norm": (hidden,), "mlp_norm": (hidden,)}
        shapes |= _delta(blueprint) if layer.is_delta else _attention(blueprint)
        shapes |= _mlp(blueprint, weights.widths, layer, has_shared)
        if blueprint.output_norm:
            shapes |= {"attention_output_norm": (hidden,), "mlp_output_norm": (hidden,)}
        shapes |= {f"{role}_bias": shapes[role][:1] for role in shapes if role in biased}
        yield from ((Slot(index, role), shape) for role, shape in shapes.items())


def may_be_tied(weights: Weights) -> bool:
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


def _mlp(
    blueprint: Blueprint, widths: Widths, layer: LayerSettings, has_shared: bool
) -> dict[str, Shape]:
    hidden = blueprint.sizes.hidden

    def matrices(kind: str, inner: int | None, *stack: int) -> dict[str, Shape]:
        shapes = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
        return {kind + role: (*stack, *shape) for role, shape in shapes.items()}

    if layer.router is None:
        return matrices("", widths.mlp_width)
    shapes: dict[str, Shape] = {"router": (layer.router.experts, hidden)}
    shapes |= matrices("expert_", widths.expert_width, layer.router.experts)
    if has_shared:
        shapes |= matrices("shared_", widths.shared_expert_width)
    return shapes | ({"shared_router": (1, hidden)} if blueprint.gates_shared_expert else {})


def _joined(parts: list[Shape]) -> Shape:
    """Of a tensor that holds the rows of several matrices, or several vectors end to end."""
    axis = max(len(parts[0]) - 2, 0)
    rows = [shape[axis] or 0 for shape in parts]
    return *parts[0][:axis], sum(rows) if all(rows) else None, *parts[0][axis + 1 :]


def _misshapen(
    slot: Slot, source: Source, due: Shape, tensors: Mapping[str, Outline]
) -> Iterator[Fault]:
    first = tensors.get(source.names[0])
    for name in (name for name in source.names if name in tensors):
        shape = declared_shape(tensors[name].shape, slot.role)
        said, sizes = f"its shape is {list(shape)}, and", zip(due, shape, strict=False)
        if len(due) != len(shape) or any(ours not in (None, own) for ours, own in sizes):
            listed = ", ".join("any" if size is None else str(size) for size in due)
            yield Fault(slot, name, f"{said} the settings call for [{listed}]")
        elif first and tensors[name].shape != first.shape:
            yield Fault(slot, name, f"{said} expert 0's {list(first.shape)}")


def _missing(weights: Weights, seen: set[str], slot: Slot, expert: int) -> Fault:
    """Of the names that the tensor may have, give the one whose stem is `seen` in this file."""
    stems = names.roles_by_stem(
        weights.is_gguf, weights.architecture.renamed, in_layer=slot.layer is not None
    )
    fitting = [stem for stem, roles in stems.items() if slot.role in roles]
    stem = max(fitting, key=lambda each: each in seen).replace("#", str(expert))
    if not stem.endswith(("bias", "A_log", "ssm_a")):
        stem += ".weight"
    layer = "" if slot.layer is None else f"{'blk' if weights.is_gguf else 'layers'}.{slot.layer}."
    root = "" if weights.is_gguf or slot.role == "output" else "model."
    return Fault(slot, root + layer + stem)
