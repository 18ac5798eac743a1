"""Doing what a page of docs/ says."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]

_FENCED = re.compile(r"^(?:`(\S+)`:\n\n)?(`{3,})(\w+)\n(.*?)^\2$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    """`path` is the file that it is to be saved as, if a line of just that name comes before it."""

    kind: str
    text: str
    path: str


def blocks(page):
    found = _FENCED.findall((ROOT / "docs" / page).read_text("utf-8"))
    return [Block(kind, text, path) for path, _, kind, text in found]


def code(page, kind):
    """All its blocks in one language, as one program."""
    return "\n".join(block.text for block in blocks(page) if block.kind == kind)


def commands(page):
    """The words of each shell command, for a test that runs them in its own process."""
    return [words for line in code(page, "sh").splitlines() if (words := shlex.split(line, True))]


def shell(script, folder, **environment):
    """With this Python and its programs first on the path. It stops at the first failure."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {k: str(v) for k, v in environment.items()}
    return subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )


def replay(block, folder, **environment):
    """Run a console block's command, which must print what follows it. "  ..." is any lines."""
    command, _, shown = block.text.removeprefix("$ ").partition("\n")
    done = shell(command, folder, **environment)
    pattern = ".*".join(map(re.escape, shown.split("  ...\n")))
    assert re.fullmatch(pattern, done.stdout, re.DOTALL), done.stdout + done.stderr
    return done


def follow(page, folder, **environment):
    """Save its files, none of which may exist, and run its commands. Returns what they printed."""
    printed = ""
    for block in blocks(page):
        if block.path:
            (folder / block.path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / block.path).open("x", encoding="utf-8") as file:
                file.write(block.text)
        elif block.kind == "console":
            printed += replay(block, folder, **environment).stdout
        elif block.kind == "sh":
            done = shell(block.text, folder, **environment)
            assert done.returncode == 0, done.stdout + done.stderr
            printed += done.stdout
    return printed
