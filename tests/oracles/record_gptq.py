"""Records what the producers of GPTQ, AWQ and Marlin write and read back.

They are too large to install for the tests, and two no longer import whole:

    pip install gptqmodel==7.7.0
    pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.9
    pip download --no-deps vllm==0.35.0
    export GPTQMODEL_DISABLE_PACK_EXT=1 GPTQMODEL_CPU_WORKERS=2 TORCHDYNAMO_DISABLE=1
    python tests/oracles/record_gptq.py vllm-0.35.0-*.whl
"""

import hashlib
import runpy
import shutil
import sys
import tempfile
import types
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from gptqmodel import BACKEND, GPTQModel, QuantizeConfig
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module
from record_vllm import definition
from safetensors.torch import save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

RECORDED = Path(__file__).with_name("recorded")
VERSIONS = "gptqmodel 7.7.0, auto-gptq 0.7.1, autoawq 0.2.9, vllm 0.35.0"
CHECKPOINTS = {
    "gptqmodel-v1": {"dynamic": {r"+:.*v_proj": {"bits": 8}, r"+:.*o_proj": {"bits": 3}}},
    "gptqmodel-v2": {
        "format": "gptq_v2",
        "dynamic": {r"+:.*k_proj": {"bits": 2, "group_size": 16}},
    },
}


def module_alone(package, path):
    return runpy.run_path(str(Path(find_spec(package).origin).parent / path))


def digest(weight):
    """Of a float16 [out, in]. It stands for the array, which would be most of the file."""
    data = weight.half().contiguous().numpy().tobytes()
    return torch.tensor(list(hashlib.sha256(data).digest()), dtype=torch.uint8)


def random_parts(bits, outputs=32, inputs=64):
    def words(*shape):
        return torch.randint(-(2**31), 2**31, shape).int()

    return {
        "qweight": words(inputs * bits // 32, outputs),
        "qzeros": words(2, outputs * bits // 32) | words(2, outputs * bits // 32),  # often all ones
        "scales": torch.randn(2, outputs).half(),
        "g_idx": (torch.randperm(inputs) // 32).int(),
    }


def gptq_readings():
    """The same random bytes, through three readers."""
    new, old = (
        module_alone("auto_gptq", f"nn_modules/qlinear/{name}.py")["QuantLinear"]
        for name in ("qlinear_cuda", "qlinear_cuda_old")
    )
    for bits in (2, 3, 4, 8):
        parts, identity = random_parts(bits), torch.eye(64).half()
        yield from ((f"gptq{bits}.{name}", part) for name, part in parts.items())
        for name, kind in (("qlinear_cuda", new), ("qlinear_cuda_old", old)):
            layer = kind(bits, 32, 64, 32, False)
            layer.load_state_dict(parts)
            yield f"gptq{bits}.{name}", layer(identity).T
        options = {"sym": False, "desc_act": True, "in_features": 64, "out_features": 32}
        for name in ("gptqmodel_v2", "gptqmodel_v1"):
            layer = TorchLinear(bits, 32, **options, bias=False, pack_dtype=torch.int32)
            layer.load_state_dict(parts)
            if name == "gptqmodel_v1":
                convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
            layer.post_init()
            yield f"gptq{bits}.{name}", layer.dequantize_weight().T


def numbers(bits, groups, outputs, inputs):
    """Codes [N, K], zeros [N, G] and scales [N, G]."""
    codes, zeros = (torch.randint(2**bits, (outputs, n)) for n in (inputs, groups))
    return codes, zeros, (torch.rand(outputs, groups) / 8 + 0.01).half()


def awq_packings():
    root = Path(find_spec("awq").origin).parent
    for name, path in (("awq", ""), ("awq.utils", "utils")):  # skips what imports transformers 4
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root / path)]
    for group_size in (32, 64, 128):
        codes, zeros, scales = numbers(4, 128 // group_size, 32, 128)
        case = f"awq{group_size}"
        yield from {f"{case}.codes": codes.byte(), f"{case}.zeros": zeros.byte()}.items()
        yield f"{case}.scales", scales
        wide = [each.repeat_interleave(group_size, 1) for each in (zeros, scales)]
        linear = torch.nn.Linear(128, 32, bias=False)
        linear.weight.data = (codes - wide[0]) * wide[1].float()
        for layout, kind in (("gemm", "GEMM"), ("gemv", "GEMV"), ("gemv_fast", "GEMVFast")):
            packer = runpy.run_path(str(root / f"modules/linear/{layout}.py"))[f"WQLinear_{kind}"]
            given = (scales.T, zeros.T) if layout == "gemm" else (scales, zeros)
            parts = packer.from_linear(linear, 4, group_size, False, *given).state_dict()
            yield from ((f"{case}.{layout}.{name}", part) for name, part in parts.items())
            if layout == "gemm":
                decode = sys.modules["awq.utils.packing_utils"].dequantize_gemm
                yield f"{case}.out", decode(**parts, bits=4, group_size=group_size).T


def marlin_packings(wheel):
    names = {"np": np, "numpy": np, "GPTQ_MARLIN_TILE": 16}
    for file, functions in {
        "quant_utils": ("get_pack_factor", "pack_cols"),
        "marlin_utils": ("get_scale_perms", "marlin_permute_scales", "marlin_zero_points"),
        "marlin_utils_test": ("marlin_permute_weights", "marlin_weights", "get_weight_perm"),
    }.items():
        path = f"vllm/model_executor/layers/quantization/utils/{file}.py"
        for name in functions:
            names[name] = definition(wheel, path, name, **names)
    for bits, groups in ((4, 2), (4, 1), (8, 2), (8, 1)):
        codes, zeros, scales = numbers(bits, groups, 128, 32)
        order = names["get_weight_perm"](bits)
        recorded = {
            "codes": codes.byte(),
            "zeros": zeros.byte(),
            "scales": scales,
            "B": names["marlin_weights"](codes.T, 32, 128, bits, order),
            "s": names["marlin_permute_scales"](scales.T, 32, 128, 32 // groups),
            "zp": names["marlin_zero_points"](zeros.T, groups, 128, bits),
        }
        yield from ((f"marlin{bits}x{groups}.{name}", part) for name, part in recorded.items())


def saved_checkpoints():
    """A tiny Llama that GPTQModel quantizes, saves, loads again and decodes."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(WordLevel({f"t{id}": id for id in range(32)}, "t0")),
        pad_token="t0", bos_token="t1", eos_token="t2",
    )  # fmt: skip
    ids = [torch.randint(32, (64,)).tolist() for _ in range(8)]
    samples = [{"input_ids": each, "attention_mask": [1] * 64} for each in ids]
    for name, options in CHECKPOINTS.items():
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as saved:
            plain = transformers.LlamaForCausalLM(config).half()
            plain.model.layers[0].mlp.up_proj.weight.data[::3].abs_()  # for zeros of 0
            plain.save_pretrained(source)
            tokenizer.save_pretrained(source)
            settings = QuantizeConfig(
                pack_impl="original",
                bits=4,
                group_size=32,
                desc_act=True,
                sym=False,
                offload_to_disk=False,
                **options,
            )
            model = GPTQModel.load(source, settings, device="cpu", dtype=torch.float16)
            model.quantize(samples, backend=BACKEND.TORCH)
            model.save(saved)
            model = GPTQModel.load(saved, backend=BACKEND.TORCH, device="cpu", dtype=torch.float16)
            for layer, module in model.model.named_modules():
                if isinstance(module, TorchLinear):
                    yield f"{name}.{layer}.weight", digest(module.dequantize_weight().T)
            (RECORDED / name).mkdir(exist_ok=True)
            for file in ("config.json", "quantize_config.json", "model.safetensors"):
                shutil.copyfile(Path(saved, file), RECORDED / name / file)


if __name__ == "__main__":
    torch.manual_seed(0)
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        tensors = dict([*gptq_readings(), *marlin_packings(wheel), *awq_packings()])
    tensors |= dict(saved_checkpoints())
    tensors = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
    save_file(tensors, RECORDED / "gptq.safetensors", {"versions": VERSIONS})
