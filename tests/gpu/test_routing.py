"""Every branch of the routing kernels, on a real card."""

import pytest
from on_device import to_host, with_views
from route_calls import ROUTE_CALLS, check_bad_lookups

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
