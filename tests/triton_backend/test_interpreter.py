"""`interpret` on kernels such as a user would write."""

from fractions import Fraction

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support.helpers import activations, assert_same_bytes

import qref
import qref_triton


@triton.jit
def copy(source, target, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)
    tl.store(target + index, tl.load(source + index).to(target.dtype.element_ty))


@triton.jit
def sum_of_squares(values, count, out):
    total = tl.load(out)
    for index in range(count):
        total = tl.fma(tl.load(values + index), tl.load(values + index), total)
    tl.store(out, total)


@triton.jit
def product(a, b, out, PRECISION: tl.constexpr):
    row, k = tl.arange(0, 16), tl.arange(0, 64)
    left, right = tl.load(a + 64 * row[:, None] + k), tl.load(b + 64 * row[:, None] + k)
    tl.store(out + 16 * row[:, None] + row, tl.dot(left, right.T, input_precision=PRECISION))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_casts_equal_torch(interpreted, dtype):
    values = torch.from_numpy(activations((4096,), np.float32)) * torch.logspace(-44, 38, 4096)
    narrow, wide = torch.empty(4096, dtype=dtype), torch.empty(4096)
    copy[(1,)](values, narrow, 4096)
    copy[(1,)](narrow, wide, 4096)
    assert_same_bytes(wide.numpy(), values.to(dtype).float().numpy())


def test_fma_rounds_once_in_a_loop_of_run_time_length(interpreted):
    value, out = 1 + 2**-12, torch.tensor([-1.0])
    sum_of_squares[(1,)](torch.tensor([value]), 1, out)
    assert Fraction(out.item()) == Fraction(value) ** 2 - 1


@pytest.mark.parametrize(
    ("arch", "dtype", "arithmetic"),
    [
        ("sm_90", "f2", "sm90"),
        ("sm_86", "f2", "sm80"),
        ("sm_75", "f2", "ieee"),
        ("sm_90", "f4", "ieee"),
    ],
)
def test_dot_is_that_of_the_card(arch, dtype, arithmetic):
    (a, b), out = qref.numerics.probe_operands(dtype), torch.empty(16, 16)
    with qref_triton.interpret(arch):
        product[(1,)](torch.from_numpy(a), torch.from_numpy(b), out, "ieee")
    assert_same_bytes(out.numpy(), qref.numerics.dot(a, b, arithmetic=arithmetic))


def test_a_dot_without_a_model_is_refused(interpreted):
    operand = torch.ones(16, 64)
    with pytest.raises(triton.TritonError, match="input_precision"):
        product[(1,)](operand, operand, torch.empty(16, 16), "tf32")


def test_triton_is_left_as_it_was():
    with qref_triton.interpret():
        copy[(1,)](torch.ones(2), torch.empty(2), 2)
    with pytest.raises(RuntimeError, match="outside of the scope of a kernel"):
        copy(None, None, 2)
    with pytest.raises(ValueError, match="outside of JIT functions"):
        tl.arange(0, 2)
