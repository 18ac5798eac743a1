"""The `qref` command: a module for each subcommand, and no logic that Python callers would miss.

Exit status 0 is success, 1 is a finding (`terminal.finish`) and 2 is bad input (`QrefError`).
"""

import io
import sys
from collections.abc import Sequence

import typer

from qref.cli import conform, explain, listing, terminal, verify
from qref.errors import QrefError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(listing.listing)
app.add_typer(explain.app, name="explain")
app.command()(conform.conform)
app.command()(verify.verify)


@app.callback()
def _qref() -> None:
    """The right answer, to the byte, for the arithmetic of quantized language models."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(args=arguments, prog_name="qref")
    except QrefError as error:
        terminal.note(f"qref: {error}")
        sys.exit(2)
