"""What the suite cannot say of `route`: every branch of the kernels, grid limits and bad ids."""

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes
from support.on_device import OnDevice, to_host, with_views
from support.route_calls import ROUTE_CALLS, check_bad_lookups

import qref
from qref import Router
from qref.launch import restrict


def on_views(backend):
    return lambda *inputs, **options: map(to_host, with_views(backend.route)(*inputs, **options))


@pytest.mark.parametrize("arch", [None, "sm_75"])
@pytest.mark.parametrize("call", ROUTE_CALLS, ids=lambda call: call.name)
def test_views_with_small_grids(backend, call, arch):
    with restrict(arch, grid_limit=2):
        call.check(on_views(backend))


def test_a_bad_lookup_gives_nan(backend):
    check_bad_lookups(on_views(backend))


@pytest.mark.parametrize("tokens", [8191, 8192, 20_000])
def test_chunks_change_no_routing(backend, tokens):
    router = Router(experts=128, top_k=8, normalize=True)
    logits = activations((tokens, 128), np.float16)
    expected = qref.route(logits, router)
    for limit in (None, 1021, 61):
        with restrict(grid_limit=limit):
            assert_same_bytes(OnDevice(backend).route(logits, router), expected)


def test_a_bad_token_id_or_table_entry_routes_as_a_nan_does(backend):
    router = Router(experts=16, top_k=2, score="sigmoid", hashed=True)
    logits, table = activations((6, 16), np.float32), np.array([[3, 9], [4, 16], [-1, 2]])
    actual = OnDevice(backend).route(
        logits, router, None, np.array([0, 1, 2, 3, -1, 2**32]), table=table
    )
    logits[1:] = np.nan
    expected = qref.route(logits, router, None, np.zeros(6, np.int64), table=table)
    assert_same_bytes(actual, expected)


def test_a_capacity_is_refused(backend):
    with pytest.raises(qref.UnsupportedError, match="capacity"):
        backend.route(activations((3, 8)), Router(experts=8, top_k=1, capacity=2))
