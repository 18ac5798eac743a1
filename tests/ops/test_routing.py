"""`route` on cases worked by hand. `tests/config/test_routers.py` holds it to transformers."""

import mpmath
import numpy as np
import pytest
import torch
from support.helpers import activations, assert_same_bytes

import qref
from qref import Router
from qref.numerics import BFLOAT16, FLOAT32, cast, exp, quiet_nan

ROUTERS = [
    Router(experts=24, top_k=5, **settings)
    for settings in (
        {"normalize": True},
        {"choose_first": True},
        {"score": "sigmoid", "groups": 4, "top_groups": 2, "normalize": True, "scale": 2.5},
        {"score": "sqrt_softplus", "softcap": 3.0, "groups": 3, "group_rank": "max"},
        {"score": "sparsemixer", "jitter": 0.1},
    )
]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("router", ROUTERS, ids=repr)
def test_the_lowest_index_wins_a_tie_and_the_zeros_tie(router):
    logits = np.tile(floats(-0.0, 0.0), 12)
    assert qref.route(logits, router)[0].tolist() == [0, 1, 2, 3, 4]
    logits[[7, 3]], logits[6] = 1, 2
    assert qref.route(logits, router)[0].tolist() == [6, 3, 7, 0, 1]


@pytest.mark.parametrize("router", ROUTERS, ids=repr)
def test_a_nan_spoils_its_own_token_and_no_other(router):
    logits = activations((4, 24), np.float32)
    clean = qref.route(logits, router)
    logits[2, 23] = -np.nan
    ids, weights = qref.route(logits, router)
    assert ids[2].tolist() == [0, 1, 2, 3, 4]
    assert_same_bytes(weights[2], np.full(5, quiet_nan(FLOAT32)))
    for spoiled, expected in zip((ids, weights), clean, strict=True):
        assert_same_bytes(spoiled[[0, 1, 3]], expected[[0, 1, 3]])


@pytest.mark.parametrize("router", ROUTERS, ids=repr)
def test_bytes_depend_on_neither_the_batch_nor_the_logits_type(router):
    logits = activations((2, 400, 24), BFLOAT16)
    ids, weights = qref.route(logits, router, dtype=BFLOAT16)
    alone = qref.route(cast(logits[1, 390:], FLOAT32), router)
    assert_same_bytes(ids[1, 390:], alone[0])
    assert_same_bytes(weights[1, 390:], cast(alone[1], BFLOAT16))
    assert [each.shape for each in qref.route(logits[:, :0], router)] == [(2, 0, 5)] * 2


def test_infinities():
    router = Router(experts=3, top_k=2, normalize=True)
    logits = floats([-np.inf, -np.inf, 1], [0, 1, np.inf], [-np.inf] * 3)
    ids, weights = qref.route(logits, router)
    assert ids.tolist() == [[2, 0], [0, 1], [0, 1]]
    assert_same_bytes(weights, floats([1, 0], [np.nan] * 2, [np.nan] * 2))
    grouped = Router(experts=4, top_k=1, score="sigmoid", groups=2)
    ids, weights = qref.route(floats(0, 0, 0, 0), grouped, floats(0, 1, np.inf, -np.inf))
    assert ids == 0
    assert np.isnan(weights)


def test_softmax_adds_in_pairs():
    logits = activations((200, 4), np.float32)
    a, b, c, d = (powers := exp(logits - logits.max(1, keepdims=True))).T
    ids, weights = qref.route(logits, Router(experts=4, top_k=4))
    expected = powers / ((a + b) + (c + d))[:, None]
    assert_same_bytes(weights, np.take_along_axis(expected, ids, 1))
    assert ((a + b) + (c + d) != a + b + c + d).any()


def test_sqrt_softplus_keeps_its_precision_in_both_tails():
    logits = np.linspace(-85, 100, 1500, dtype=np.float32)
    _, weights = qref.route(logits[:, None], Router(experts=1, top_k=1, score="sqrt_softplus"))
    exact = [float(mpmath.sqrt(mpmath.log1p(mpmath.exp(x)))) for x in logits.tolist()]
    np.testing.assert_allclose(weights[:, 0], exact, rtol=2**-22)


def test_the_bias_chooses_and_does_not_weigh():
    router = Router(experts=3, top_k=2, score="sigmoid", normalize=True, scale=2.5)
    ids, weights = qref.route(floats(0, 0, 0), router, floats(0, -1, 1))
    assert (ids.tolist(), weights.tolist()) == ([2, 0], [1.25, 1.25])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 0), ({"group_rank": "max"}, 2), ({"zero_dropped": True}, 2)],
)
def test_groups(settings, expected):
    router = Router(experts=4, top_k=1, score="sigmoid", groups=2, **settings)
    assert qref.route(floats(0, 0, 0, 0), router, floats(-0.7, -0.8, -0.6, -1.4))[0] == expected


@pytest.mark.parametrize(
    ("guard", "expected"), [({}, 1), ({"eps": 1.5}, 0.25), ({"floor": 1.0}, 0.5)]
)
def test_guards(guard, expected):
    router = Router(experts=1, top_k=1, score="sigmoid", normalize=True, **guard)
    assert qref.route(floats(0), router)[1] == expected


def test_a_table_is_read_as_integers_in_its_own_order():
    router = Router(experts=1024, top_k=2, score="sigmoid", hashed=True)
    table, scales = np.array([[0, 1], [257, 1023]]), np.arange(1024, dtype=np.float32)
    logits = np.zeros((1, 1024), BFLOAT16)
    ids, weights = qref.route(logits, router, None, np.array([1]), table=table, expert_scale=scales)
    assert (ids.tolist(), weights.tolist()) == ([[257, 1023]], [[128.5, 511.5]])


def test_first_choices_queue_before_second_ones():
    router = Router(experts=3, top_k=2, score="sigmoid", capacity=2)
    logits, bias = floats([0, 0, -200], [0, 0, -200], [-200, 0, 0]), floats(0.2, 0.1, 0)
    ids, weights = qref.route(logits, router, bias)
    assert ids.tolist() == [[0, 1], [0, 1], [1, 2]]
    assert weights.tolist() == [[0.5, 0.5], [0.5, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"experts": 1025}, "past the limit of 1024"),
        ({"top_k": 9}, "top_k is 9, and there are 8 experts"),
        ({"top_k": 0}, "top_k must be an integer of at least 1"),
        ({"groups": 3}, "groups 3 does not divide 8"),
        ({"groups": 2, "top_groups": 3}, "of only 2 groups"),
        ({"groups": 4, "top_k": 3}, "top groups hold 2 experts"),
        ({"groups": 8, "top_groups": 2}, "two experts in a group"),
        ({"score": "tanh"}, "the choices are softmax"),
        ({"eps": 1e-6}, "eps has no meaning without normalize"),
        ({"jitter": 0.1}, "jitter has no meaning with softmax"),
        ({"zero_dropped": True}, "no meaning with one group"),
        ({"hashed": True, "groups": 2}, "groups has no meaning"),
    ],
)
def test_bad_routers(settings, message):
    with pytest.raises(qref.QrefError, match=message):
        Router(**{"experts": 8, "top_k": 2} | settings)


HASHED = {
    "router": Router(experts=4, top_k=1, hashed=True),
    "token_ids": np.array([0]),
    "table": np.array([[3], [4]]),
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"router": None}, "expected a qref.Router"),
        ({"logits": np.zeros((1, 4))}, "logits must be float32"),
        ({"logits": floats(0, 0)}, "Router.experts is 4"),
        ({"logits": torch.zeros(4)}, "the reference reads NumPy arrays"),
        ({"bias": floats(0)}, r"bias must have shape \[4\]"),
        ({"expert_scale": [1] * 4}, "expert_scale must be an array"),
        ({"token_ids": np.array([0])}, "unless Router.hashed"),
        (HASHED | {"table": None}, "needs token_ids, and the table"),
        (HASHED | {"table": floats([3])}, "table must be int32 or int64"),
        (HASHED | {"table": np.array([3])}, r"shape \[vocabulary, 1\]"),
        (HASHED | {"token_ids": np.array([0, 0])}, r"token_ids must have shape \[1\]"),
        (HASHED | {"token_ids": np.array([-1])}, "holds -1, which is outside the 2 rows"),
        (HASHED | {"token_ids": np.array([1])}, "holds 4, which is outside the 4 experts"),
        (HASHED | {"bias": floats(0, 0, 0, 0)}, "bias has no meaning"),
    ],
)
def test_bad_arguments(arguments, message):
    usual = {"logits": floats([0, 0, 0, 0]), "router": Router(experts=4, top_k=1)}
    with pytest.raises(qref.QrefError, match=message):
        qref.route(**usual | arguments)
