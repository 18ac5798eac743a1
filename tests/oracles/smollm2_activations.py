"""Real activations: what the second block of SmolLM2 takes in as it reads English prose."""

import functools
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

from oracles.smollm2 import MODEL

RECORDED = Path(__file__).with_name("recorded") / "calibration.safetensors"
CALIBRATION_ROWS = 4096  # the other 1024 are held out


def run(token_ids):
    """{projection: (weight [out, in], inputs [tokens, in])}, for ids [sequences, length]."""
    model = transformers.AutoModel.from_pretrained(MODEL, num_hidden_layers=2, dtype=torch.float32)
    layers = {}

    def keep(name, module, inputs):
        layers[name] = module.weight.detach().numpy(), inputs[0].flatten(0, 1).numpy()

    for name, module in model.layers[1].named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(functools.partial(keep, name.partition(".")[2]))
    with torch.no_grad():
        model(torch.from_numpy(token_ids.astype(np.int64)))
    return layers


@functools.cache
def layers():
    return run(load_file(RECORDED)["token_ids"])


def output_error(weight, decoded, inputs):
    """The squared error of the outputs on the held-out rows, over their squared size."""
    x = inputs[CALIBRATION_ROWS:].astype(np.float64)
    return np.square(x @ (decoded - weight).T).sum() / np.square(x @ weight.T).sum()
