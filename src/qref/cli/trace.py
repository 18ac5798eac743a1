"""`qref trace`: record a model's steps, or find the first that a runtime gets wrong."""

import re
from pathlib import Path
from typing import Annotated

import typer

from qref.cli import terminal
from qref.conformance.replay.dump import open_dump
from qref.conformance.replay.graph import step_names
from qref.conformance.replay.recording import record
from qref.conformance.replay.replaying import replay
from qref.errors import QrefError
from qref.model import Model


def trace(
    path: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A model's file, any of its shards, or its folder."),
    ],
    text: Annotated[str | None, typer.Option(help="The prompt.")] = None,
    ids: Annotated[
        str | None, typer.Option("--ids", metavar="IDS", help="Or its token ids, as in 1,504,3575.")
    ] = None,
    tokenizer: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A tokenizer.json. Default: the one beside the model."),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="DUMP", help="Replay a runtime's dump. The prompt is then optional."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the recording here, as a dump.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Record on this. Default: the reference.")
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Record in float32 (the default), float16 or bfloat16."),
    ] = None,
    json: terminal.JsonOption = False,
) -> None:
    """Record every step of a model, or find the first that a runtime gets wrong."""
    if text is not None and ids is not None:
        raise QrefError("give the prompt once: --text or --ids")
    if against and (out or backend or dtype):
        raise QrefError("--out, --backend and --dtype are for recording, and --against replays")
    dump = open_dump(against) if against else None
    model = Model(path, backend=backend, dtype=dtype or "float32", tokenizer=tokenizer)
    prompt = None
    if text is not None:
        prompt = model.encode(text)
    elif ids is not None:
        prompt = _parsed(ids)
    with terminal.progress(len(step_names(model))) as advance:
        if dump:
            outcome = replay(model, dump, prompt, advance)
        elif prompt is not None:
            outcome = record(model, prompt, out, advance)
        else:
            raise QrefError("give a prompt with --text or --ids, or a dump with --against")
    if json:
        terminal.say_json(outcome.to_json())
    else:
        terminal.say(str(outcome))
    terminal.finish(outcome.ok)


def _parsed(ids: str) -> list[int]:
    """As a runtime prints them: between commas or spaces, in brackets or not."""
    words = ids.strip().strip("[]").replace(",", " ").split()
    if bad := [word for word in words if not re.fullmatch(r"[0-9]{1,9}", word)]:
        raise QrefError(f"--ids takes whole numbers, as in 1,504,3575, not {bad[0][:40]!r}")
    return list(map(int, words))
