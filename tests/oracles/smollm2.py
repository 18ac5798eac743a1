"""Real weights: SmolLM2-135M-Instruct, which the first run downloads from Hugging Face."""

import functools

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def weight(name):
    """float32, widened from bfloat16."""
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "pt") as file:
        return file.get_tensor(f"model.{name}.weight").float().numpy()


@functools.cache
def down_projection():
    """The first MLP's last weight, [576, 1536], and the mean square of each of its inputs.

    The inputs are what that MLP makes of 512 token embeddings.
    """
    x = torch.from_numpy(weight("embed_tokens")[::96])
    norm, gate, up = (
        torch.from_numpy(weight(f"layers.0.{name}"))
        for name in ("post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj")
    )
    x = torch.nn.functional.rms_norm(x, norm.shape, norm)
    inputs = torch.nn.functional.silu(x @ gate.T) * (x @ up.T)
    return weight("layers.0.mlp.down_proj"), np.square(inputs.numpy()).mean(axis=0)
