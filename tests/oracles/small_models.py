"""A small random model of each family, as transformers saves it and as llama.cpp converts it.

    folder("qwen3_moe")         config.json, model.safetensors in bfloat16, tokenizer.json
    converted("qwen3_moe")      the GGUF file, in float32
    in_transformers("gemma2")   the float32 model, loaded afresh, so that a test may tamper with it
    logits("gemma2")            what that model makes of TOKENS

Files are built once and shared: copy one before you change it. Every norm weight, bias and
constant is far from neutral, so that leaving one out shows.
"""

import functools
import hashlib
import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from oracles import ggml, whole_converter

VOCABULARY = len(whole_converter.PIECES)
TOKENS = (1, 259, 75, 104, 111, 111, 114, 7, 200, 75)  # longer than any window here

_COMMON = {
    "vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None,
}  # fmt: skip


def _rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, **parameters}}


_STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 64}
_LLAMA3 = _rope(rope_type="llama3", low_freq_factor=1.0, high_freq_factor=4.0, **_STRETCHED)
_WIDE_HEADS = {"head_dim": 32}  # so that heads · head is not the hidden size
_GEMMA = _WIDE_HEADS | {"query_pre_attn_scalar": 32, "sliding_window": 4}
_GEMMA2 = _GEMMA | _rope(rope_theta=1e4) | {"attn_logit_softcapping": 2.0}
_GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 500.0, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
_GRANITE = _rope() | {
    "embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1,
    "logits_scaling": 2.0, "tie_word_embeddings": True,
}  # fmt: skip
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_SHARED = {"shared_expert_intermediate_size": 64}
_QWEN3_5 = _WIDE_HEADS | {
    **_rope(partial_rotary_factor=0.5, mrope_section=[3, 3, 2], mrope_interleaved=True),
    "layer_types": ["linear_attention", "full_attention"], "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rms_norm_eps": 1e-6,  # llama.cpp takes it for the L2 norms too, where transformers has 1e-6
}  # fmt: skip
_SLIDING = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}

# transformers has no class for MiniCPM. It is Granite with other names for the constants, and
# with the logits' divisor in front of the output matrix.
_MINICPM = {"scale_emb": 3.0, "scale_depth": 0.7, "dim_model_base": 16}
_MINICPM_AS_GRANITE = _GRANITE | {
    "residual_multiplier": 0.7 / 2**0.5, "attention_multiplier": 16**-0.5, "logits_scaling": 4.0,
}  # fmt: skip

# Each family's class in transformers, and its settings. A GGUF file keeps all that they mean.
FAMILIES = {
    "llama": ("Llama", _WIDE_HEADS | _LLAMA3 | {"intermediate_size": 256}),
    "mistral": ("Mistral", _WIDE_HEADS | _rope() | {"sliding_window": None}),
    "qwen2": ("Qwen2", _rope(rope_type="yarn", **_STRETCHED)),
    "qwen3": ("Qwen3", _WIDE_HEADS | _rope() | {"tie_word_embeddings": True}),
    "gemma2": ("Gemma2", _GEMMA2 | {"final_logit_softcapping": 3.0}),
    "gemma3": ("Gemma3", _GEMMA | {"num_hidden_layers": 6, "rope_parameters": _GEMMA3_ROPE}),
    "granite": ("Granite", _GRANITE),
    "minicpm": ("Granite", _MINICPM_AS_GRANITE),
    "mixtral": ("Mixtral", _rope() | _EXPERTS),
    "qwen2_moe": ("Qwen2Moe", _rope() | _QWEN_EXPERTS | _SHARED),
    "qwen3_moe": ("Qwen3Moe", _WIDE_HEADS | _rope() | _QWEN_EXPERTS | {"norm_topk_prob": True}),
    "granitemoe": ("GraniteMoe", _GRANITE | _EXPERTS),
    "qwen3_5": ("Qwen3_5", _QWEN3_5),
    "qwen3_5_moe": ("Qwen3_5Moe", _QWEN3_5 | _QWEN_EXPERTS | _SHARED),
}


def _variant(family, **changes):
    return FAMILIES[family][0], FAMILIES[family][1] | changes


# Options of those families, most of which the converter drops. These are not converted.
VARIANTS = {
    "llama-biases": _variant("llama", attention_bias=True, mlp_bias=True),
    "mistral-window": _variant("mistral", sliding_window=4),
    "qwen2-window": _variant("qwen2", **_SLIDING),
    "gemma2-scalar": _variant("gemma2", query_pre_attn_scalar=12),
    "qwen2_moe-window-dense": _variant("qwen2_moe", **_SLIDING, mlp_only_layers=[1]),
    "qwen3_moe-window-dense": _variant("qwen3_moe", **_SLIDING, decoder_sparse_step=2),
    "granitemoe-shared": (
        "GraniteMoeShared",
        _GRANITE | _EXPERTS | {"shared_intermediate_size": 32},
    ),
    "qwen3_5-eps": _variant("qwen3_5", rms_norm_eps=1e-3, linear_value_head_dim=32),
}


def folder(name):
    return _once(name, functools.partial(_save, name))


def converted(name):
    """The converter takes seconds to start, so the first call converts every family."""
    return _once("gguf", _convert, needs=lambda: [folder(n) for n in FAMILIES]) / f"{name}.gguf"


def in_transformers(name):
    import torch

    kind, config = _class_and_config(name)
    return kind.from_pretrained(
        folder(name), config=config, dtype=torch.float32, attn_implementation="eager"
    ).eval()


@functools.cache
def logits(name, tokens=TOKENS):
    """float32 [tokens, vocabulary]."""
    import torch

    with torch.no_grad():
        return in_transformers(name)(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def _class_and_config(name):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    prefix, settings = (FAMILIES | VARIANTS)[name]
    kind = getattr(transformers, f"{prefix}ForCausalLM")
    return kind, kind.config_class(**json.loads(json.dumps(_COMMON | settings)))


@functools.cache
def _home():
    """A folder for this state of the recipes and of the tools."""
    recipes = Path(__file__).read_text() + Path(whole_converter.__file__).read_text()
    digest = hashlib.sha256(f"{recipes}{version('transformers')}{ggml.VERSION}".encode())
    home = ggml.CACHE / "small-models" / digest.hexdigest()[:12]
    home.mkdir(parents=True, exist_ok=True)
    return home


def _once(name, build, needs=tuple):
    """The folder that `build` fills."""
    path = _home() / name
    with ggml.locked(_home() / f"{name}.lock"):
        if not path.exists():
            unfinished = Path(tempfile.mkdtemp(dir=_home()))
            build(unfinished, *needs())
            unfinished.rename(path)
    return path


def _convert(target, *folders):
    command = [sys.executable, whole_converter.__file__, ggml.source(), "f32", target, *folders]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def _save(name, target):
    import torch

    kind, config = _class_and_config(name)
    model, random = kind(config).to(torch.bfloat16), np.random.default_rng(list(name.encode()))
    for path, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(_values(path, parameter, random)))
    model.save_pretrained(target)
    _tokenizer().save(str(target / "tokenizer.json"))
    written = json.loads((target / "config.json").read_text())
    if name == "minicpm":  # as it is published
        own = {"architectures": ["MiniCPMForCausalLM"], "hidden_act": "silu", "rope_theta": 500.0}
        written = _COMMON | _MINICPM | own
    if name.startswith("qwen3_5"):
        _add_prediction_block(target / "model.safetensors")
        written |= {"mtp_num_hidden_layers": 1, "full_attention_interval": 2}
    (target / "config.json").write_text(json.dumps(written, indent=2))


def _values(path, parameter, random):
    noise = random.standard_normal(parameter.shape)
    if "norm" in path:  # about the neutral weight, which is 0 or 1
        return float(parameter.data.mean()) + noise / 4
    if parameter.ndim == 1:
        return noise / 2 - path.endswith("A_log")  # a state should last for some tokens
    return noise * parameter.shape[-1] ** -0.5


def _add_prediction_block(path):
    """Published Qwen3.5 models have one. transformers skips it, and the converter counts it."""
    import torch
    from safetensors.torch import load_file, save_file

    tensors = load_file(path)
    block = {
        f"mtp.layers.0.{name.partition('layers.1.')[2]}": tensor.flip(0)
        for name, tensor in tensors.items()
        if "layers.1." in name
    }
    norm = next(tensor for name, tensor in block.items() if "input_layernorm" in name)
    for shift, name in enumerate(("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"), 1):
        block[f"mtp.{name}.weight"] = norm.roll(shift)
    noise = torch.randn(len(norm), 2 * len(norm), generator=torch.Generator().manual_seed(0))
    block["mtp.fc.weight"] = (noise / 8).to(norm.dtype)
    save_file(tensors | block, path.with_suffix(".new"), {"format": "pt"})
    path.with_suffix(".new").replace(path)


def _tokenizer():
    """It spells text in bytes behind a start token, as llama.cpp does with the converted file."""
    from tokenizers import Tokenizer, models, normalizers, processors

    vocabulary = {piece: index for index, piece in enumerate(whole_converter.PIECES)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    tokenizer.add_special_tokens(whole_converter.PIECES[:3])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer
