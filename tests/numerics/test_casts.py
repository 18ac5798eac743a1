import math

import numpy as np
import pytest
from oracles.rational import as_array, rounded
from support.helpers import assert_same_bytes

import qref
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, bits_of, cast, maximum, quiet_nan


def around_ties(target, source):
    """Values of `target`, the ties between them, and the `source` values next to each tie."""
    infinity = int(bits_of(np.array(np.inf, target)))
    spread = np.random.default_rng(0).integers(0, infinity, 300)
    patterns = np.concatenate([np.arange(20), spread, np.arange(infinity - 20, infinity)])
    low = patterns.astype(f"u{target.itemsize}").view(target).astype(np.float64)
    high = (patterns + 1).astype(f"u{target.itemsize}").view(target).astype(np.float64)
    high[-1] = 2 * low[-1] - low[-2]  # the power of two past the largest value
    ties = ((low + high) / 2).astype(source)
    values = np.concatenate(
        [low.astype(source), ties, *(np.nextafter(ties, to) for to in (0, np.inf))]
    )
    return np.concatenate([values, -values, np.array([np.inf, -np.inf, -np.nan], source)])


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.float32, FLOAT16), (np.float32, BFLOAT16), *((np.float64, dtype) for dtype in FLOATS)],
)
def test_floats_are_rounded_once(source, target):
    values = around_ties(target, source)
    expected = [rounded(float(value), target) for value in values]
    assert_same_bytes(cast(values, target), as_array(expected, target))


@pytest.mark.parametrize("target", FLOATS, ids=str)
@pytest.mark.parametrize("source", [np.int8, np.int16, np.int32, np.int64])
def test_integers_are_rounded_once(source, target):
    limits = np.iinfo(source)
    near_ties = [
        sign * (2**top + odd * 2 ** (top - bits) + nudge)
        for bits in (8, 11, 24)
        for top in range(bits, limits.bits - 1)
        for odd in (1, 3)
        for nudge in (-1, 0, 1)
        for sign in (1, -1)
    ]
    values = [0, 1, -1, limits.min, limits.max, *near_ties]
    expected = as_array([rounded(value, target) for value in values], target)
    assert_same_bytes(cast(np.array(values, source), target), expected)


@pytest.mark.parametrize(("source", "target"), [(FLOAT16, BFLOAT16), (BFLOAT16, FLOAT16)], ids=str)
def test_between_the_16_bit_types(source, target):
    values = np.arange(0, 2**16, 7, np.uint16).view(source)
    expected = [rounded(float(value), target) for value in values]
    assert_same_bytes(cast(values, target), as_array(expected, target))


def test_a_nan_keeps_its_bits_only_in_its_own_type():
    signalling = np.array([0xFF80_0001], np.uint32).view(np.float32)
    results = [int(bits_of(cast(signalling, dtype))[0]) for dtype in (FLOAT32, FLOAT16, BFLOAT16)]
    assert results == [0xFF80_0001, 0x7E00, 0x7FC0]


def test_other_targets_are_refused():
    with pytest.raises(qref.QrefError, match="cannot cast to int32"):
        cast(np.ones(1, np.float32), np.int32)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_maximum_orders_the_zeros_and_lets_nan_win(dtype):
    ascending = [-math.inf, -2.0, -(2.0**-24), -0.0, 0.0, 2.0**-24, 2.0, math.inf, -math.nan]
    values, ranks = np.array(ascending).astype(dtype), np.arange(len(ascending))
    expected = as_array(ascending, dtype)[np.maximum(ranks[:, None], ranks)]
    assert_same_bytes(maximum(values[:, None], values), expected)


def test_maximum_refuses_two_types_whose_bits_it_would_mix():
    with pytest.raises(qref.QrefError, match="float32 and float16"):
        maximum(np.float32([1]), np.float16([1]))


def test_the_quiet_nan_takes_a_type_as_cast_does():
    assert [int(bits_of(quiet_nan(each))) for each in (np.float16, "bfloat16")] == [0x7E00, 0x7FC0]
    with pytest.raises(qref.QrefError, match="int32 has no quiet NaN"):
        quiet_nan(np.int32)
