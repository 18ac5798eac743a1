"""What every command shares: results on stdout, progress on stderr, and text that stays text."""

import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from qref.errors import QrefError
from qref.wording import printable as printable

_SECONDS_BETWEEN_LINES = 20

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
JobsOption = Annotated[
    int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Work in N processes.")
]
ModelArgument = Annotated[
    Path, typer.Argument(help="A model's file, any of its shards, or its folder.")
]
PatternsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATTERN]...", help="The starts of case ids: dequantize/q4_k, '*/iq*/float16'."
    ),
]


def say(text: str) -> None:
    """Print a result. Line breaks are kept, so pass a name through `printable` first."""
    print(*map(printable, text.split("\n")), sep="\n", flush=True)


def note(text: str) -> None:
    """Print a line that is no part of the result."""
    print(printable(text), file=sys.stderr, flush=True)


def say_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


@contextmanager
def progress(total: int) -> Iterator[Callable[[str, int], None]]:
    """A bar on stderr, or in a log a line now and then. Yields `advance(label, amount)`."""
    if not sys.stderr.isatty():
        yield _logging(total)
        return
    # Imported here, because it takes as long as a short command does.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda label, amount: bar.update(task, description=printable(label), advance=amount)


def _logging(total: int) -> Callable[[str, int], None]:
    # CPU time counts, so that a short command is silent on a busy machine too. That of worker
    # processes cannot be seen from here, so while there are some, the clock counts instead.
    done, worked, began = 0, time.process_time(), time.monotonic()

    def advance(label: str, amount: int) -> None:
        nonlocal done, worked, began
        done += amount
        has_workers = multiprocessing.active_children()
        spent = time.monotonic() - began if has_workers else time.process_time() - worked
        if spent >= _SECONDS_BETWEEN_LINES:
            worked, began = time.process_time(), time.monotonic()
            note(f"{done / max(total, 1):.0%} {label}")

    return advance


def finish(ok: bool) -> None:
    """End a command, with status 1 if it has a finding."""
    raise typer.Exit(0 if ok else 1)


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise QrefError(f"cannot write {str(path)!r}: {error.strerror}") from None
