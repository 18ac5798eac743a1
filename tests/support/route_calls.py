"""Calls of `route` that take every branch of a kernel, for both backends, with or without a GPU."""

from typing import NamedTuple

import numpy as np

import qref
from qref import Router
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from support.helpers import activations, assert_same_bytes


class RouteCall(NamedTuple):
    name: str
    logits: np.ndarray
    router: Router
    options: dict

    def check(self, route):
        results = route(self.logits, self.router, **self.options)
        expected = qref.route(self.logits, self.router, **self.options)
        assert_same_bytes(results, expected)


def awkward_logits(experts, dtype):
    """Ten tokens: two ordinary ones, then ties, signed zeros, infinities, NaN and wide ranges."""
    logits = activations((10, experts), np.float32) * 3
    logits[2] = np.round(logits[2] / 3)
    logits[3] = np.resize([-0.0, 0.0, -1.0], experts)
    logits[4, experts // 2 :] = -np.inf
    logits[5] = -np.inf
    logits[6, -1] = np.inf
    logits[7, experts // 3] = -np.nan
    logits[8] *= 30
    logits[9] -= 90
    return logits.astype(dtype)


def _call(name, experts, top_k, logits=FLOAT32, options=None, **settings):
    router = Router(experts=experts, top_k=top_k, **settings)
    return RouteCall(name, awkward_logits(experts, logits), router, options or {})


def _hashed(name, token_shape, dtype, **settings):
    random = np.random.default_rng(0)
    options = {
        "token_ids": random.integers(0, 7, (*token_shape, 2)).astype(dtype)[..., 1],
        "table": random.integers(0, 40, (7, 9)).astype(dtype)[:, 1::3],
    }
    call = _call(name, 40, 3, options=options, hashed=True, **settings)
    logits = call.logits.reshape(*token_shape, 40) if token_shape else call.logits[0]
    return call._replace(logits=logits)


def _bias(experts, dtype=FLOAT32):
    return {"bias": activations((2 * experts,), dtype, seed=1)[::2]}


_strided = _call("strided", 24, 5, FLOAT16, {"dtype": FLOAT16}, normalize=True, floor=0.9)
_opposed = np.float32([np.inf, -np.inf, 0, 0, 0, 0])  # no key is NaN, but a rank is

ROUTE_CALLS = [
    _call("softmax", 128, 8, BFLOAT16, normalize=True),
    _call("one expert", 1, 1),
    _call("choose first", 33, 33, options={"dtype": BFLOAT16}, choose_first=True),
    _call("sigmoid first", 16, 2, options=_bias(16), score="sigmoid", choose_first=True),
    _call("capped", 8, 2, softcap=2.5, logit_scale=0.3, scale=1.7),
    _call(
        "top two of a group", 72, 6, options=_bias(72, BFLOAT16), score="sigmoid",
        groups=8, top_groups=3, normalize=True, eps=1e-20, scale=2.5,
    ),
    _call(
        "dropped to zero", 20, 7, options=_bias(20),
        groups=4, top_groups=2, group_rank="max", zero_dropped=True,
    ),
    _call("NaN rank", 6, 2, options={"bias": _opposed}, score="sigmoid", groups=3),
    _call("dropped logits", 12, 6, choose_first=True, groups=4, top_groups=2),
    _call("softplus", 1024, 3, score="sqrt_softplus", normalize=True, eps=1e-40),
    _call("sparsemixer", 16, 3, score="sparsemixer", jitter=0.3),
    _call("expert scale", 100, 4, options={"expert_scale": _bias(100, FLOAT16)["bias"]}),
    _hashed("hashed", (2, 5), np.int64, score="sqrt_softplus", normalize=True),
    _hashed("hashed first", (10,), np.int32, choose_first=True),
    _strided._replace(logits=awkward_logits(50, FLOAT16)[:, 1:49:2]),
    _strided._replace(name="no tokens", logits=_strided.logits[:0]),
]  # fmt: skip

LONE_TOKEN = _hashed("a token id without axes", (), np.int32, choose_first=True)


def check_bad_lookups(route):
    """`route` must put its arrays on the device, where a bad index acts as a NaN logit does."""
    router, logits = Router(experts=5, top_k=2, hashed=True), activations((6, 5), np.float32)
    table = np.array([[4, 2], [1, 5], [-1, 0], [2**32, 1]])
    results = route(logits, router, token_ids=np.array([0, 1, 2, 3, 4, -(2**40)]), table=table)
    logits[1:] = np.nan
    expected = qref.route(logits, router, token_ids=np.zeros(6, np.int64), table=table)
    assert_same_bytes(results, expected)
