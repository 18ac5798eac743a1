"""What the compiler makes of the kernels of `route` and `experts`. None of it needs a GPU."""

import re

import numpy as np
import pytest
from support.helpers import activations, random_tensor
from support.route_calls import ROUTE_CALLS
from support.triton_compiling import assert_keeps_its_order, exact_kernel, variants_of

import qref
import qref_triton
from qref.launch.ladder import force_rung


def compiled_kernels(arch, call):
    """Those that `call` would launch, less those that other operations' tests compile."""
    variants = variants_of(arch, call)
    ours = (each for each in variants if re.search("experts|routing", each.kernel.__module__))
    kernels = [exact_kernel(variant, arch) for variant in ours]
    for kernel in kernels:
        assert not re.search(r"\b(atom|red)\.global", kernel.asm["ptx"])
    return kernels


@pytest.mark.parametrize(
    ("arch", "name"),
    [
        ("sm_90", "softmax"),
        ("sm_75", "top two of a group"),
        ("sm_75", "sparsemixer"),
        ("sm_90", "hashed"),
    ],
)
def test_routing_is_one_kernel(arch, name):
    (call,) = (each for each in ROUTE_CALLS if each.name == name)
    run = lambda: qref_triton.route(call.logits, call.router, **call.options)  # noqa: E731
    assert len(compiled_kernels(arch, run)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("rung", ["pairs", "grouped"])
@pytest.mark.parametrize(
    ("arch", "arithmetic"),
    [("sm_75", "ieee"), ("sm_75", "int8"), ("sm_86", "sm80"), ("sm_90", "sm90")],
)
def test_experts_fit_the_card_and_keep_their_order(arch, arithmetic, rung):
    w, bias = random_tensor("q4_1", (2, 32, 32)), activations((2, 32))
    bank = qref.ExpertBank(gate=w, up=w, down=w, gate_bias=bias, up_bias=bias, down_bias=bias)
    x, ids = activations((1, 32), np.float32), np.zeros((1, 2), np.int32)
    options = {"arithmetic": arithmetic, "weight_input": arithmetic == "int8"}
    if arithmetic != "int8":
        options["compute_dtype"] = np.float16
    with force_rung(rung):
        kernels = compiled_kernels(
            arch, lambda: qref_triton.experts(x, ids, x[:, :2], bank, **options)
        )
    assert len(kernels) == 3 + options["weight_input"]  # the product, its companion, the sum
    for kernel in kernels:
        if arithmetic != "int8":
            assert_keeps_its_order(kernel)
