"""Records what bitsandbytes, HQQ, AQLM and mlx-lm write and read back.

They are too heavy to install for the tests, and bitsandbytes picks its kernels by the processor.
Run this on one with AVX-512:

    pip install bitsandbytes==0.50.2 accelerate termcolor einops
    DISABLE_CUDA=1 pip install --no-deps hqq==0.2.8.post1 aqlm==1.1.7 mlx-lm==0.32.2
    PYTHONPATH=tests TORCHDYNAMO_DISABLE=1 python tests/oracles/record_layers.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import aqlm
import bitsandbytes.functional as bnb
import mlx.core as mx
import mlx_lm.utils
import torch
import transformers
from aqlm.utils import _dequantize_weight, pack_int_data, unpack_int_data
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear
from safetensors.torch import save_file

from oracles.layer_vectors import AQLM, BNB, HQQ, RECORDED, digest, hard_weights

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def hashed(tensor):
    return digest(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy())


def portable(operator, *arguments):
    """The PyTorch backend's kernel, which serves any device that has none of its own."""
    kernel = torch.library.get_kernel(f"bitsandbytes::{operator}", "PrivateUse1")
    return kernel.call_boxed(torch.DispatchKeySet(torch.DispatchKey.CPU), *arguments)


def bnb_4bit(kind, size, shape):
    """quantize_4bit's and dequantize_4bit's steps, all through the PyTorch backend."""
    x, table = torch.from_numpy(hard_weights(shape)), bnb.create_dynamic_map()
    codes, absmax = portable("quantize_4bit", x, size, kind, torch.uint8)
    offset = absmax.mean()
    scale_codes, nested = portable("quantize_blockwise", absmax - offset, table, 256)
    parts = {"codes": codes, "scales": absmax, "scale_codes": scale_codes, "nested_scales": nested}
    found = {name: hashed(part) for name, part in (parts | {"nested_table": table}).items()}
    decoded = portable("dequantize_blockwise", scale_codes, nested, table, 256, torch.float32)
    for name, dtype in DTYPES.items():
        for label, scales in ((name, absmax), (f"nested {name}", decoded + offset)):
            found[label] = hashed(
                portable("dequantize_4bit", codes, scales, size, kind, shape, dtype)
            )
    return found | {"offset": offset.item()}


def bnb_fp4_code_8():
    """The CPU backend uses AVX-512 only for rows of a multiple of 16."""

    def arguments(width):
        codes = torch.full((width // 2, 1), 0x88, dtype=torch.uint8)
        return codes, torch.ones(1), 64, "fp4", (1, width), torch.float32

    return {
        "scalar": torch.ops.bitsandbytes.dequantize_4bit(*arguments(8))[0, 0].item(),
        "avx512": torch.ops.bitsandbytes.dequantize_4bit(*arguments(64))[0, 0].item(),
        "pytorch": portable("dequantize_4bit", *arguments(64))[0, 0].item(),
    }


def bnb_int8():
    codes, scales, _ = bnb.int8_vectorwise_quant(torch.from_numpy(hard_weights((40, 333))).half())
    values = bnb.int8_vectorwise_dequant(codes, scales)
    return {"weight": hashed(codes), "SCB": hashed(scales), "float32": hashed(values)}


def bnb_checkpoint(plain, name, **settings):
    config = transformers.BitsAndBytesConfig(**settings)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        plain, quantization_config=config, device_map="cpu"
    )
    model.save_pretrained(RECORDED / name)
    (RECORDED / name / "generation_config.json").unlink()
    found = {}
    for key, w in model.named_parameters():
        if hasattr(w, "quant_state"):
            found[key] = hashed(bnb.dequantize_4bit(w.data, w.quant_state))
        elif hasattr(w, "SCB"):
            found[key] = hashed(bnb.int8_vectorwise_dequant(w.data, w.SCB))
    return found


def mlx_checkpoint(plain):
    def widths(path, module):
        return {"group_size": 32, "bits": 6} if "down_proj" in path else True

    model, config = mlx_lm.utils.load_model(plain)
    model, config = mlx_lm.utils.quantize_model(model, config, 64, 3, quant_predicate=widths)
    mlx_lm.utils.save_model(RECORDED / "mlx-lm", model)
    mlx_lm.utils.save_config(config, RECORDED / "mlx-lm" / "config.json")
    found = {}
    for name, m in model.named_modules():
        if "scales" in m:
            values = mx.dequantize(m.weight, m.scales, m.biases, m.group_size, m.bits)
            found[f"{name}.weight"] = digest(values.view(mx.uint8))
    return found


def hqq_layer(x, dtype, optimize, **settings):
    linear, config = torch.nn.Linear(*x.shape[::-1], bias=False), BaseQuantizeConfig(**settings)
    linear.weight.data = x
    config["weight_quant_params"]["optimize"] = optimize
    return HQQLinear(linear, config, compute_dtype=dtype, device="cpu")


def hqq_rounding(bits, size, axis, dtype):
    x = torch.from_numpy(hard_weights((48, 200)))
    layer = hqq_layer(x, DTYPES[dtype], False, nbits=bits, group_size=size, axis=axis)
    state = layer.state_dict()
    parts = {name: hashed(state[name]) for name in ("W_q", "scale", "zero")}
    return parts | {"values": hashed(layer.dequantize())}


def hqq_checkpoint():
    layers = torch.nn.ModuleList(
        hqq_layer(torch.randn(16, 96), torch.float16, True, **settings)
        for settings in (
            {"nbits": 4},
            {"nbits": 3, "axis": 0, "group_size": 32},
            {"nbits": 1.58, "view_as_float": True},
            {"nbits": 6, "group_size": None},
        )
    )
    state = {name: each.contiguous() for name, each in layers.state_dict().items()}
    save_file(state, RECORDED / "hqq.safetensors")
    return {f"{i}.weight": hashed(layer.dequantize()) for i, layer in enumerate(layers)}


def aqlm_checkpoint():
    layers, found = torch.nn.ModuleList(), {}
    for i, (books, bits, inputs, outputs, dtype) in enumerate(AQLM):
        layer = aqlm.QuantizedLinear(
            64, 8, inputs, outputs, books, bits, False, dtype=DTYPES[dtype]
        )
        layer.codes.copy_(pack_int_data(torch.randint(2**bits, layer.codes.shape), bits))
        layer.codebooks.normal_()[:, ::5] = -0.0
        layer.scales.normal_()
        codes = unpack_int_data(layer.codes, bits)
        found[f"{i}.weight"] = hashed(_dequantize_weight(codes, layer.codebooks, layer.scales))
        layers.append(layer)
    save_file(layers.state_dict(), RECORDED / "aqlm.safetensors")
    return found


def main():
    torch.manual_seed(0)
    plain = Path(tempfile.mkdtemp())
    config = transformers.LlamaConfig(
        vocab_size=8, hidden_size=64, intermediate_size=64, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=1,
    )  # fmt: skip
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(plain)
    found = {
        **{str(("bnb", *case)): bnb_4bit(*case) for case in BNB},
        **{str(("hqq", *case)): hqq_rounding(*case) for case in HQQ},
        "bnb fp4 code 8": bnb_fp4_code_8(),
        "bnb_int8": bnb_int8(),
        "bnb-nf4": bnb_checkpoint(
            plain, "bnb-nf4", load_in_4bit=True, bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
        ),
        "bnb-fp4": bnb_checkpoint(
            plain, "bnb-fp4", load_in_4bit=True, bnb_4bit_quant_storage="bfloat16"
        ),
        "bnb-int8": bnb_checkpoint(plain, "bnb-int8", load_in_8bit=True),
        "mlx-lm": mlx_checkpoint(plain),
        "hqq.safetensors": hqq_checkpoint(),
        "aqlm.safetensors": aqlm_checkpoint(),
    }  # fmt: skip
    (RECORDED / "layer_digests.json").write_text(json.dumps(found, indent=1) + "\n")
    shutil.rmtree(plain)


if __name__ == "__main__":
    main()
