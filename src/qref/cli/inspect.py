"""`qref inspect`: what a checkpoint holds, and what in it may trip a runtime."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any

import typer

from qref.checkpoint import inspection
from qref.cli import checkpoint_findings, terminal
from qref.wording import counted, listed, spans

# Fields that are shown even where they have their default.
_KEY_FIELDS = (
    "Rope.base",
    "Rope.pairing",
    "Norm.kind",
    "Norm.eps",
    "Glu.activation",
    "Router.score",
    "Attention.window",
)


def inspect(
    model: terminal.ModelArgument,
    values: Annotated[
        bool, typer.Option("--values", help="Read the weights too, not only the headers.")
    ] = False,
    json: terminal.JsonOption = False,
) -> None:
    """Show a model's types, settings and token rules, and what in it may trip a runtime."""
    report = inspection.inspect(model, values=values, progress=terminal.progress)
    if json:
        terminal.say_json(report.to_json())
    else:
        _say(report)
    terminal.finish(report.ok)


def _say(report: inspection.Inspection) -> None:
    layers = [counted(report.settings.layers, "layer")] if report.settings.layers else []
    sizes = [f"{key.replace('_', ' ')} {size}" for key, size in report.sizes.items()]
    facts = [report.architecture or "no architecture", *layers, *sizes]
    terminal.say(
        terminal.printable(f"{', '.join(facts)}; {counted(len(report.files), 'file')}") + "\n"
    )
    columns = ("Format", "Tensors", "Values", "Bytes", "Bits per weight")
    terminal.say_table(columns, _formats(report))
    terminal.say("")
    terminal.say_table(("Setting", "Layers", "Value"), list(_settings(report)))
    checkpoint_findings.say(report.findings)
    errors = sum(finding.is_error for finding in report.findings)
    verdict = counted(errors, "error") if errors else "No errors"
    unread = "" if report.values_read else " in the headers; --values reads the weights too"
    terminal.say(f"\n{verdict}{unread}.")


def _formats(report: inspection.Inspection) -> list[tuple[object, ...]]:
    return [
        (name, each.tensors, f"{each.values:,}", f"{each.bytes:,}", f"{each.bits_per_weight:.2f}")
        for name, each in (*report.formats.items(), ("all", report.total))
    ]


def _shown(convention: Any) -> str:
    """As its constructor would be called, less the fields that have their defaults."""
    kind = type(convention).__name__
    values = ((field, getattr(convention, field.name)) for field in fields(convention))
    shown = (
        f"{field.name}={_brief(value)}"
        for field, value in values
        if value != field.default or f"{kind}.{field.name}" in _KEY_FIELDS
    )
    return f"{kind}({', '.join(shown)})"


def _brief(value: object) -> str:
    """A float32's digits, and not every one of a RoPE's factors."""
    if isinstance(value, tuple) and len(value) > 4:
        return f"({_brief(value[0])}, ..., {_brief(value[-1])})"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)


def _settings(report: inspection.Inspection) -> Iterator[tuple[str, str, str]]:
    for subject, values in report.settings.values.items():
        yield from ((subject, spans(layers), _shown(value)) for value, layers in values.items())
    for subject, cause in report.settings.unresolved.items():
        yield subject, "", f"not known: {cause}"
    rules = report.tokens
    yield "start", "", "not known: no tokenizer" if rules.adds_start is None else rules.beginning
    yield "stop", "", listed([rules.spelled(token) for token in rules.stops]) or "not known"
