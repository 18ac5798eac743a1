"""The steps in a decoder's trace that qref has a convention for, as NumPy arrays."""

import re
from typing import Any, NamedTuple

import torch

from oracles.decoders import TOKENS, is_norm
from qref.conformance.runtimes._torch_arrays import from_torch


class Rotation(NamedTuple):
    """The queries of one attention layer. `x` is None if the layer did not rotate them."""

    layer: int
    x: Any = None
    positions: Any = None
    result: Any = None


class Normalization(NamedTuple):
    name: str
    role: str
    x: Any
    weight: Any
    bias: Any
    gate: Any
    result: Any


class Activation(NamedTuple):
    layer: int
    role: str
    gate: Any
    up: Any
    result: Any


def array(tensor):
    return from_torch(tensor) if isinstance(tensor, torch.Tensor) else None


def _first(value):
    return value[0] if isinstance(value, tuple) else value


def _by_token(tensor):
    """[1, heads, tokens, head], or [1, tokens, heads, head] -> [tokens, heads, head]."""
    tensor = tensor.movedim(tensor.shape.index(TOKENS), 0)
    return tensor.reshape(TOKENS, -1, tensor.shape[-1])


def _attention_calls(trace):
    return [call for call in trace.functions if call.owner == "eager_attention_forward"]


def _layer(call):
    index = getattr(call.inputs[0], "layer_idx", None)
    return call.layer if call.layer >= 0 else index or 0


def rotations(trace):
    """Where the model turns a slice of each head, the rest of the head is put back around it."""
    turns, attended = [], {}
    for call in trace.functions:
        if call.owner == "eager_attention_forward":
            attended.setdefault(call.path, call)
        elif call.owner.startswith("apply_") and not (
            call.path in attended or "index" in call.path
        ):
            turns.append(call)  # not an indexer's, nor DeepSeek-V4's turning back of the output
    positions = array(trace.positions.squeeze(-2))
    for path in dict.fromkeys([*attended, *(call.path for call in turns if not attended)]):
        own = [call for call in turns if call.path == path and call.inputs[0].numel()]
        if not own:
            yield Rotation(_layer(attended[path]))
            continue
        # Of separate calls for queries and keys, the queries' is the larger, or else the later.
        queries = max(reversed(own), key=lambda call: call.inputs[0].numel())
        x, result = _by_token(queries.inputs[0]), _by_token(_first(queries.output))
        if attended:
            x, result = _whole_heads(x, result, _by_token(attended[path].inputs[1]))
        layer = _layer(attended[path]) if attended else queries.layer
        yield Rotation(layer, array(x), positions, array(result))


def _whole_heads(x, result, query):
    width = x.shape[-1]
    if width == query.shape[-1]:
        return x, result
    leading = torch.equal(query[0, :, :width].float(), result[0].float())
    trailing = torch.equal(query[0, :, -width:].float(), result[0].float())
    if leading == trailing:  # the query was changed again, so the slice's place does not show
        return x, result
    rest = (query[..., width:] if leading else query[..., :-width]).to(x.dtype)
    return (torch.cat((part, rest) if leading else (rest, part), -1) for part in (x, result))


# The first pattern that fits a norm's path names its role.
_ROLES = (
    ("indexer", r"indexer"),
    ("streams", r"_hc\.|hc_head|(mlp|attention|final)_input\.norm"),
    ("state", r"(dt|\.b|\.c)_layernorm"),
    ("heads", r"self_attn\.(o_|attn_sub_|group)?norm|multihead_norm"),
    ("mlp_output", r"post_expert_norm"),
    ("other", r"compressor|cls\.|lm_head|per_layer|router|altup|laurel|ffn_sub_norm|k_rope_only"),
    ("other", r"pre_expert_norm|mlp\.post_mlp|shared_experts?\.norm"),
    ("query", r"\.(q|qk|q_b)_(layer)?norm"),
    ("key", r"\.k_(layer)?norm"),
    ("value", r"\.v_norm|v_proj\.norm"),
    ("latent", r"\.(q_a|kv_a|kv)_(layer)?norm"),
    ("attention_output", r"post_(self_attn|operator)_|post_norm1"),
    ("mlp_output", r"post_(mlp|feedforward|ffn)_|post_norm2"),
    ("input", r"\.\d+(\.|$)"),
    ("embedding", r"embed|_emb$"),
    ("final", r""),
)


def _role(path, paths):
    siblings = {path.replace("post_attention", name) for name in ("post_feedforward", "pre_mlp")}
    if path not in siblings and siblings & paths:  # elsewhere this is the norm before the MLP
        return "attention_output"
    return next(role for role, pattern in _ROLES if re.search(pattern, path))


def normalizations(trace):
    """One call of each norm of a layer, and of each outside the layers."""
    calls = [call for call in trace.modules if is_norm(call.owner) and len(call.inputs) > 1]
    paths, seen = {call.path for call in calls}, set()
    for path, module, (_, x, *more), result in calls:
        name = re.sub(r"\.\d+", "", path)
        if name not in seen:
            seen.add(name)
            gate = array(more[0]) if more and "Gated" in type(module).__name__ else None
            weight, bias = (array(getattr(module, key, None)) for key in ("weight", "bias"))
            role, result = "gated" if gate is not None else _role(path, paths), _first(result)
            match type(module).__name__:
                case "FalconMambaWeightlessRMSNorm":  # it has a weight, which it never uses
                    weight = None
                case "ErgoExpertNorm":  # each row takes the weight of its expert
                    weight = weight[array(more[0])]
                case "HYV4UnweightedRMSNorm" | "HYV4VLUnweightedRMSNorm":
                    result = x * result  # they return the factor for each row
                case "xLSTMMultiHeadLayerNorm":
                    x = x.flatten(-2)
            yield Normalization(name, role, array(x), weight, bias, gate, array(result))
    for call in [call for call in trace.functions if call.owner == "l2norm"][:1]:
        x, result = array(call.inputs[0]), array(call.output)
        yield Normalization("l2norm", "delta", x, None, None, None, result)


# The projections around an activation: gate, up and down. A fused one gives both halves.
_MLPS = (
    ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"), ("wi_0", "wi_1", "wo"),
    ("gate_up_proj", "gate_up_proj", "down_proj"), ("Wi", "Wi", "Wo"), ("fc1", "fc1", "fc2"),
    ("input_linear", "input_linear", "output_linear"), ("up_proj", None, "down_proj"),
    ("c_fc", None, "c_proj"), ("fc_in", None, "fc_out"), ("dense_h_to_4h", None, "dense_4h_to_h"),
    ("intermediate.dense", None, "output.dense"),
)  # fmt: skip


def activations(trace):
    """Whole gated products where the trace shows them, or else the activation function alone."""
    pattern = r"(experts|feed_forward)\.act_fn$|experts\.mlp\.activation_fn$"
    alone = [call for call in trace.modules if re.search(pattern, call.path)]
    return list(_products(trace)) or [
        Activation(call.layer, "expert", array(call.inputs[0]), None, array(call.output))
        for call in alone[:1]
    ]


def _products(trace):
    calls = {call.path: call for call in trace.modules}
    for path in calls:
        for gate, up, down in _MLPS:
            if all(f"{path}.{name}" in calls for name in (gate, up or gate, down)):
                after = (f"{path}.{name}" for name in ("ffn_sub_norm", "ffn_layernorm", down))
                first, last = calls[f"{path}.{gate}"], next(calls[n] for n in after if n in calls)
                both = first.output, calls[f"{path}.{up}"].output if up else None
                if gate == up:
                    fused = first.output.shape != last.inputs[0].shape
                    both = first.output.chunk(2, -1) if fused else (first.output, None)
                if not re.search(
                    r"experts\.\d|patcher|_hc|hyper_conn|layernorm|router|shared_transformer", path
                ):
                    yield Activation(first.layer, "dense", *map(array, (*both, last.inputs[0])))
                break
    for call in {
        call.path: call for call in trace.functions if call.owner == "_apply_gate"
    }.values():
        fused = call.inputs[0]
        alternating = "GptOss" in type(calls[call.path].owner).__name__
        both = (fused[..., 0::2], fused[..., 1::2]) if alternating else fused.chunk(2, -1)
        role = "expert" if "Experts" in type(calls[call.path].owner).__name__ else "dense"
        yield Activation(call.layer, role, *map(array, (*both, call.output)))


def scalings(trace):
    """What went into and came out of each scaling that the trace shows, by field of `Scalings`."""
    found = {}
    for call in _attention_calls(trace)[:1]:
        found["attention"] = call.inputs.get("scaling"), call.inputs[1].shape[-1]
        found["attention_softcap"] = call.inputs.get("softcap")
    order = [call.path for call in trace.modules]
    calls = {call.path: call for call in reversed(trace.modules)}
    layer = next((path for path in order if re.search(r"(?<!_module\.)layers\.0$", path)), None)
    if layer and calls[layer].inputs and trace.embedded:
        earlier = trace.modules[: next(i for i, path in enumerate(order) if path.startswith(layer))]
        is_direct = not any(is_norm(call.owner) for call in earlier)
        if is_direct and trace.embedded[0].shape == calls[layer].inputs[0].shape:
            found["embedding"] = trace.embedded[0], calls[layer].inputs[0]
        branch, norm = f"{layer}.self_attn", f"{layer}.post_attention_layernorm"
        follows = branch in calls and order[order.index(branch) + 1] == norm
        if follows and _role(norm, set(order)) == "input":
            stream = calls[layer].inputs[0]
            found["residual"] = _first(calls[branch].output), stream, calls[norm].inputs[0]
    head = calls.get("lm_head") or calls.get("embed_out")
    if head and isinstance(head.owner, torch.nn.Linear):
        before = trace.modules[: order.index(head.path)]
        last_norm = [call for call in before if is_norm(call.owner)][-1]
        if last_norm.output.shape == head.inputs[0].shape:
            found["head_input"] = last_norm.output, head.inputs[0]
        found["logits"] = head.output[..., :512], trace.logits[..., :512]
    return {
        name: tuple(map(array, seen)) if "attention" not in name else seen
        for name, seen in found.items()
    }
