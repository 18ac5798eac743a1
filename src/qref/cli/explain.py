"""`qref explain NAME`, and a subcommand for each subject that has options of its own."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from qref.backend import backend_names, import_backend
from qref.checkpoint import load
from qref.cli import terminal
from qref.config.reading.layers import LayersDifferError
from qref.conformance.reports.report import FORMAT_VERSION
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format
from qref.launch import Device
from qref.launch.attention import JOBS, example_plan, own_tensor_core
from qref.launch.ladder import RungReport
from qref.teach.explain.conventions import NORMS, ROPES, ROUTERS
from qref.teach.explain.format_page import format_page
from qref.teach.explain.formats import FORMATS, Subject, explain_format, format_named, subject_of
from qref.teach.explain.mistakes import MISTAKES
from qref.teach.explain.model_rope import model_rope
from qref.teach.explain.topic import Explanation, Topic, look_up

# What a name may stand for, in the order in which they are asked.
TOPICS = (MISTAKES, FORMATS, ROPES, NORMS, ROUTERS)


class _NameOrSubcommand(TyperGroup):
    """A first word that is no subcommand goes to the one called NAME."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = next((word for word in args if word != "--json"), None)
        if first and first in self.commands:  # its options must come after it
            args.remove(first)
            args.insert(0, first)
        elif args and args[0] != "--help":
            args.insert(0, "NAME")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_NameOrSubcommand,
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Explain a format, RoPE scaling, norm, router or mistake, or which tiles fit a card.\n\n"
    "Put its name in place of NAME, as in `qref explain q4_k`. Add --help there for the options.",
)


@app.command("NAME")
def named(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME | MODEL TENSOR",
            help="As in q4_k, gptq-4bit-g128, yarn, gemma, deepseek-v3 or q4k-nibbles-adjacent.",
        ),
    ],
    element: Annotated[
        str | None,
        typer.Option(metavar="I", help="Work out this value of a format: 70, or ROW,COLUMN."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a format's bits on a page.")
    ] = None,
    json: terminal.JsonOption = False,
) -> None:
    """Tell what something is, with a worked example.

    Given a model and a tensor, explain the tensor's format on its own bytes.
    """
    if len(words) == 1 and words[0].lower().endswith((".gguf", ".safetensors")):
        raise QrefError("name a tensor after the model, such as blk.0.attn_q.weight")
    if len(words) == 1 and element is None and html is None:
        _show(*look_up(words[0], TOPICS), json)
        return
    subject = _subject(words, element)
    if html is not None:
        _write(html, format_page(subject))
    if json or html is None:
        _show(FORMATS, explain_format(subject, element_only=element is not None), json)


def _subject(words: list[str], element: str | None) -> Subject:
    match words:
        case [name]:
            return subject_of(_format(name), element)
        case [model, tensor]:
            return subject_of(load(model)[tensor], element)
        case [name, model, tensor]:
            format, w = _format(name), load(model)[tensor]
            if format.name != w.format.name:
                raise w.error(f"its format is {w.format}, not {format}")
            return subject_of(w, element)
    raise QrefError(f"give a NAME, or a MODEL and a TENSOR, not {len(words)} words")


def _format(name: str) -> Format:
    if format := format_named(name.strip().lower()):
        return format
    topic, _ = look_up(name, TOPICS)
    raise QrefError(f"{name} is a {topic.kind}, and only a format has elements and a page")


def _write(path: Path, text: str) -> None:
    terminal.write_file(path, text)
    terminal.note(f"wrote {path}")


def _show(topic: Topic, explanation: Explanation, json: bool) -> None:
    if json:
        facts = {"kind": topic.kind, **explanation.facts}
        terminal.say_json({"format_version": FORMAT_VERSION, **facts})
    else:
        terminal.say(explanation.text)


@app.command()
def rope(
    model: Annotated[Path, typer.Argument(help="A config.json, a model's folder or a GGUF file.")],
    layer_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Where layers differ, those of this type.")
    ] = None,
    layer: Annotated[
        int | None, typer.Option(metavar="N", help="Where layers differ, this one.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each pair's wavelength, as .svg.")
    ] = None,
    json: terminal.JsonOption = False,
) -> None:
    """Tell how a model's own RoPE works, and plot its wavelengths."""
    if plot and plot.suffix.lower() != ".svg":
        raise QrefError(f"this plot's name ends in .svg, unlike {str(plot)!r}")
    try:
        found = model_rope(model, layer_type, layer)
    except LayersDifferError as error:
        options = [*(f"--layer-type {each}" for each in error.types), "--layer N"]
        raise QrefError(f"{error.what}: give {' or '.join(options)}") from None
    explanation = found.explanation()
    if plot:
        _write(plot, found.plot())
    _show(ROPES, explanation, json)


@app.command()
def ladder(
    arch: Annotated[str, typer.Option(help="The architecture to compile for.")] = "sm_75",
    head_dim: Annotated[int, typer.Option(help="The channels of a query or key.")] = 128,
    value_dim: Annotated[int | None, typer.Option(help="Those of a value, if they differ.")] = None,
    cache: Annotated[str, typer.Option(help="The format of keys and values.")] = "f16",
    arithmetic: Annotated[
        str | None, typer.Option(help="Only this one, and not ieee and the card's own.")
    ] = None,
    backend: Annotated[str | None, typer.Option(help="Only this backend.")] = None,
    json: terminal.JsonOption = False,
) -> None:
    """Compile attention's tiles for a card, and show what each needs and which is chosen.

    This needs no GPU. The exit status is 1 if a ladder has no rung that fits.
    """
    device = Device.of_arch(arch)
    sizes = (head_dim, head_dim if value_dim is None else value_dim)
    arithmetics = [own_tensor_core(device), "ieee"] if arithmetic is None else [arithmetic]
    calls = list(product([backend] if backend else backend_names(), arithmetics, JOBS))
    entries = []
    with terminal.progress(len(calls)) as advance:
        for name, each, job in calls:
            advance(f"compiling {name}, {each}, {job}", 0)
            plan = example_plan(job, *sizes, cache, each)
            entry: dict[str, Any] = {"backend": name, "arithmetic": each, "job": job, "rungs": []}
            try:
                reports = import_backend(name).attention_ladder(plan, device)
                entry["rungs"] = [report._asdict() for report in reports]
            except UnsupportedError as reason:
                entry["unsupported"] = str(reason)
            entries.append(entry)
            advance("", 1)
    ladders = [entry["rungs"] for entry in entries if entry["rungs"]]
    if not ladders:
        raise QrefError("; ".join(dict.fromkeys(entry["unsupported"] for entry in entries)))
    if json:
        facts = {"arch": arch, "shared_bytes": device.shared_bytes, "cache": cache}
        facts |= {"head_dim": sizes[0], "value_dim": sizes[1], "ladders": entries}
        terminal.say_json({"format_version": FORMAT_VERSION, **facts})
    else:
        terminal.say(f"{arch} gives a block {device.shared_bytes} bytes of shared memory.")
        terminal.say("A rung is rows x keys, and a row is a token with one query head.")
        for entry in entries:
            _show_ladder(entry, device)
    terminal.finish(all(any(rung["is_chosen"] for rung in rungs) for rungs in ladders))


def _show_ladder(entry: dict[str, Any], device: Device) -> None:
    terminal.say("\n{backend}, {arithmetic}, {job}".format_map(entry))
    if "unsupported" in entry:
        terminal.say(terminal.printable(entry["unsupported"]))
        return
    rungs = [RungReport(**rung) for rung in entry["rungs"]]
    rows = [(rung.name, rung.shared_bytes, _outcome(rung, device)) for rung in rungs]
    terminal.say_table(["rung", "bytes", ""], rows)


def _outcome(rung: RungReport, device: Device) -> str:
    if not rung.fits:
        return f"{rung.shared_bytes - device.shared_bytes} too many"
    return "chosen" if rung.is_chosen else "fits" if rung.suits else "fits, but is for other shapes"
