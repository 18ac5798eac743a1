"""The `qref` command: a module for each subcommand, and no logic that Python callers would miss.

Exit status 0 is success, 1 is a finding (`terminal.finish`) and 2 is bad input (`QrefError`).
"""

import atexit
import gc
import io
import pkgutil
import sys
from collections.abc import Iterable, Sequence

import typer

from qref.cli import terminal
from qref.errors import QrefError

# A function, or a Typer of subcommands. Only the one that runs is imported.
_COMMANDS = {
    "list": "qref.cli.listing:listing",
    "explain": "qref.cli.explain:app",
    "conform": "qref.cli.conform:conform",
    "export": "qref.cli.export:export",
    "judge": "qref.cli.judge:judge",
    "verify": "qref.cli.verify:verify",
    "inspect": "qref.cli.inspect:inspect",
    "diff": "qref.cli.diff:diff",
    "trace": "qref.cli.trace:trace",
    "compare": "qref.cli.compare:compare",
}


def _qref() -> None:
    """The right answer, to the byte, for the arithmetic of quantized language models."""


def _app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_qref,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in names:
        command = pkgutil.resolve_name(_COMMANDS[name])
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # the process is ours, and most of what it imports lives to its end
        arguments = sys.argv[1:]
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    named = [name for name in arguments[:1] if name in _COMMANDS]
    try:
        _app(named or _COMMANDS)(args=arguments, prog_name="qref")
    except QrefError as error:
        terminal.note(f"qref: {error}")
        sys.exit(2)
