"""Compiling the Triton backend's kernels for a card that need not be there."""

import re

import pytest

import qref_triton
from qref.launch import Device
from qref_triton.runtime.launch import Launch, compiled
from support.helpers import assert_exact_instructions


def variants_of(arch, call):
    """The distinct kernels that `call` would launch on such a card. Nothing runs."""
    variants = []
    with pytest.MonkeyPatch.context() as patch, qref_triton.interpret(arch):
        for operation in ("matmul", "experts"):  # its probe would have to run
            patch.setattr(f"qref_triton.ops.{operation}.call.require_arithmetic", lambda _: None)
        patch.setattr(Launch, "run", lambda launch: variants.append(launch.variant()))
        call()
    return list(dict.fromkeys(variants))


def exact_kernel(variant, arch):
    """The compiled kernel, which must fit the card and have no inexact instruction."""
    card = Device.of_arch(arch)
    kernel = compiled(variant, card.arch)
    assert kernel.metadata.shared <= card.shared_bytes
    assert_exact_instructions(kernel.asm["ptx"])
    return kernel


def assert_keeps_its_order(kernel):
    """With more than two neighbours along K in a thread, products change steps."""
    assert set(re.findall(r"kWidth = (\d+)", kernel.asm["ttgir"])) <= {"2"}
