"""The routing kernel's own source in the interpreter."""

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes
from support.on_device import to_host, with_views
from support.route_calls import LONE_TOKEN, ROUTE_CALLS, check_bad_lookups

import qref
import qref_triton
from qref import Router

pytestmark = pytest.mark.usefixtures("interpreted")


def route_on_views(*inputs, **options):
    return map(to_host, with_views(qref_triton.route, "cpu")(*inputs, **options))


@pytest.mark.parametrize("call", ROUTE_CALLS, ids=lambda call: call.name)
def test_views_with_small_grids(call):
    with qref.launch.restrict(grid_limit=3):
        call.check(route_on_views)


def test_a_bad_lookup_is_an_error_on_the_host_and_nan_on_the_device():
    check_bad_lookups(route_on_views)
    with pytest.raises(qref.QrefError, match="token_ids holds 4"):
        check_bad_lookups(qref_triton.route)


def test_host_logits_give_host_results_or_fill_out():
    logits, router = np.float32([[1, 3, 2]]), Router(experts=3, top_k=2)
    out = (torch.empty(1, 4, dtype=torch.int32)[:, ::2], torch.empty(1, 2))
    filled = qref_triton.route(logits, router, out=out)
    for index, expected in enumerate(qref.route(logits, router)):
        assert filled[index] is out[index]
        assert_same_bytes(to_host(out[index]), expected)
        assert_same_bytes(qref_triton.route(logits, router)[index], expected)


def test_a_lone_token_on_the_host():
    LONE_TOKEN.check(qref_triton.route)


def test_a_capacity_is_refused():
    with pytest.raises(qref.UnsupportedError, match="capacity"):
        qref_triton.route(np.zeros((1, 4), np.float32), Router(experts=4, top_k=1, capacity=1))
