from typing import NamedTuple

import pytest

import qref
from qref.launch import Device
from qref.launch.ladder import choose_rung, force_rung


class Tile(NamedTuple):
    name: str
    rows: int
    shared_bytes: int


LADDER = (Tile("large", 128, 98_304), Tile("middle", 64, 65_537), Tile("small", 16, 65_536))


def chosen(arch, rows=1000, ladder=LADDER):
    device = Device.of_arch(arch)
    return choose_rung(ladder, lambda t: t.rows <= rows, lambda t: t.shared_bytes, device).name


def test_larger_cards_keep_their_larger_tiles():
    assert [chosen(arch) for arch in ("sm_90", "sm_89", "sm_75")] == ["large", "large", "small"]


def test_a_rung_must_suit_the_shapes():
    assert chosen("sm_90", rows=100) == "middle"


def test_when_nothing_fits_the_error_says_by_how_much():
    with pytest.raises(qref.UnsupportedError, match="middle, needs 1 bytes"):
        chosen("sm_75", ladder=LADDER[:2])


def test_a_forced_rung_ignores_the_shapes_but_not_the_limit():
    with force_rung("large"):
        assert chosen("sm_90", rows=1) == "large"
        with pytest.raises(qref.UnsupportedError, match="32768 bytes"):
            chosen("sm_75")
    with force_rung("huge"), pytest.raises(qref.UnsupportedError, match="large, middle, small"):
        chosen("sm_90")
    assert chosen("sm_90", rows=16) == "small"
