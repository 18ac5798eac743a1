"""transformers' own router modules, fed with given logits."""

import copy
import dataclasses
import functools
import importlib
import inspect
import re
from pathlib import Path
from unittest import mock

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from oracles.decoders import text_decoders

_CLASS = re.compile(r"\w+(Router|TopKGating|V1Gate|CDMoE)")
_NOT_THE_DECODERS = re.compile("Vision|Talker|OmniMoeTextTopK")
_WITHOUT_OWN_CODE = ("param2moe", "sarvam_mla", "sarvam_moe")
# These multiply the experts' sum by the routed scale, and not each weight.
_SCALING_BLOCKS = {
    "beam": "BeamMoE",
    "laguna": "LagunaSparseMoeBlock",
    "minimax_m3_vl_text": "MiniMaxM3VLSparseMoeBlock",
    "step3p5": "Step3p7SparseMoeBlock",
}


def _module_name(family):
    if family in _WITHOUT_OWN_CODE:
        return getattr(transformers, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family]).__module__
    return text_decoders()[family].__module__.replace(".configuration_", ".modeling_")


@functools.cache
def _expert_classes():
    """The module and source of every class in transformers' models that speaks of experts."""
    root, found = Path(transformers.__file__).parents[1], {}
    for path in sorted(root.glob("transformers/models/*/modeling_*.py")):
        module = ".".join(path.relative_to(root).with_suffix("").parts)
        for source in re.split(r"^(?=class |def )", path.read_text(), flags=re.MULTILINE):
            if (name := re.match(r"class (\w+)", source)) and "expert" in source:
                found[name[1]] = module, source
    return found


def router_classes():
    """The module of every router class, by name."""
    classes = _expert_classes().items()
    return {name: module for name, (module, _) in classes if _CLASS.fullmatch(name)}


def classes_that_choose():
    """Whatever their names, those that take a top k and speak of experts."""
    return {name for name, (_, source) in _expert_classes().items() if "topk(" in source}


@functools.cache
def router_names():
    """The names of the router classes of each text decoder that has any."""
    classes, found = router_classes().items(), {}
    for family in text_decoders():
        names = [name for name, module in classes if module == _module_name(family)]
        if names := [name for name in names if not _NOT_THE_DECODERS.search(name)]:
            found[family] = names
    return found


def config_with(family, values):
    """The family's config, with each key that matches a pattern of `values` set by that."""
    kind, settings = text_decoders()[family], {}
    for field in dataclasses.fields(kind):
        for pattern, value in values.items():
            if re.fullmatch(pattern, field.name):
                settings[field.name] = value(field.default) if callable(value) else value
    return kind(**copy.deepcopy(settings))


@torch.no_grad()
def run(name, config, logits, layer=0):
    """The logits that the router saw, its weights as [tokens, experts], and the arrays it used."""
    code, family = importlib.import_module(router_classes()[name]), config.model_type
    module = _build(code, name, config, layer).eval()
    assert type(module).__name__ == name
    torch.manual_seed(0)
    arrays = _fill(module)
    (matrix,) = (p for key, p in module.named_parameters() if key.endswith("weight"))
    torch.nn.init.eye_(matrix)
    experts = len(matrix)
    logits = torch.tensor(logits[:, :experts])
    x = torch.nn.functional.pad(logits, (0, matrix.shape[1] - experts))

    if "expert_scale" in arrays:  # Gemma 4 normalizes and scales its input first
        module.proj.register_forward_hook(lambda _module, _input, output: logits.copy_(output))
    inputs = [x[None] if family == "afmoe" else x]
    for parameter in list(inspect.signature(module.forward).parameters)[1:]:
        if parameter == "input_ids":
            inputs.append(arrays.setdefault("token_ids", torch.randint(50, (len(x),))))
        elif parameter != "padding_mask":
            inputs.append(arrays.setdefault("bias", _bias(experts)))

    if family == "dbrx":
        weights, ids = code.DbrxFFN.route_tokens_to_experts(module, module(x))
        dense = torch.zeros_like(logits).scatter(1, ids, weights)
    elif family == "axk2":  # dropped experts tie at 0, and torch.topk has no rule for ties
        with mock.patch("torch.topk", _stable_topk):
            dense = _spread(family, module(*inputs), torch.zeros_like(logits))
    else:
        dense = _spread(family, module(*inputs), torch.zeros_like(logits))
    if family in _SCALING_BLOCKS:
        with torch.device("meta"):
            dense *= _construct(
                getattr(code, _SCALING_BLOCKS[family]), config
            ).routed_scaling_factor
    return logits.numpy(), dense.numpy(), {key: a.detach().numpy() for key, a in arrays.items()}


def _stable_topk(keys, k, **_):
    return [each[..., :k] for each in keys.sort(descending=True, stable=True)]


def _construct(kind, config, layer=0):
    by_layer = "layer_idx" in inspect.signature(kind).parameters
    return kind(config, layer) if by_layer else kind(config)


def _build(code, name, config, layer):
    family = config.model_type
    if family == "jetmoe":
        with torch.device("meta"):
            return code.JetMoeMoE(config).router.to_empty(device="cpu")
    if family == "deepseek_v4":
        with torch.device("meta"):
            return code.DeepseekV4SparseMoeBlock(config, layer).gate.to_empty(device="cpu")
    if name == "Dots3NoteVisionTopKRouter":  # each layer has its own number of experts
        config = config.per_layer_config[config.num_hidden_layers - 1]
    if family == "dbrx":
        with torch.device("meta"):
            block = code.DbrxFFN(config)
        block.router.top_k = block.top_k
        block.router.moe_normalize_expert_weights = block.moe_normalize_expert_weights
        return block.router.to_empty(device="cpu")
    return _construct(getattr(code, name), config, layer)


def _bias(experts):
    """Mostly below -1, where dropping a group to 0 differs from dropping it to -inf."""
    return torch.randn(experts) * 0.2 - 1.2


def _fill(module):
    """Give the module's vectors and tables random values, and name them as `route` does."""
    arrays = {}
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if name.endswith("e_score_correction_bias"):
            arrays["bias"] = tensor.copy_(_bias(tensor.shape[-1])).reshape(-1)
        elif name == "per_expert_scale":
            arrays["expert_scale"] = tensor.uniform_(0.5, 2)
        elif name == "tid2eid":
            tensor[:50] = torch.rand(50, module.num_experts).argsort()[:, : module.top_k]
            arrays["table"] = tensor[:50]
    return arrays


def _spread(family, outputs, zeros):
    if family == "llama4_text":
        return outputs[0]
    if family == "switch_transformers":
        return outputs[0] * outputs[1]
    if family == "nllb-moe":
        return outputs[1]
    if family == "jetmoe":
        _, tokens, weights, counts, _ = outputs
        return zeros.index_put((tokens, torch.repeat_interleave(torch.tensor(counts))), weights)
    _, weights, ids = outputs
    return zeros.scatter(1, ids, weights)
