"""The attention ladders, without a GPU: a rung always fits, and the compiler agrees on its size."""

import itertools
import re
import subprocess

import numpy as np
import pytest
import triton
from support.cuda_builds import NATIVE, assert_compiles
from support.helpers import random_tensor

import qref
import qref_cuda
from qref.arguments.attention import MAX_HEAD, plan_attention
from qref.launch import Device
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from qref_cuda.ops.attention import MERGE_KERNEL
from qref_cuda.ops.attention.ladder import rung_for
from qref_cuda.runtime.compiler import compile_kernel


def plan_of(arithmetic, head, value_head=None, tokens=256, dtype=FLOAT16):
    q, k, v = (np.empty((tokens, 1, size), dtype) for size in (head, head, value_head or head))
    compute_dtype = FLOAT16 if dtype == FLOAT32 and arithmetic != "ieee" else None
    return plan_attention(q, k, v, arithmetic=arithmetic, compute_dtype=compute_dtype)


def chosen(plan, arch):
    reports = qref_cuda.attention_ladder(plan, Device.of_arch(f"sm_{arch}"))
    (report,) = (report for report in reports if report.is_chosen)
    return report


def static_shared_bytes(cubin, arch):
    """By cuobjdump. From sm_90 on it counts the driver's own KiB, which no limit includes."""
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
    (size,) = re.findall(r"SHARED:(\d+)", subprocess.check_output(command, text=True))
    return int(size) - (1024 if arch >= 90 else 0)


HEADS = (64, 128, 256, 512)


@pytest.mark.parametrize(
    ("arch", "head", "arithmetic"),
    [
        *itertools.product((75, 80, 89, 90), HEADS, ["native"]),
        *itertools.product([75], HEADS, ["ieee"]),
        *itertools.product((80, 89, 90), [512], ["ieee"]),  # the tightest
    ],
)
@pytest.mark.slow
def test_the_chosen_rung_compiles_and_fits(arch, head, arithmetic, tmp_path):
    """The kernel asserts that its last argument is its dynamic shared memory, and has no other."""
    device, cubin = Device.of_arch(f"sm_{arch}"), tmp_path / "attend.cubin"
    arithmetic = NATIVE[arch] if arithmetic == "native" else arithmetic
    plan = plan_of(arithmetic, head, dtype=BFLOAT16 if arch == 80 else FLOAT16)
    kernel = rung_for(plan, device).kernel(plan)
    cubin.write_bytes(compile_kernel(kernel, arch))
    assert static_shared_bytes(cubin, arch) == 0
    assert kernel.arguments[-1] == chosen(plan, arch).shared_bytes <= device.shared_bytes


def test_the_compiler_refuses_a_wrong_figure():
    plan = plan_of("sm75", 64)
    kernel = rung_for(plan, Device.of_arch("sm_75")).kernel(plan)
    *others, figure = kernel.arguments
    with pytest.raises(qref.QrefError, match="the ladder has another size"):
        compile_kernel(kernel._replace(arguments=(*others, figure - 16)), 75)


def test_decoders_irregular_caches_and_the_merge_compile():
    q, v = np.empty((1, 1, 256), FLOAT32), np.empty((1, 1, 5), BFLOAT16)
    k = qref.QTensor("iq3_s", (1, 1, 256), random_tensor("iq3_s", (1, 256)).parts)
    plan = plan_attention(q, k, v)
    for kernel in (rung_for(plan, Device.of_arch("sm_120")).kernel(plan, False), MERGE_KERNEL):
        assert_compiles(kernel, 120)


@pytest.mark.parametrize("arch", NATIVE)
def test_every_size_has_a_rung_that_fits(arch):
    sizes = (1, 64, 65, 129, 257, 513, MAX_HEAD)
    options = (("ieee", NATIVE[arch]), sizes, sizes, (1, 17, 256), (FLOAT16, FLOAT32))
    for arguments in itertools.product(*options):
        assert chosen(plan_of(*arguments), arch).fits


def test_turing_steps_down_and_larger_cards_do_not():
    heads = (128, 256, 512, MAX_HEAD)
    on_turing = [chosen(plan_of("sm75", head), 75).name for head in heads]
    assert on_turing == ["64x64", "32x32", "32x16", "32x16"]
    assert [chosen(plan_of("sm90", head), 90).name for head in heads] == ["64x64"] * 4


def test_a_rung_that_does_not_fit_says_by_how_much():
    with force_rung("64x64"), pytest.raises(qref.UnsupportedError, match="needs 35840 bytes"):
        rung_for(plan_of("sm75", 256), Device.of_arch("sm_75"))


@pytest.mark.parametrize(("arithmetic", "arch"), [("sm90", 75), ("sm80", 75), ("sm80", 90)])
def test_another_generation_is_refused(arithmetic, arch):
    with pytest.raises(qref.UnsupportedError, match=arithmetic):
        chosen(plan_of(arithmetic, 64), arch)
