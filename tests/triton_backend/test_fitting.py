"""What fits which card, by the compiler's own figures. None of it needs a GPU."""

import re
from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from support.triton_compiling import assert_keeps_its_order, exact_kernel

import qref
import qref_triton
from qref.launch import Device
from qref.launch.attention import example_plan
from qref.launch.ladder import choose_rung
from qref_triton.numerics import dot_arithmetic
from qref_triton.ops.attention.ladder import ladder, suits
from qref_triton.ops.attention.schedule import Schedule
from qref_triton.runtime.allocation import allocated_bytes


def need(schedule, device, rung):
    return allocated_bytes(schedule.attending(rung).variant(), device.arch)


def assert_chosen_rung_fits(arch, job, head, cache="f16", arithmetic=None):
    device = Device.of_arch(arch)
    plan = example_plan(job, head, head, cache, arithmetic or dot_arithmetic(device.arch))
    schedule = Schedule.without_memory(plan, device)
    needs = partial(need, schedule, device)
    rung = choose_rung(ladder(plan.arithmetic), partial(suits, plan), needs, device)
    assert schedule.attending(rung).shared_bytes(device) == needs(rung)
    for launch in schedule.launches(rung):
        kernel = exact_kernel(launch.variant(), arch)
        assert f".target {arch}" in kernel.asm["ptx"]
        assert_keeps_its_order(kernel)
        # ptxas has been seen to miscompile a mixture.
        assert set(re.findall(r"swizzlingByteWidth = (\d+)", kernel.asm["ttgir"])) <= {"128"}


@pytest.mark.parametrize("head", [64, 128, 256, 512])
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_90"])
@pytest.mark.slow
def test_the_prefill_rung_fits(arch, head):
    assert_chosen_rung_fits(arch, "prefill", head)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "head", "cache"),
    [("sm_75", 512, "f16"), ("sm_89", 128, "f8_e4m3")],
)
def test_the_decode_rung_fits(arch, head, cache):
    assert_chosen_rung_fits(arch, "decode", head, cache)


@pytest.mark.slow
def test_ieee_fits_a_card_with_tensor_cores_too():
    assert_chosen_rung_fits("sm_89", "prefill", 512, arithmetic="ieee")


@pytest.mark.parametrize(
    ("arch", "arithmetic"),
    [("sm_75", "ieee"), ("sm_80", "ieee"), ("sm_90", "ieee"), ("sm_89", "sm80")],
)
def test_the_last_rung_fits_the_largest_head(arch, arithmetic):
    """It suits every shape, so no call is left without a rung."""
    device, plan = Device.of_arch(arch), example_plan("decode", 576, 576, "f32", arithmetic)
    last = ladder(plan.arithmetic)[-1]
    assert need(Schedule.without_memory(plan, device), device, last) <= device.shared_bytes


def test_small_heads_are_swizzled_like_large_ones():
    assert_chosen_rung_fits("sm_90", "prefill", 32, "q4_0")


@triton.jit
def product(a, b, out, count, SIZE: tl.constexpr):
    square = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    total = tl.zeros([SIZE, SIZE], tl.float32)
    for i in range(count):
        at = i * SIZE * SIZE + square
        total = tl.dot(tl.load(a + at), tl.load(b + at), total)
    tl.store(out + square, total)


def test_a_users_kernel():
    arguments = (torch.zeros(1, dtype=torch.float16), torch.float16, torch.float32, 7)
    small = qref_triton.fits(product, "sm_75", *arguments, SIZE=16)
    assert small and str(small).startswith("product fits sm_75")

    # Each stage holds both tiles.
    options = {"SIZE": 64, "num_stages": 8}
    assert qref_triton.fits(product, "sm_90", *arguments, **options).shared_bytes == 8 * 16384
    large = qref_triton.fits(product, "sm_89", *arguments, **options)
    assert not large
    assert str(large) == (
        "product does not fit sm_89: it needs 114688 bytes of shared memory, "
        "13312 over the limit of 101376"
    )


@triton.jit
def ordinary_attention(
    q, k, v, out, length, ROWS: tl.constexpr, KEYS: tl.constexpr, HEAD: tl.constexpr
):
    """The two products of flash attention, without its maximum and its division."""
    channel = tl.arange(0, HEAD)[None, :]
    rows = tl.arange(0, ROWS)[:, None] * HEAD + channel
    queries, total = tl.load(q + rows), tl.zeros([ROWS, HEAD], tl.float32)
    for start in range(0, length, KEYS):
        at = (start + tl.arange(0, KEYS))[:, None] * HEAD + channel
        weights = tl.exp(tl.dot(queries, tl.load(k + at).T))
        total = tl.dot(weights.to(tl.float16), tl.load(v + at), total)
    tl.store(out + rows, total)


@pytest.mark.parametrize(
    ("rows", "keys", "head", "reported"),
    [(128, 64, 128, 98304), (128, 64, 256, 196608), (64, 64, 256, 131072), (64, 32, 256, 98304)],
)
def test_the_figures_reported_from_turing(rows, keys, head, reported):
    """Those of https://github.com/FlashML-org/FreeToken/pull/131."""
    tensors = [torch.float16] * 4
    fit = qref_triton.fits(ordinary_attention, "sm_75", *tensors, 4096, rows, keys, head)
    assert not fit and fit.shared_bytes == reported


@pytest.mark.gpu
def test_the_figure_is_that_of_a_real_launch():
    a = torch.zeros(7, 64, 64, dtype=torch.float16, device="cuda")
    arguments = (a, a, torch.empty(64, 64, device="cuda"), 7)
    fit = qref_triton.fits(product, f"sm_{qref_triton.device().arch}", *arguments, SIZE=64)
    assert fit.shared_bytes == product[(1,)](*arguments, SIZE=64).metadata.shared


@pytest.mark.parametrize(
    ("kernel", "arch", "options", "message"),
    [
        (product, "turing", {"SIZE": 16}, "unknown architecture 'turing'"),
        (product, "sm_75", {}, "cannot take these arguments: missing .* 'SIZE'"),
        (product, "sm_75", {"SIZE": 16, "warps": 4}, "warps was specified but unrecognised"),
        (product, "sm_75", {"SIZE": 16, "num_warps": 3}, "num_warps must be a power of 2"),
        (product, "sm_75", {"SIZE": 17}, "does not compile for sm_75: arange's range must be a"),
        (triton.heuristics({})(product), "sm_75", {}, "pass kernel.fn"),
    ],
)
def test_bad_questions(kernel, arch, options, message):
    with pytest.raises(qref.QrefError, match=message):
        qref_triton.fits(kernel, arch, torch.float16, torch.float16, torch.float32, 7, **options)
