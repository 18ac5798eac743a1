import json
from functools import partial
from types import SimpleNamespace

import pytest

import qref
from qref.cli import explain
from qref.launch.attention import rows_each
from qref.launch.ladder import survey


@pytest.fixture
def ladder(run):
    return partial(run, "explain", "ladder")


@pytest.fixture
def toy_backend(monkeypatch):
    """A backend without tensor cores, whose tiles need 4 · head · (rows + keys) bytes."""
    rungs = [
        SimpleNamespace(name=f"{rows}x{keys}", rows=rows, keys=keys)
        for rows, keys in [(64, 32), (32, 32), (32, 16), (4, 32)]
    ]

    def attention_ladder(plan, device):
        if plan.arithmetic != "ieee":
            raise qref.UnsupportedError("no tensor cores")
        return survey(
            rungs,
            lambda rung: rung.rows <= rows_each(plan),
            lambda rung: 4 * plan.head * (rung.rows + rung.keys),
            device,
        )

    monkeypatch.setattr(explain, "backend_names", lambda: ["toy"])
    backend = SimpleNamespace(attention_ladder=attention_ladder)
    monkeypatch.setattr(explain, "import_backend", lambda name: backend)


def test_shows_each_rung_and_the_choice(ladder, toy_backend):
    result = ladder("--arch", "sm_75", "--head-dim", "256")
    assert result.status == 0
    *_, unsupported, prefill, decode = result.out.split("\n\n")
    assert unsupported == "toy, sm75, decode\nno tensor cores"
    assert prefill.splitlines() == [
        "toy, ieee, prefill",
        "rung   bytes",
        "64x32  98304  32768 too many",
        "32x32  65536  chosen",
        "32x16  49152  fits",
        "4x32   36864  fits",
    ]
    assert decode.splitlines()[-2:] == [
        "32x16  49152  fits, but is for other shapes",
        "4x32   36864  chosen",
    ]


def test_nothing_fitting_is_a_finding(ladder, toy_backend):
    result = ladder("--head-dim", "512")
    assert result.status == 1
    assert "chosen" not in result.out and "73728   8192 too many" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arch", "75"], "unknown architecture '75'"),
        (["--head-dim", "-1"], "a head has 1 to 576 channels, not -1"),
        (["--cache", "q4_k"], "a head of 128 is no whole number of blocks of q4_k"),
        (["--arithmetic", "int8"], "attention has no int8"),
        (["--backend", "opencl"], "unknown backend 'opencl'"),
        (["--backend", "triton", "--arithmetic", "sm75"], "Triton has no sm75 code for sm_75"),
    ],
)
def test_bad_input(ladder, arguments, message):
    result = ladder(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_asks_the_real_compilers(ladder):
    result = ladder("--arch", "sm_90", "--head-dim", "16", "--arithmetic", "sm90", "--json")
    assert result.status == 0
    document = json.loads(result.out)
    assert {entry["backend"] for entry in document["ladders"]} == {"cuda", "triton"}
    for entry in document["ladders"]:
        [chosen] = [rung for rung in entry["rungs"] if rung["is_chosen"]]
        assert 0 < chosen["shared_bytes"] <= document["shared_bytes"]
