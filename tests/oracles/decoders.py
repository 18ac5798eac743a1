"""transformers' own text decoders, run at full width without their weights.

A model is built on the meta device. Its vectors get random values, and its matrices stay hollow:
a product with one gives random numbers. So every other line of the model's code runs as written,
and `trace` records what went into and came out of each rotation, norm, activation and scaling.
"""

import contextlib
import functools
import importlib
import inspect
import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch
import transformers
from torch.nn import functional
from transformers.initialization import no_init_weights
from transformers.models.auto import modeling_auto

POSITIONS = (0, 1, 2, 3, 7, 40, 100, 257, 511, 1000, 1023)
TOKENS = len(POSITIONS)  # no model has 11 heads, so this tells which axis holds the tokens
_HOLLOW_ELEMENTS = 2**15

transformers.logging.set_verbosity_error()


class Call(NamedTuple):
    path: str  # of the module, or of the module that called the function
    owner: Any  # the module, or the function's name
    # A module's first argument, and then a norm's real ones. A function's, by place or by name.
    inputs: Any
    output: Any

    @property
    def layer(self):
        return int(next(iter(re.findall(r"\.(\d+)(?:\.|$)", self.path)), -1))


@dataclass
class Trace:
    positions: torch.Tensor
    modules: list = field(default_factory=list)  # every module's call, in the order of their ends
    functions: list = field(default_factory=list)
    embedded: list = field(default_factory=list)  # what each embedding matrix gave
    logits: Any = None


@functools.cache
def text_decoders():
    """The config class of each text decoder, by model type: causal models, and multimodal ones'."""
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    found = {}
    for name in [*causal, *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES]:
        kind = transformers.CONFIG_MAPPING[name]
        if "text_config" in kind.sub_configs:
            kind = kind.sub_configs["text_config"]
        elif "decoder" in kind.sub_configs or (name not in causal and name != "mistral4"):
            continue  # audio and document models. Mistral 4 is listed as multimodal, and is not.
        if getattr(kind, "model_type", None):  # an AutoConfig holds one of the causal models
            found[kind.model_type] = kind
    return dict(sorted(found.items()))


def model_class(config):
    """The class that takes this config, with a language-model head if there is one."""
    if config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    module = importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))
    fitting = [
        value
        for name, value in vars(module).items()
        if name.endswith(("ForCausalLM", "TextModel", "Model")) and "PreTrained" not in name
        if getattr(value, "config_class", None) is type(config)
    ]
    return max(fitting, key=lambda kind: "Causal" in kind.__name__)


def hollow_model(config, dtype):
    config._attn_implementation = config._experts_implementation = "eager"
    kind = model_class(config)
    with (
        torch.device("meta"),
        no_init_weights(),
        mock.patch.object(transformers.PreTrainedModel, "init_weights"),
    ):
        model = kind(config).eval()
    for module in model.modules():
        buffers = dict(module.named_buffers(recurse=False))
        for name, buffer in buffers.items():
            module._buffers[name] = torch.zeros(buffer.shape, dtype=buffer.dtype)
        if buffers:
            model.base_model._init_weights(module)
        if buffers and "Rotary" not in type(module).__name__:  # rounded frequencies would be wrong
            for name in buffers:
                if module._buffers[name].is_floating_point():
                    module._buffers[name] = module._buffers[name].to(dtype)
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.numel() > _HOLLOW_ELEMENTS or isinstance(module, torch.nn.Linear):
                values = torch.ones((), dtype=dtype).expand(parameter.shape)
            else:
                values = noise(parameter.shape, dtype) / 4
            module._parameters[name] = torch.nn.Parameter(values, requires_grad=False)
    return model


@functools.cache
def _pool():
    return torch.randn(2**23, generator=torch.Generator().manual_seed(0)) * 3 + 0.5


def noise(shape, dtype):
    """Random values of deviation 3, off centre so that a mean shows."""
    start = int(torch.randint(2**20, ()))
    return _pool()[start : start + math.prod(shape)].to(dtype, copy=True).reshape(shape)


class _RandomProducts(torch.overrides.TorchFunctionMode):
    def __init__(self, embedded):
        super().__init__()
        self.embedded = embedded

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is functional.embedding:
            self.embedded.append(noise((*args[0].shape, args[1].shape[1]), args[1].dtype))
            return self.embedded[-1].clone()
        if function is functional.linear:
            return noise((*args[0].shape[:-1], args[1].shape[0]), args[0].dtype)
        name = getattr(function, "__name__", "")
        if name in ("matmul", "bmm", "addmm") and not any(args[-1].stride()[-2:]):
            return noise((*args[-2].shape[:-1], args[-1].shape[-1]), args[-2].dtype)
        if name in ("matmul", "bmm") and args[0].dtype != args[1].dtype:  # a model that mixes them
            return function(args[0], args[1].to(args[0].dtype))
        if name == "div_" and _is_hollow(args[0]):  # RWKV rescales its weights in place
            return args[0]
        if name in ("float", "to", "contiguous") and _is_hollow(args[0]):
            return function(args[0].flatten()[:1].reshape(()), *args[1:], **kwargs or {}).expand(
                args[0].shape
            )
        return function(*args, **kwargs or {})


def _is_hollow(tensor):
    return tensor.ndim > 1 and not any(tensor.stride()) and tensor.numel() > _HOLLOW_ELEMENTS


def is_norm(module):
    name = type(module).__name__.replace("PreLayerNorm", "")
    return "Norm" in name and not any(map(is_norm, list(module.modules())[1:]))


def _unlike_rows(x, dtype):
    """Fresh rows of sizes from 2^-10, where eps decides the result, up to 1."""
    sizes = 2.0 ** -(torch.arange(math.prod(x.shape[:-1])) * 3 % 11).reshape(*x.shape[:-1], 1)
    return (noise(x.shape, torch.float32) * sizes).to(dtype)


def _copied(value):
    """Models go on to change tensors in place."""
    if isinstance(value, tuple | list):
        return tuple(map(_copied, value))
    return value.clone() if isinstance(value, torch.Tensor) else value


@contextlib.contextmanager
def _one_thread():
    """On tensors this small, more threads only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def trace(config, dtype=torch.bfloat16, axes=0):
    """One forward pass. With `axes`, each token has that many unlike positions."""
    torch.manual_seed(0)
    model = hollow_model(config, dtype)
    positions = torch.tensor([POSITIONS])
    if axes:
        positions = torch.stack([positions.roll(3 * axis) for axis in range(axes)])
    if not hasattr(config, "rope_parameters"):  # tables of positions may be short
        positions = torch.arange(TOKENS)[None]
    record, running = Trace(positions), []

    def enter(path, module, args):
        given = _copied(args[:1])
        if args and is_norm(module):
            args = (_unlike_rows(args[0], dtype), *args[1:])
        running.append((path, given, _copied(args) if is_norm(module) else ()))
        return args

    def leave(module, args, kwargs, output):
        path, given, fresh = running.pop()
        inputs = (*given, *fresh, *kwargs.values()) if fresh else given
        record.modules.append(Call(path, module, inputs, _copied(output)))

    def spy(name, function):
        def recorded(*args, **kwargs):
            inputs = dict(enumerate(_copied(args))) | kwargs
            output = function(*args, **kwargs)
            record.functions.append(Call(running[-1][0], name, inputs, _copied(output)))
            return output

        return recorded

    for path, module in model.named_modules():
        module.register_forward_pre_hook(functools.partial(enter, path))
        module.register_forward_hook(leave, with_kwargs=True)
        if hasattr(module, "_apply_gate"):
            module._apply_gate = spy("_apply_gate", module._apply_gate)
    with contextlib.ExitStack() as stack, torch.no_grad():
        source = inspect.getmodule(model)
        for name, function in list(vars(source).items()):
            if re.fullmatch(r"_?apply_.*(rotary|rope).*|l2norm|eager_attention_forward", name):
                stack.enter_context(mock.patch.object(source, name, spy(name, function)))
        arguments = {"input_ids": torch.full((1, TOKENS), 5), "use_cache": False}
        if (
            hasattr(config, "rope_parameters")
            and "position_ids" in inspect.signature(model.forward).parameters
        ):
            arguments["position_ids"] = positions
        with _RandomProducts(record.embedded):
            record.logits = getattr(model(**arguments), "logits", None)
    return record
