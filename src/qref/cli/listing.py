"""`qref list`: the formats and who decodes them, the cases, and the known mistakes."""

from enum import StrEnum
from typing import Annotated, Any, TypeAlias

import typer

from qref.backend import backend_names, runnable_backends
from qref.cli import terminal
from qref.conformance.case import Case
from qref.conformance.catalogue import all_mistakes, mistakes_for, select_cases
from qref.conformance.reports.report import FORMAT_VERSION
from qref.conformance.running.suite import run_cases
from qref.conformance.runtimes import load_runtime
from qref.conformance.selection import by_group
from qref.errors import QrefError, UnsupportedError
from qref.formats import CACHE_FORMATS, all_formats
from qref.wording import listed

_OF_BLOCKS = ("ggml_type", "block_size", "block_bytes")  # what only a GGUF format has
_RUNTIMES = ("gguf",)  # the others take seconds each to import, and some compile every kernel

_Document: TypeAlias = dict[str, Any]  # what --json prints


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
    document_of, show = {
        Topic.FORMATS: (_formats, _show_formats),
        Topic.CASES: (_cases, _show_cases),
        Topic.MISTAKES: (_mistakes, _show_mistakes),
    }[topic]
    document = document_of(select_cases(*patterns or ()))
    if json:
        terminal.say_json({"format_version": FORMAT_VERSION, **document})
    else:
        show(document)


def _implementations() -> tuple[dict[str, object], dict[str, str]]:
    """Backends and runtimes that can run here, and for each of the others the reason."""
    backends, not_run = runnable_backends()
    ready: dict[str, object] = dict(backends)
    for name in _RUNTIMES:
        try:
            ready[name] = load_runtime(name)
        except UnsupportedError as reason:
            not_run[name] = str(reason)
    return ready, not_run


def _formats(cases: list[Case]) -> _Document:
    """Nothing is taken on trust: each cell is the outcome of decoding one block."""
    subjects = {case.subject for case in cases}
    formats = [format for format in (*all_formats(), *CACHE_FORMATS) if format.name in subjects]
    if not formats:
        raise QrefError("none of these cases is of a listed format: `qref list cases` shows them")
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
    return {"formats": rows, "not_run": not_run}


def _show_formats(document: _Document) -> None:
    rows, backends = document["formats"], backend_names()
    names = ["reference", *backends, *_RUNTIMES]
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
    for name in backends:
        lacking = [row["name"] for row in rows if row["implementations"][name] == "unsupported"]
        if lacking:
            terminal.say(f"{name}: no decoder for {listed(lacking)}")
    for name, reason in document["not_run"].items():
        terminal.say(terminal.printable(f"{name}: not run ({reason})"))


def _cases(cases: list[Case]) -> _Document:
    return {"cases": [{"id": c.id, "large": c.large, "purpose": c.purpose} for c in cases]}


def _show_cases(document: _Document) -> None:
    rows = [
        (case["id"], "large" if case["large"] else "small", case["purpose"])
        for case in document["cases"]
    ]
    terminal.say_table(["case", "tier", "purpose"], rows)


def _mistakes(cases: list[Case]) -> _Document:
    names = {mistake.name for group in by_group(cases) for mistake in mistakes_for(group[0])}
    return {"mistakes": [each.to_json() for each in all_mistakes() if each.name in names]}


def _show_mistakes(document: _Document) -> None:
    rows = [
        (mistake["name"], listed(mistake["subjects"], limit=3), mistake["wrong"])
        for mistake in document["mistakes"]
    ]
    terminal.say_table(["mistake", "in", "what goes wrong"], rows)
