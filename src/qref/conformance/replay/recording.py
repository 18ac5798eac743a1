"""Running the reference decoder, and writing each step's output as it comes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from qref.conformance.replay.dump import writing
from qref.conformance.replay.graph import LOGITS, check_ids
from qref.conformance.replay.outcome import Outcome
from qref.conformance.replay.ranges import Ranges
from qref.conformance.replay.values import container_of
from qref.model import Model, Step
from qref.numerics import Array


def record(
    model: Model,
    ids: Sequence[int],
    folder: Path | None = None,
    advance: Callable[[str, int], None] = lambda label, amount: None,
) -> Outcome:
    """Every input is an earlier output, so outputs are all there is to write.

    The head runs for the last token alone. `advance` is called once for each array.
    """
    check_ids(model, ids)
    declared, ranges = {"runtime": "qref", "container": container_of(model)}, Ranges()
    with writing(folder, ids, declared) if folder else nullcontext() as write:

        def keep(name: str, array: Array) -> None:
            if write:
                write(name, array)
            ranges.watch_output(name, array.reshape(len(array), -1), len(ids) - len(array))
            advance(name, 1)

        def observer(step: Step) -> Any:
            ranges.watch_inside(step)
            output = step.run()
            if step.operation == "route":
                keep(f"{step.name}.ids", output[0])
                keep(f"{step.name}.weights", output[1])
            else:
                keep(step.name, output[0] if step.operation == "gated_delta" else output)
            return output

        keep(LOGITS, model.logits(ids, [-1], observer=observer))
    return Outcome(ids, declared, ranges.findings(), ranges.warnings())
