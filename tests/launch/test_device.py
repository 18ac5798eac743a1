from concurrent.futures import ThreadPoolExecutor

import pytest

import qref
from qref.launch import Device, restrict, restricted

HOPPER = Device("H100", 90, 227 * 1024, 132)


def test_an_older_architecture_brings_its_shared_memory_and_shows_in_the_name():
    with restrict("sm_75"):
        assert restricted(HOPPER) == Device("sm_75 code on H100", 75, 64 * 1024, 132)
    assert restricted(HOPPER) == HOPPER


def test_a_restriction_never_raises_a_limit():
    with restrict("sm_80", grid_limit=100_000):
        device = restricted(Device.of_arch("sm_86"))
    assert (device.shared_bytes, device.grid_limits) == (99 * 1024, (100_000, 65_535, 65_535))


def test_the_cards_own_architecture_changes_nothing():
    with restrict("sm_90"):
        assert restricted(HOPPER) == HOPPER


def test_a_newer_architecture_is_unsupported():
    with restrict("sm_120"), pytest.raises(qref.UnsupportedError, match="cannot run sm_120"):
        restricted(HOPPER)


def test_the_outer_restriction_returns_after_an_error():
    with restrict(grid_limit=7):
        with pytest.raises(KeyError), restrict(grid_limit=3):
            assert restricted(HOPPER).grid_limits == (3, 3, 3)
            raise KeyError
        assert restricted(HOPPER).grid_limits == (7, 7, 7)


def test_other_threads_are_not_restricted():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # starts the thread before the restriction
        with restrict("sm_75"):
            assert pool.submit(restricted, HOPPER).result() == HOPPER


@pytest.mark.parametrize(
    ("options", "message"),
    [({"arch": "turing"}, "the choices are sm_75"), ({"grid_limit": 0}, "at least 1")],
)
def test_bad_restrictions(options, message):
    with pytest.raises(qref.QrefError, match=message), restrict(**options):
        pass
