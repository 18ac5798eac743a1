"""The bounds of RoPE, norms and activations hold right kernels, and no less precise ones."""

import math
from dataclasses import replace

import numpy as np
import pytest
from oracles import in_torch

import qref
from qref import Norm, Rope
from qref.conformance import Verdict, select_cases
from qref.conformance.bounds.estimate import ROUNDOFF, Estimate, exact
from qref.conformance.bounds.norm import norm_bound
from qref.conformance.bounds.rope import frequency_estimates, rope_bound
from qref.conformance.diagnosis.trial import Trial
from qref.numerics import BFLOAT16, FLOAT16, cast

OPERATIONS = ["rope", "norm", "add_norm", "glu", "softcap", "scale"]


def overflows_on_the_way(case):
    """There the reference is not near the float64 value, and either answer passes."""
    return case.name == "squares-overflow" or case.id in (
        "norm/l2-stepwise/float16/large",
        "norm/l2-divided/float16/large",
        "add_norm/clamped/float32/one-infinity",
    )


@pytest.mark.parametrize("operation", OPERATIONS)
def test_torch_and_the_reference_are_within_the_bound(operation):
    for case in select_cases(operation, large=False):
        trial = Trial.of(case)
        result = trial.run(getattr(in_torch, operation), False, [], patterns=False)
        assert result.verdict in (Verdict.EXACT, Verdict.WITHIN_BOUND), result

        value, radius = trial.bounds[0]
        with np.errstate(invalid="ignore"):
            expected = trial.expected[0].astype(np.float64)
            outside = np.isfinite(expected) & (np.abs(expected - value) > radius)
        assert overflows_on_the_way(case) or not outside.any(), case.id
        if case.name == "ordinary":
            assert np.isfinite(radius).all(), case.id
        if case.subject != "sparse" and "layer" not in case.subject:
            assert not np.isinf(radius).any(), case.id


def test_the_worst_order_of_summation_is_within_the_bound():
    # After the 1, each square is just too small to change a running sum.
    x = np.float32([1, *[2**-12] * 4095])
    running = np.cumsum(x * x, dtype=np.float32)[-1]
    value, radius = norm_bound(x, None, Norm(kind="l2", eps=0))
    assert 0.9 < np.abs(x / np.sqrt(running) - value)[0] / radius[0] <= 1


@pytest.mark.parametrize("base", [1e4, 5e5, 1e7])
@pytest.mark.parametrize("width", [24, 80, 128, 256])
def test_frequencies_by_a_running_product_or_an_exponential_are_within_the_bound(base, width):
    ratio = np.float32(base) ** np.float32(-2 / width)
    products = np.cumprod([np.float32(1), *[ratio] * (width // 2 - 1)])
    exponentials = np.exp(
        np.arange(0, width, 2, dtype=np.float32) * np.float32(-math.log(base) / width)
    )
    estimate = frequency_estimates(Rope(base=base), width, 0)
    for frequencies in (products, exponentials):
        assert (np.abs(frequencies - estimate.value) <= estimate.radius).all()


def test_the_sizes_that_the_spec_gives():
    def in_roundoffs(bound):
        return (bound.radius / np.abs(bound.value)).max() / ROUNDOFF

    pairs = np.float32([1] * 64 + [0] * 64).reshape(1, 1, 128)
    assert 15 < rope_bound(pairs, np.array([2**16])).radius.max() / (2**16 * ROUNDOFF) < 25
    assert 2048 < in_roundoffs(norm_bound(np.full(4096, 0.3, np.float32))) < 2048 + 16
    assert in_roundoffs(norm_bound(np.full(4096, 3, np.float32))) < 16


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a + b,
        lambda a, b: a * b,
        lambda a, b: a / b,
        lambda a, b: (a * a).sqrt() - b.exp(),
        lambda a, b: a.sigmoid() * b.clamped(-1, 1),
    ],
)
def test_an_estimate_covers_every_operand_in_its_range(formula):
    random = np.random.default_rng(0)
    values = random.uniform(1, 3, (2, 1000)) * random.choice([-1, 1], (2, 1000))
    estimate = formula(*(Estimate(row, np.full(1000, 0.25)) for row in values))
    moved = formula(*map(exact, values + random.choice([-0.25, 0.25], values.shape)))
    shares = np.abs(moved.value - estimate.value) / estimate.radius
    assert 0.9 < shares.max() <= 1


def through(dtype, array):
    return cast(cast(array, dtype), array.dtype)


def stepwise_rope(x, positions, rope):
    return qref.rope(x, positions, replace(rope, casts="stepwise"))


def one_square_lost(x, weight, norm):
    short = qref.norm(x * (np.arange(x.shape[-1]) > 0), weight, norm)
    short[..., 0] = qref.norm(x, weight, norm)[..., 0]
    return short


LESS_PRECISE = {
    "rope/half/float32/first": lambda x, *rest: qref.rope(through(FLOAT16, x), *rest),
    "rope/half/bfloat16/first": stepwise_rope,
    "rope/half/float32/ordinary": lambda x, p, rope: qref.rope(x, p, Rope(base=10_010)),
    "rope/half/float32/far": lambda x, p, rope: qref.rope(x, p % 2**23, rope),
    "norm/rms/float32/ordinary": lambda *inputs: through(FLOAT16, qref.norm(*inputs)),
    "norm/llama/float16/ordinary": lambda *inputs: through(BFLOAT16, qref.norm(*inputs)),
    "norm/llama/float32/order-proof-20000": one_square_lost,
    "norm/rms/float16/one-infinity": lambda x, *rest: qref.norm(np.nan_to_num(x), *rest),
    "glu/silu/float32/ordinary": lambda *inputs: qref.glu(*inputs) * np.float32(1 + 2**-18),
    "glu/gelu/float16/every-float16": lambda g, u, glu: qref.glu(
        g, u, replace(glu, activation="gelu_tanh")
    ),
    "softcap/once/float32/ordinary": lambda x, cap, casts: qref.softcap(x, cap + 0.001),
}


@pytest.mark.parametrize("id", LESS_PRECISE)
def test_less_than_the_declared_precision_fails(id):
    (result,) = qref.check(LESS_PRECISE[id], id).results
    assert result.difference


@pytest.mark.parametrize(("limit", "passes"), [(6.9, True), (6.8, False)])
def test_a_kernel_may_skip_the_cast_of_a_limit_and_may_not_move_it(limit, passes):
    def in_float32(gate, up, glu):
        return qref.glu(gate, up, replace(glu, casts="once", limit=limit))

    assert qref.check(in_float32, "glu/limited-after/*float16/ordinary").ok == passes
