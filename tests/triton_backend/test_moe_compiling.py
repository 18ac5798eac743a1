"""What the compiler makes of the kernels of `route` and `experts`. None of it needs a GPU."""

import re

import numpy as np
import pytest
from helpers import activations, random_tensor
from route_calls import ROUTE_CALLS

import qref
import qref_triton
from qref.launch import Device
from qref.launch.ladder import force_rung
from qref_triton.runtime.launch import Launch, compiled


@pytest.fixture
def compiled_kernels(monkeypatch):
    """The kernels that `call` would launch on a card, each checked to fit it and to be exact."""

    def of(arch, call):
        variants, card = [], Device.of_arch(arch)
        monkeypatch.setattr("qref_triton.ops.experts.call.require_arithmetic", lambda _: None)
        monkeypatch.setattr(Launch, "run", lambda launch: variants.append(launch.variant()))
        with qref_triton.interpret(arch):
            call()
        # Those that other operations launch too are compiled by their tests.
        ours = (each for each in variants if re.search("experts|routing", each.kernel.__module__))
        kernels = [compiled(variant, card.arch) for variant in dict.fromkeys(ours)]
        for kernel in kernels:
            assert kernel.metadata.shared <= card.shared_bytes
            inexact = r"\.ftz|\.approx|div\.full|\b(add|sub|mul)\.f32|\b(atom|red)\.global"
            assert not re.search(inexact, kernel.asm["ptx"])
        return kernels

    return of


@pytest.mark.parametrize(
    ("arch", "name"),
    [
        ("sm_90", "softmax"),
        ("sm_75", "top two of a group"),
        ("sm_75", "sparsemixer"),
        ("sm_90", "hashed"),
    ],
)
def test_routing_is_one_kernel(compiled_kernels, arch, name):
    (call,) = (each for each in ROUTE_CALLS if each.name == name)
    run = lambda: qref_triton.route(call.logits, call.router, **call.options)  # noqa: E731
    assert len(compiled_kernels(arch, run)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("rung", ["pairs", "grouped"])
@pytest.mark.parametrize(
    ("arch", "arithmetic"),
    [("sm_75", "ieee"), ("sm_75", "int8"), ("sm_86", "sm80"), ("sm_90", "sm90")],
)
def test_experts_fit_the_card_and_keep_their_order(compiled_kernels, arch, arithmetic, rung):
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
        # With more than two neighbours along K in a thread, products change steps.
        if arithmetic != "int8":
            assert set(re.findall(r"kWidth = (\d+)", kernel.asm["ttgir"])) <= {"2"}
