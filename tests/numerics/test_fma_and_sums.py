from fractions import Fraction

import numpy as np
import pytest
from oracles.rational import add, as_array, edge_values, fmaf, rounded
from support.helpers import assert_same_bytes

import qref
from qref.numerics import FLOATS, dot, fma, pairwise_sum


def assert_fma_is_c_fmaf(a, b, c):
    expected = [fmaf(*map(float, operands)) for operands in zip(a, b, c, strict=True)]
    assert_same_bytes(fma(a, b, c), as_array(expected))


def test_fma_on_random_bit_patterns():
    patterns = np.random.default_rng(0).integers(0, 2**32, (3, 50_000), np.uint32)
    assert_fma_is_c_fmaf(*patterns.view(np.float32))


def test_fma_on_every_mix_of_special_values():
    sizes = [0, 2.0**-149, 2.0**-126, 2.0**-75, 1, 1 + 2.0**-23, 2.0**64, 3.4028235e38, np.inf]
    values = np.array([*sizes, *np.negative(sizes), -np.nan], np.float32)
    assert_fma_is_c_fmaf(*(grid.ravel() for grid in np.meshgrid(values, values, values)))


def test_fma_recovers_what_a_product_lost():
    a, b = np.random.default_rng(1).standard_normal((2, 5000), np.float32)
    assert_fma_is_c_fmaf(a, b, -(a * b))


@pytest.mark.parametrize("last_place", [-149, -23, 104], ids=["subnormal", "normal", "largest"])
def test_fma_does_not_round_twice(last_place):
    # (1 + e) * (1 - e) is a hair under 1, so the product is a hair under half of c's last place.
    e = np.arange(1, 41) * 2.0**-23
    signs = np.resize([1, 1, -1, -1], 40)
    a = np.ldexp(signs * (1 + e), last_place // 2).astype(np.float32)
    b = np.ldexp(1 - e, last_place - last_place // 2 - 1).astype(np.float32)
    top = 2**22 if last_place == -149 else 2**24
    c = np.ldexp(top - 1.0 - np.arange(40), last_place).astype(np.float32)
    exact = [
        Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
        for x, y, z in zip(a, b, c, strict=True)
    ]
    expected = as_array([rounded(value, np.float32) for value in exact])
    assert_same_bytes(fma(a, b, c), expected)
    # A chain has its own way of getting there. Zeros stand before and after the hard step.
    left, right = (np.pad(each[:, None], ((0, 0), (1, 1))) for each in (a, b))
    assert_same_bytes(dot(left, right, start=np.diag(c)).diagonal(), expected)
    with np.errstate(over="ignore"):
        assert ((a.astype(np.float64) * b + c).astype(np.float32) != expected).any()


def test_fma_broadcasts_scalars_and_refuses_float64():
    assert fma(np.float32(2), np.float16(3), np.float32(1)) == 7
    assert fma(np.ones((2, 1), np.float32), np.float32(2), np.ones(3, np.float32)).shape == (2, 3)
    with pytest.raises(qref.QrefError, match="not float64"):
        fma(np.float32(2), 0.1, np.float32(1))


def tree_sum(values):
    """The left subtree is the largest power of two that leaves something over. No padding."""
    if len(values) == 1:
        return float(values[0])
    half = 1 << (len(values) - 1).bit_length() - 1
    return add(tree_sum(values[:half]), tree_sum(values[half:]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 9, 100, 257])
def test_pairwise_sum_is_a_tree(dtype, width):
    rows = edge_values(dtype, (12, width), seed=width, non_finite=0.3 / width)
    expected = as_array([tree_sum(row) for row in rows])
    assert_same_bytes(pairwise_sum(rows.reshape(3, 4, width)), expected.reshape(3, 4))


@pytest.mark.parametrize("width", [0, 3])
def test_padding_keeps_a_negative_zero(width):
    assert_same_bytes(pairwise_sum(np.full((1, width), -0.0, np.float32)), as_array([-0.0]))


@pytest.mark.parametrize("values", [np.ones(3), np.array(1, np.float32)])
def test_pairwise_sum_refuses_other_input(values):
    with pytest.raises(qref.QrefError, match="takes rows of float32"):
        pairwise_sum(values)
