"""Records act-order in Marlin and in compressed-tensors, from releases that still have it.

pip install --no-deps --target earlier compressed-tensors==0.11.0 frozendict
pip download --no-deps vllm==0.11.0
PYTHONPATH=earlier python tests/oracles/record_act_order.py vllm-0.11.0-*.whl
"""

import hashlib
import sys
import types
import zipfile
from pathlib import Path
from typing import Optional

import numpy as np
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
from compressed_tensors.quantization.utils import calculate_qparams
from record_vllm import definition
from safetensors.torch import save_file

RECORDED = Path(__file__).with_name("recorded")
VERSIONS = "compressed-tensors 0.11.0, vllm 0.11.0"
LAYERS = {
    "four": (torch.bfloat16, {"num_bits": 4}),
    "eight": (torch.float16, {"num_bits": 8}),
    "zeros": (torch.float16, {"num_bits": 4, "symmetric": False}),
}


def digest(weight):
    data = weight.contiguous().view(torch.uint8).numpy().tobytes()
    return torch.tensor(list(hashlib.sha256(data).digest()), dtype=torch.uint8)


def marlin_layers(wheel):
    module = sys.modules["scalar_type"] = types.ModuleType("scalar_type")
    exec(wheel.read("vllm/scalar_type.py"), vars(module))
    kinds = {4: module.scalar_types.uint4b8, 8: module.scalar_types.uint8b128}
    names = {"np": np, "numpy": np, "Optional": Optional, "ScalarType": module.ScalarType}
    names |= {"GPTQ_MARLIN_TILE": 16, "SUPPORTED_GROUP_SIZES": [32]}
    names["SUPPORTED_GPTQ_QUANT_TYPES"] = list(kinds.values())
    for file, functions in {
        "quant_utils": "get_pack_factor permute_rows quantize_weights gptq_quantize_weights "
        "sort_weights pack_rows",
        "marlin_utils": "get_scale_perms marlin_permute_scales",
        "marlin_utils_test": "marlin_permute_weights marlin_weights get_weight_perm "
        "marlin_quantize",
    }.items():
        path = f"vllm/model_executor/layers/quantization/utils/{file}.py"
        for name in functions.split():
            names[name] = definition(wheel, path, name, **names)
    for bits, kind in kinds.items():
        x, order = torch.randn(96, 64).half(), torch.randperm(96)
        weights, codes, scales, _, inputs, _ = names["marlin_quantize"](x, kind, 32, True, order)
        _, plain, plain_scales, groups, _ = names["gptq_quantize_weights"](x, kind, 32, True, order)
        recorded = {"B": codes, "s": scales, "g_idx_sort_indices": inputs, "out": digest(weights.T)}
        recorded |= {"scales": plain_scales, "g_idx": groups}
        recorded["qweight"] = names["pack_rows"](plain, bits, 96, 64)
        yield from ((f"marlin{bits}.{name}", part) for name, part in recorded.items())


def saved_checkpoint(folder):
    """Layers with the scales that LLM Compressor's GPTQ finds, in an order drawn at random."""
    model, groups = torch.nn.ModuleDict(), {}
    for name, (dtype, weights) in LAYERS.items():
        model[name] = torch.nn.Linear(96, 16, bias=False, dtype=dtype)
        weights = {**weights, "group_size": 32, "actorder": "group"}
        groups[name] = {"targets": [name], "weights": weights}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    for name, layer in model.items():
        args, order = layer.quantization_scheme.weights, torch.randperm(96)
        grouped = layer.weight.data[:, order].reshape(16, 3, 32)
        scales, zeros = calculate_qparams(grouped.amin(2), grouped.amax(2), args)
        layer.weight_scale.data, layer.weight_zero_point.data = scales, zeros
        layer.weight_g_idx.data = g_idx = (order.argsort() // 32).int()
        if not args.symmetric:  # this release saves such a layer, but cannot decompress it
            codes = quantize(layer.weight, scales, zeros, args, torch.int8, g_idx)
            yield name, digest(dequantize(codes, scales, zeros, args, g_idx=g_idx))
    compressor = ModelCompressor.from_pretrained_model(model, None, "pack-quantized")
    compressor.compress_model(model)
    folder.mkdir(exist_ok=True)
    arrays = {name: array.contiguous() for name, array in model.state_dict().items()}
    save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    compressor.update_config(folder)
    del model["zeros"]
    compressor.decompress_model(model)
    yield from ((name, digest(layer.weight.data)) for name, layer in model.items())


if __name__ == "__main__":
    torch.manual_seed(0)
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        tensors = dict([*marlin_layers(wheel), *saved_checkpoint(RECORDED / "ct-act-order")])
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, RECORDED / "act_order.safetensors", {"versions": VERSIONS})
