"""`qref compare`: what each format would cost a model's weights."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from qref.cli import terminal
from qref.teach.compare import comparison, plots
from qref.wording import listed


def compare(
    model: Annotated[
        Path, typer.Argument(help="A model's file, any of its shards, or its folder.")
    ],
    tensor: Annotated[
        str | None, typer.Argument(help="A tensor, or a pattern such as '*down*'. Default: all.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", metavar="NAME", help="Only this format. May be repeated."),
    ] = None,
    imatrix: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="llama-imatrix's GGUF, to encode and weigh errors by."),
    ] = None,
    sample: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=comparison.MOST_SAMPLED_VALUES, help="Sample about N weights."
        ),
    ] = comparison.SAMPLED_VALUES,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw it too, as .svg, .png or .pdf.")
    ] = None,
    jobs: terminal.JobsOption = 1,
    json: terminal.JsonOption = False,
) -> None:
    """Set each format's error against its bits per weight, on a sample of a model's rows."""
    if plot:
        plots.check_plottable(plot)
    result = comparison.compare(
        model, tensor, formats=formats or (), imatrix=imatrix, values=sample, jobs=jobs,
        progress=terminal.progress,
    )  # fmt: skip
    if json:
        terminal.say_json(result.to_json())
    else:
        _say(result)
    for warning in result.warnings:
        terminal.note(f"Warning: {warning}")
    if plot:
        plots.plot(result, " ".join(filter(None, [model.absolute().name, tensor])), plot)


def _say(result: comparison.Comparison) -> None:
    terminal.say(terminal.printable(result.scope) + "\n")
    rows = [
        (
            point.format,
            f"{point.bits_per_weight:6.3f}",
            f"{100 * point.error:#.3g}%".replace(".%", "%") if point.error else "exact",
            "*" * point.is_on_frontier,
        )
        for point in result.points
    ]
    error = "Weighted error" if result.is_weighted else "Error"
    terminal.say_table(("Format", "  Bits", error, "Frontier"), rows)
    terminal.say(f"\n{comparison.ROUNDED}")
    if result.left_out:
        terminal.say("\nLeft out")
    for reason, names in result.left_out.items():
        terminal.say(f"  {terminal.printable(reason)}:")
        lines = textwrap.wrap(listed(names, len(names)), 96, break_on_hyphens=False)
        terminal.say("\n".join(f"    {line}" for line in lines))
