"""What the compiler makes of the kernels for the formats outside ggml. None of it needs a GPU."""

import re

import numpy as np
import pytest
from support.helpers import activations
from support.layer_formats import any_weights
from support.triton_compiling import assert_keeps_its_order, exact_kernel, variants_of

import qref
import qref_triton
from qref.formats import layer_formats
from qref.launch.ladder import force_rung
from qref_triton.formats import find_family

BY_DECODER = {find_family(each).decode: each for each in layer_formats() if not each.rotates}


def checked_kernel(variant, arch):
    kernel = exact_kernel(variant, arch)
    assert_keeps_its_order(kernel)
    return kernel


@pytest.mark.slow
@pytest.mark.parametrize("format", [*BY_DECODER.values(), "ik.iq3_kt", "ik.iq4_kss"], ids=str)
def test_decoding_ends_in_wide_stores(format):
    w = any_weights(format, (64, 256))
    *_, variant = variants_of("sm_90", lambda: qref_triton.dequantize(w, np.float16))
    ptx = checked_kernel(variant, "sm_90").asm["ptx"]
    assert set(re.findall(r"st\.global\S*", ptx)) == {"st.global.v4.b32"}


def test_the_rotated_weight_fits_turing():
    w = any_weights("exl3-3bit-mcg", (128, 128))
    (variant,) = variants_of("sm_75", lambda: qref_triton.dequantize(w, np.float32))
    checked_kernel(variant, "sm_75")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "arch", "arithmetic", "rung"),
    [
        ("exl2-4b128", "sm_75", "ieee", "few"),
        ("gptq-4bit-g32-act", "sm_75", "int8", "few-narrow"),
        ("ocp.mxfp4", "sm_86", "sm80", "few"),
        ("exl3-3bit-mcg", "sm_90", "sm90", "few"),
    ],
)
def test_a_product_fits_the_card_and_keeps_its_order(format, arch, arithmetic, rung):
    x, w = activations((1, 256)), any_weights(format, (64, 256))
    with force_rung(rung):
        variants = variants_of(arch, lambda: qref_triton.matmul(x, w, arithmetic=arithmetic))
    for variant in variants:
        checked_kernel(variant, arch)


def test_experts_read_a_stack_in_place():
    x, w = activations((1, 128)), any_weights("awq-g128", (2, 128, 128))
    arguments = (x, np.zeros((1, 2), np.int32), x[:, :2], qref.ExpertBank(gate=w, up=w, down=w))
    first, *_ = variants_of("sm_90", lambda: qref_triton.experts(*arguments, arithmetic="sm90"))
    assert checked_kernel(first, "sm_90").name == "floats_kernel"


def test_the_mixes_of_exl2_do_not_multiply_kernels():
    def variants(mix):
        w = any_weights(f"exl2-{mix}", (32, 256))
        return variants_of("sm_90", lambda: qref_triton.matmul(activations((1, 256)), w))

    assert variants("4b128") == variants("6b32x1_5b32x3_3b64")
