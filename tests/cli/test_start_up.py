"""A short job imports only what it needs."""

import subprocess
import sys

import pytest

CHECK = "import qref; assert qref.check(qref.dequantize, 'dequantize/q4_k/*/one-block')"
RUNTIMES = ("torch", "triton", "gguf")
NOT_FOR_ONE_FORMAT = ("cases.layers", "cases.rope", ".mistakes.", ".encoders", ".checkpoint")


def command(*arguments):
    return f"from qref.cli import main; main({arguments})"


@pytest.mark.parametrize(
    ("code", "needed", "packages", "own_modules"),
    [
        (CHECK, "cases.decoding", ("typer", "rich"), NOT_FOR_ONE_FORMAT),
        (
            command("conform", "dequantize/q4_k/*/one-block", "--kernel", "qref:dequantize"),
            "cases.decoding",
            ("rich", "xml"),
            (*NOT_FOR_ONE_FORMAT, ".teach", "qref.backend", "cli.judge"),
        ),
        (
            command("inspect", "--help"),
            "checkpoint.inspection",
            ("rich",),
            (".conformance", ".teach", "qref.model", "qref.backend", "cli.diff"),
        ),
    ],
    ids=["check", "conform", "inspect"],
)
def test_what_is_imported(code, needed, packages, own_modules):
    at_exit = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    out = subprocess.check_output([sys.executable, "-c", f"{at_exit}; {code}"], text=True)
    loaded = out.splitlines()[-1].split()
    own = " ".join(name for name in loaded if name.startswith("qref."))
    assert needed in own
    assert [name for name in (*RUNTIMES, *packages) if name in loaded] == []
    assert [name for name in own_modules if name in own] == []
