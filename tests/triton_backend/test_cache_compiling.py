"""What the compiler makes of the encoders and of the KV caches' readers. It needs no GPU."""

import re

import numpy as np
import pytest
import torch
from support.helpers import activations
from support.triton_compiling import assert_keeps_its_order, exact_kernel

import qref
import qref_triton
from qref.arguments.attention import plan_attention
from qref.arguments.one_pass import plan_quantize
from qref.launch import Device
from qref.numerics import BFLOAT16
from qref_triton.ops.attention.ladder import ladder
from qref_triton.ops.attention.schedule import Schedule
from qref_triton.ops.dequantize.caches import cache_decoding
from qref_triton.ops.quantize.call import encoding
from qref_triton.runtime import arrays

# Every encoding function once. The architectures and the dtypes take turns.
ENCODERS = [
    *((name, "ggml") for name in ("q8_0", "q8_1", "q4_0", "q4_1", "q5_0", "q5_1")),
    *(("ggml.mxfp4", "ggml"), ("ggml.nvfp4", "ggml"), ("iq4_nl", "ggml-cache")),
    *(("kv.e4m3", None), ("kv.exl2_fp8", None), ("kv.exl2_q4", None), ("kv.exl3_q7", None)),
    *(("fp8-1x128-ue8m0", "transformers"), ("fp8-channel-e4m3fnuz-bf16", "compressed-tensors")),
    *(("ocp.mxint8", "ocp"), ("ocp.mxfp6", "ocp"), ("ocp.mxfp8", "torchao-rceil")),
    *(("ocp.mxfp4-swizzled", "compressed-tensors"), ("ocp.mxfp4", "modelopt")),
    *(("modelopt.nvfp4", "modelopt"), ("modelopt.nvfp4", "torchao"), ("ct.nvfp4", None)),
]


def checked_kernel(launch, arch):
    kernel = exact_kernel(launch.variant(), f"sm_{arch}")
    # ExLlamaV2 rounds every step to float16, and a logarithm takes float64.
    assert not re.search(r"\b(add|sub|mul)\.f(16|64)|\bfma\.rn\.f(16|64)", kernel.asm["ptx"])
    return kernel


def launches_of(format, rule, x):
    plan = plan_quantize(x, format, rule=rule)
    with qref_triton.interpret():
        parts = {name: arrays.empty(shape, dtype) for name, (dtype, shape) in plan.parts.items()}
        parts |= {} if plan.scale is None else {"scale": torch.ones(())}
        return encoding(plan, arrays.upload(x), parts)


@pytest.mark.parametrize(("format", "rule"), ENCODERS)
@pytest.mark.slow
def test_encoders_compile_to_exact_instructions_and_wide_loads(format, rule):
    turn = ENCODERS.index((format, rule))
    x = activations((4, 256), (np.float16, BFLOAT16, np.float32)[turn % 3])
    for launch in launches_of(format, rule, x):
        assert "ld.global.v4.b32" in checked_kernel(launch, (75, 90)[turn % 2]).asm["ptx"]


def test_shapes_do_not_multiply_encoders():
    shapes = [(1, 32), (16, 4096), (3, 7, 96)]
    assert len({launches_of("q8_0", None, activations(s))[0].variant() for s in shapes}) == 1


@pytest.mark.parametrize(
    ("format", "arch"), [("kv.e4m3", 75), ("kv.exl2_q4", 75), ("kv.exl3_q3", 90)]
)
def test_decoders_compile_to_exact_instructions(format, arch):
    w = qref.quantize(activations((2, 64)), format)
    with qref_triton.interpret():
        launch = cache_decoding(w, torch.empty(2, 64, dtype=torch.float16))
    checked_kernel(launch, arch)


@pytest.mark.parametrize(
    ("arch", "arithmetic", "keys", "values"),
    [(75, "ieee", "kv.exl2_q4", "kv.e4m3"), (90, "sm90", "kv.exl3_q4", "kv.exl2_q4")],
)
@pytest.mark.slow
def test_attention_fits_the_card_and_keeps_its_order(arch, arithmetic, keys, values):
    k, v = (qref.quantize(activations((8, 1, 64)), format) for format in (keys, values))
    plan = plan_attention(activations((1, 1, 64)), k, v, arithmetic=arithmetic)
    schedule = Schedule.without_memory(plan, Device.of_arch(f"sm_{arch}"))
    kernel = checked_kernel(schedule.attending(ladder(plan.arithmetic)[-1]), arch)
    assert_keeps_its_order(kernel)
