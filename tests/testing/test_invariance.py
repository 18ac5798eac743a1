import itertools

import numpy as np
import pytest

import qref
from qref.conformance import select_cases
from qref.testing import assert_batch_invariant, assert_chunk_invariant, assert_repeatable

X = np.random.default_rng(0).standard_normal((20, 64)).astype(np.float32)


def test_the_reference_passes_all_three():
    rope, positions = qref.Rope(), np.arange(20)
    w = select_cases("dequantize/q4_k/float32/ragged")[0].build().inputs["w"]
    assert_repeatable(lambda: qref.norm(X, X[0]))
    assert_batch_invariant(qref.dequantize, w)
    assert_chunk_invariant(lambda x, at: qref.rope(x, at, rope), X[:, None], positions, sizes=[7])


def test_a_zero_that_changes_sign_is_seen_even_in_a_reused_buffer():
    buffer, turns = np.zeros((2, 3), np.float16), itertools.count(1)

    def run():
        buffer[1, 2] = -0.0 if next(turns) == 3 else 0.0
        return X, buffer

    told = (
        r"\[1, 2\] of output 1 is 0.0 \(0x0000\) in call 1, and -0.0 \(0x8000\) in call 3. 1 of 6"
    )
    with pytest.raises(AssertionError, match=told):
        assert_repeatable(run)


def test_a_kernel_chosen_by_batch_size_is_caught():
    def run(x):
        return x[:, ::-1].cumsum(1)[:, -1] if len(x) == 9 else x.cumsum(1)[:, -1]

    with pytest.raises(AssertionError, match=r"among all 20 rows, .* in a batch of 9 rows \(0-8\)"):
        assert_batch_invariant(run, X)


def test_a_row_that_depends_on_its_place_is_named_by_its_place_in_the_whole():
    with pytest.raises(AssertionError, match=r"Element \[19, 0\] "):
        assert_batch_invariant(lambda x: x + np.arange(len(x))[:, None], X)


def test_chunks_come_in_order_so_a_kernel_may_keep_state():
    seen = []

    def running_sum(x, positions):
        seen[positions[0] :] = x
        return np.cumsum(seen, axis=0)[positions]

    assert_chunk_invariant(running_sum, X, np.arange(20))
    with pytest.raises(AssertionError, match=r"Element \[8, 0\] .* chunk of 8 rows \(8-15\)"):
        assert_chunk_invariant(lambda x: x.cumsum(0), X, sizes=[8])


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        (lambda: assert_repeatable(lambda: X, times=1), "two calls"),
        (lambda: assert_repeatable(lambda: None), "returned None"),
        (lambda: assert_batch_invariant(abs, X[:1]), "at least 2"),
        (lambda: assert_batch_invariant(np.add, X, X[:3]), "one number of rows"),
        (lambda: assert_batch_invariant(np.transpose, X), "must have 20 rows"),
        (lambda: assert_chunk_invariant(abs, X, sizes=[20]), "between 1 and 19"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(check, cause):
    with pytest.raises(qref.QrefError, match=cause):
        check()
