"""Records what ModelOpt, AutoGPTQ and AutoAWQ encode, as digests of the cases' own inputs.

They are too large to install for the tests, and two no longer import whole:

    pip install nvidia-modelopt==0.49.0 accelerate
    pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.9
    python tests/oracles/record_encoders.py
"""

import ast
import json
import runpy
import sys
import types
from importlib.util import find_spec
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from oracles.encoder_vectors import RECORDED, digest, matrix, suite_inputs
from qref.conformance.cases.quantize_layers import RECIPES
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.formats import find_format, pack

VERSIONS = "nvidia-modelopt 0.49.0, auto-gptq 0.7.1, autoawq 0.2.9"
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
AWQ_LAYOUTS = {
    "awq": ("gemm", "GEMM"),
    "awq_gemv": ("gemv", "GEMV"),
    "awq_gemv_fast": ("gemv_fast", "GEMVFast"),
}


def root_of(package, *subpackages):
    """Lets its modules be imported without running its __init__ files."""
    root = Path(find_spec(package).submodule_search_locations[0])
    for name in ("", *subpackages):
        module = sys.modules[f"{package}.{name}".strip(".")] = types.ModuleType(name)
        module.__path__ = [str(root / name.replace(".", "/"))]
    return root


def linear(weight):
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = weight
    return layer


def modelopt(x):
    from modelopt.torch.quantization.qtensor import MXFP4QTensor, NVFP4QTensor

    packed, scales, whole = NVFP4QTensor.quantize(x.clone(), 16)
    yield "modelopt.nvfp4 modelopt", packed._quantized_data, scales, whole
    for dtype in DTYPES:
        options = {"scale": scales, "double_scale": whole, "block_sizes": {-1: 16}}
        yield f"modelopt.nvfp4 modelopt {dtype}", packed.dequantize(dtype, **options)
    packed, scales = MXFP4QTensor.quantize(x.clone(), 32)
    yield "ocp.mxfp4 modelopt", packed._quantized_data, scales
    values = packed.dequantize(torch.float32, scale=scales, block_sizes={-1: 32})
    yield "ocp.mxfp4 modelopt torch.float32", values


def modelopt_fp8(x):
    """Its reading of the bytes that transformers writes."""
    from modelopt.torch.quantization.qtensor import FP8QTensor

    import qref

    w = qref.quantize(x, "fp8-32x128-twice")
    codes, scales = map(to_torch, w.parts.values())
    for dtype in DTYPES:
        packed = FP8QTensor(codes.shape, dtype, codes)
        values = packed.dequantize(dtype, scale=scales, block_sizes={-2: 32, -1: 128})
        yield f"{w.format} transformers {dtype}", values


def autogptq(x, root):
    quantizer = runpy.run_path(str(root / "quantization/quantizer.py"))["Quantizer"]
    packer = runpy.run_path(str(root / "nn_modules/qlinear/qlinear_cuda.py"))["QuantLinear"]
    for bits, dtype, word in (
        (2, "half", ""),
        (3, "half", ""),
        (4, "bfloat16", "-bf16"),
        (8, "half", ""),
    ):
        for rule in ("autogptq", "autogptq-asymmetric"):
            weight, grid = getattr(x, dtype)(), quantizer()
            grid.configure(bits, perchannel=True, sym=rule == "autogptq")
            groups = weight.float().reshape(-1, 64)
            grid.find_params(groups, weight=True)
            rounded = grid.quantize(groups).reshape(x.shape).to(weight.dtype)
            scales, zeros = (each.reshape(len(x), -1) for each in (grid.scale, grid.zero))
            # `pack` spoils a whole word for a zero of 0 or a scale of 0, and qref does not.
            if (zeros > 0).all() and (scales.to(weight.dtype) > 0).all():
                layer = packer(bits, 64, x.shape[1], len(x), False)
                layer.pack(linear(rounded), scales, zeros)
                yield f"gptq-{bits}bit-g64{word} {rule}", layer.qweight, layer.qzeros, layer.scales


def autogptq_grid(x, root, format, rule):
    """The parts of version 2, from the `Quantizer`'s numbers. Its own `pack` writes version 1."""
    grid = runpy.run_path(str(root / "quantization/quantizer.py"))["Quantizer"]()
    grid.configure(format.bits, perchannel=True, sym=rule == "autogptq")
    groups = x.half().float().reshape(-1, format.group_size)
    grid.find_params(groups, weight=True)
    rounded = grid.quantize(groups).half()
    codes = torch.round((rounded + grid.zero * grid.scale) / grid.scale.half())  # as in `pack`
    numbers = {"codes": codes.byte(), "zeros": grid.zero.byte(), "scales": grid.scale.half()}
    numbers = {name: each.reshape(len(x), -1).numpy() for name, each in numbers.items()}
    return pack(format, tuple(x.shape), numbers).parts.values()


def autoawq(x, root, group_size=128, families=AWQ_LAYOUTS):
    tree = ast.parse((root / "quantize/quantizer.py").read_text())
    (method,) = (n for n in ast.walk(tree) if getattr(n, "name", "") == "pseudo_quantize_tensor")
    exec(ast.unparse(method), scope := {"torch": torch})
    settings = types.SimpleNamespace(group_size=group_size, zero_point=True, w_bit=4)
    weight, scales, zeros = scope[method.name](settings, x.half())
    for family in families:
        layout, kind = AWQ_LAYOUTS[family]
        packer = runpy.run_path(str(root / f"modules/linear/{layout}.py"))[f"WQLinear_{kind}"]
        given = (scales.T, zeros.T) if layout == "gemm" else (scales, zeros)
        layer = packer.from_linear(linear(weight), 4, group_size, False, *given)
        yield f"{family}-g{group_size} autoawq", layer.qweight, layer.qzeros, layer.scales


def suite_cases(gptq, awq):
    from modelopt.torch.quantization.qtensor import MXFP4QTensor

    for case, x in suite_inputs():
        format = find_format(case.subject)
        if case.variant == "autoawq":
            ((_, *parts),) = autoawq(to_torch(x), awq, format.group_size, [format.family])
        elif case.variant.startswith("autogptq"):
            parts = autogptq_grid(to_torch(x), gptq, format, case.variant)
        else:
            packed, scales = MXFP4QTensor.quantize(to_torch(x), 32)
            parts = packed._quantized_data, scales
        yield case.id, digest(*parts)


if __name__ == "__main__":
    gptq, awq = Path(find_spec("auto_gptq").origin).parent, root_of("awq", "utils")
    digests = {}
    for recipe in RECIPES:
        x = to_torch(matrix(recipe))
        found = (*modelopt(x), *modelopt_fp8(matrix(recipe)), *autogptq(x, gptq), *autoawq(x, awq))
        for name, *arrays in found:
            digests.setdefault(name.replace("torch.", ""), {})[recipe] = digest(*arrays)
    recorded = {"versions": VERSIONS, "digests": digests, "cases": dict(suite_cases(gptq, awq))}
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
