"""What the compiler makes of the kernels. None of it needs a GPU."""

import re

import pytest
import torch
from support.helpers import FORMATS, activations, assert_exact_instructions, random_tensor
from support.triton_compiling import assert_keeps_its_order, exact_kernel

import qref_triton
from qref.arguments.matmul import plan_matmul
from qref.launch.ladder import force_rung
from qref_triton.ops.dequantize.call import decoding
from qref_triton.ops.matmul.call import schedule
from qref_triton.runtime.launch import compiled
from qref_triton.runtime.weights import row_weights


def decoding_variant(format, dtype, ids=None, shape=(4, 256)):
    with qref_triton.interpret():
        weights = row_weights(random_tensor(format, shape))
        return decoding(weights, torch.empty(shape, dtype=dtype), ids).variant()


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_decoding_goes_straight_to_wide_stores(format):
    kernel = compiled(decoding_variant(format, torch.float16), 90)
    assert kernel.metadata.shared == 0
    words = 2 if format.name in ("f64", "i64") else 4  # these are limited by their loads
    assert set(re.findall(r"st\.global\S*", kernel.asm["ptx"])) == {f"st.global.v{words}.b32"}
    assert_exact_instructions(kernel.asm["ptx"])


@pytest.mark.parametrize(
    ("format", "dtype"),
    [
        ("iq3_s", torch.bfloat16),
        ("q4_k", torch.float16),
        ("f8_e4m3", torch.float32),
        ("bf16", torch.float16),
        ("i64", torch.bfloat16),
    ],
)
def test_gathering_compiles_for_turing(format, dtype):
    kernel = compiled(decoding_variant(format, dtype, ids=torch.zeros(4, dtype=torch.int32)), 75)
    assert ".target sm_75" in kernel.asm["ptx"]
    assert_exact_instructions(kernel.asm["ptx"])


def test_shapes_do_not_multiply_kernels():
    shapes = [(1, 32), (16, 4096), (7, 96)]
    assert len({decoding_variant("q4_0", torch.float16, shape=shape) for shape in shapes}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "arithmetic", "rung"),
    [
        ("sm_75", "ieee", "few"),
        ("sm_75", "ieee", "many"),
        ("sm_75", "int8", "few"),
        ("sm_75", "int8", "many"),
        ("sm_86", "sm80", "few"),
        ("sm_86", "sm80", "many-small"),
        ("sm_90", "sm90", "few"),
        ("sm_90", "sm90", "many"),
    ],
)
def test_matmul_fits_the_card_and_keeps_its_order(arch, arithmetic, rung):
    x, w = activations((1, 256)), random_tensor("q2_k", (16, 256))
    plan = plan_matmul(x, w, arithmetic=arithmetic)
    with qref_triton.interpret(arch), force_rung(rung):
        launches = schedule(plan, x, None, torch.empty(1, 16), None)
    for launch in launches:
        assert_keeps_its_order(exact_kernel(launch.variant(), arch))
