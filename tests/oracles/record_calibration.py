"""Records the output error of AutoGPTQ's GPTQ, and of its rounding alone, on real layers.

    pip install --no-deps auto-gptq==0.7.1
    cd tests; python -m oracles.record_calibration

The text is this project's specification as it then stood, so its token ids are recorded too.
"""

import importlib
import sys
import types
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file

from oracles.smollm2 import MODEL
from oracles.smollm2_activations import CALIBRATION_ROWS, RECORDED, output_error, run

# By the name of a format: bits, group size, act-order, symmetric.
SETTINGS = {
    "gptq-3bit-g128-act": (3, 128, True, False),
    "gptq-4bit-g64-v2": (4, 64, False, False),
    "gptq-4bit-g128-act": (4, 128, True, True),
}


def autogptq():
    """Its quantizer alone, since the whole package no longer imports."""
    package = sys.modules["quantization"] = types.ModuleType("quantization")
    package.__path__ = [str(Path(find_spec("auto_gptq").origin).parent / "quantization")]
    torch.cuda.synchronize = lambda: None
    return importlib.import_module("quantization.gptq").GPTQ


def quantized(weight, inputs, bits, group_size, act_order, symmetric):
    layer = torch.nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = torch.from_numpy(weight.copy())
    gptq = autogptq()(layer)
    gptq.quantizer.configure(bits, perchannel=True, sym=symmetric)
    gptq.add_batch(torch.from_numpy(inputs), None)
    gptq.fasterquant(group_size=group_size, actorder=act_order)
    return layer.weight.detach().numpy()


def main():
    pages = sorted((Path(__file__).parents[2] / "spec").glob("*.md"))
    prose = "\n".join(
        line for page in pages for line in page.read_text().splitlines() if line[:1].isalpha()
    )
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(prose).input_ids
    arrays = {"token_ids": np.array(ids[: 20 * 256], np.uint16).reshape(20, 256)}
    layers = run(arrays["token_ids"])
    for name in ("v_proj", "down_proj"):
        weight, inputs = layers[name]
        # With uncorrelated inputs of one size, GPTQ is round-to-nearest.
        methods = {
            "gptq": inputs[:CALIBRATION_ROWS],
            "nearest": np.eye(weight.shape[1], dtype="f4"),
        }
        for format, (bits, size, act_order, symmetric) in SETTINGS.items():
            for method, rows in methods.items():
                order = act_order and method == "gptq"
                decoded = quantized(weight, rows, bits, size, order, symmetric)
                arrays[f"{name}.{format}.{method}"] = np.array(
                    output_error(weight, decoded, inputs)
                )
    save_file(arrays, RECORDED, {"package": "auto-gptq 0.7.1", "torch": torch.__version__})


if __name__ == "__main__":
    main()
