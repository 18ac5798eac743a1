"""Records what only vLLM defines: its `ntk` frequencies, and its fused add and norm.

vLLM is too large to install for the tests, so the definitions are run straight from its wheel:

    pip download --no-deps vllm==0.35.0
    python tests/oracles/record_vllm.py vllm-0.35.0-*.whl
"""

import ast
import sys
import zipfile
from pathlib import Path

import torch
from safetensors.torch import save_file

RECORDED = Path(__file__).with_name("recorded") / "vllm.safetensors"
ROPE = "vllm/model_executor/layers/rotary_embedding"


def definition(wheel, path, name, **names):
    """One class or function of a module, without the decorators that register it."""
    (node,) = (each for each in ast.parse(wheel.read(path)).body if vars(each).get("name") == name)
    node.decorator_list = []
    names |= {"torch": torch, "Tensor": torch.Tensor}
    exec(compile(ast.Module([node], []), path, "exec"), names)
    return names[name]


def ntk_frequencies(wheel, mixed_b):
    base = definition(wheel, f"{ROPE}/base.py", "RotaryEmbeddingBase", CustomOp=object)
    path = f"{ROPE}/ntk_scaling_rope.py"
    rope = object.__new__(
        definition(wheel, path, "NTKScalingRotaryEmbedding", RotaryEmbedding=base)
    )
    vars(rope).update(rotary_dim=128, base=1e4, scaling_factor=8.0, mixed_b=mixed_b)
    return rope._compute_inv_freq(rope.base)


def add_norm(wheel):
    fused = definition(wheel, "vllm/ir/ops/layernorm.py", "fused_add_rms_norm")
    generator = torch.Generator().manual_seed(0)
    x, residual, weights = torch.randn(3, 4, 256, generator=generator).bfloat16()
    normed, total = fused(x, residual, weights[0], 1e-5)
    return {"x": x, "residual": residual, "weight": weights[0], "normed": normed, "total": total}


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        tensors = {
            "ntk": ntk_frequencies(wheel, None),
            "ntk-mixed": ntk_frequencies(wheel, 0.625),
            **{name: tensor.clone() for name, tensor in add_norm(wheel).items()},
        }
    save_file(tensors, RECORDED)
