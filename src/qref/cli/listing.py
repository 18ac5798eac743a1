"""`qref list`: the formats and who decodes them, the cases, and the known mistakes."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from qref.backend import backend_names, load_backend
from qref.cli import terminal
from qref.conformance.case import Case
from qref.conformance.catalogue import all_mistakes, select_cases
from qref.conformance.report import FORMAT_VERSION
from qref.conformance.runtimes import load_runtime
from qref.conformance.suite import run_cases
from qref.errors import QrefError, UnsupportedError
from qref.formats import CACHE_FORMATS, all_formats
from qref.wording import listed

_OF_BLOCKS = ("ggml_type", "block_size", "block_bytes")  # what only a GGUF format has
_RUNTIMES = ("gguf",)  # the others take seconds each to import, and some compile every kernel


class Topic(StrEnum):
    FORMATS = "formats"
    CASES = "cases"
    MISTAKES = "mistakes"


def listing(
    topic: Annotated[Topic, typer.Argument(help="What to list.")] = Topic.FORMATS,
    patterns: terminal.PatternsArgument = None,
    json: terminal.JsonOption = False,
) -> None:
    """List the formats and what decodes each, the cases, or the known mistakes."""
    cases = select_cases(*patterns or ())
    lister = {Topic.FORMATS: _formats, Topic.CASES: _cases, Topic.MISTAKES: _mistakes}[topic]
    document, show = lister(cases)
    if json:
        terminal.say_json({"format_version": FORMAT_VERSION, **document})
    else:
        show()


_Listing = tuple[dict[str, Any], Callable[[], None]]


def _implementations() -> tuple[dict[str, object], dict[str, str]]:
    """Backends and runtimes that can run here, and for each of the others the reason."""
    loaders: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(backend_names(), load_backend),
        **dict.fromkeys(_RUNTIMES, load_runtime),
    }
    ready, not_run = {}, {}
    for name, load in loaders.items():
        try:
            ready[name] = load(name)
        except UnsupportedError as reason:
            not_run[name] = str(reason)
    return ready, not_run


def _formats(cases: list[Case]) -> _Listing:
    """Nothing is taken on trust: each cell is the outcome of decoding one block."""
    subjects = {case.subject for case in cases}
    formats = [format for format in (*all_formats(), *CACHE_FORMATS) if format.name in subjects]
    if not formats:
        raise QrefError("none of these cases is about a format: `qref list cases` shows them")
    trials = {case.subject: case for case in reversed(select_cases("dequantize/*/*/one-block"))}
    ready, not_run = _implementations()
    rows = []
    with terminal.progress(len(formats)) as advance:
        for format in formats:
            advance(format.name, 1)
            verdicts = {"reference": "defines"} | dict.fromkeys(not_run, "not run")
            for name, implementation in ready.items():
                report = run_cases(implementation, [trials[format.name]], name)
                verdicts[name] = report.results[0].verdict.value
            rows.append(
                {
                    "name": format.name,
                    **{key: getattr(format, key, None) for key in _OF_BLOCKS},
                    "bits_per_weight": format.bits_per_weight,
                    "dtypes": [dtype.name for dtype in format.output_dtypes],
                    "implementations": verdicts,
                }
            )
    return {"formats": rows, "not_run": not_run}, lambda: _show_formats(rows, not_run)


def _show_formats(rows: list[dict[str, Any]], not_run: dict[str, str]) -> None:
    names = ["reference", *backend_names(), *_RUNTIMES]
    terminal.say_table(
        ["format", "ggml id", "block", "bytes", "bits/weight", *names],
        [
            [
                row["name"],
                *("-" if row[key] is None else row[key] for key in _OF_BLOCKS),
                f"{row['bits_per_weight']:g}",
                *(row["implementations"][name] for name in names),
            ]
            for row in rows
        ],
    )
    terminal.say("\nEach verdict is for one block, decoded just now. `qref conform` runs the rest.")
    for name in names[1:]:
        holes = [row["name"] for row in rows if row["implementations"][name] == "unsupported"]
        if holes and name in backend_names():
            terminal.say(f"{name}: no decoder for {listed(holes)}")
    for name, reason in not_run.items():
        terminal.say(terminal.printable(f"{name}: not run ({reason})"))


def _cases(cases: list[Case]) -> _Listing:
    entries = [{"id": case.id, "large": case.large, "purpose": case.purpose} for case in cases]
    rows = [(case.id, "large" if case.large else "small", case.purpose) for case in cases]
    return {"cases": entries}, lambda: terminal.say_table(["case", "tier", "purpose"], rows)


def _mistakes(cases: list[Case]) -> _Listing:
    mistakes = [mistake for mistake in all_mistakes() if any(map(mistake.applies_to, cases))]
    rows = [(each.name, listed(each.subjects, limit=3), each.wrong) for each in mistakes]
    return (
        {"mistakes": [mistake.to_json() for mistake in mistakes]},
        lambda: terminal.say_table(["mistake", "in", "what goes wrong"], rows),
    )
