"""The digests that pin every case's inputs and right answer.

`python -m qref.conformance.manifest [PATTERN...]` rewrites the lines of the groups that match.
"""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qref.conformance.case import Case
from qref.conformance.catalogue import all_cases, select_cases
from qref.numerics import Array

PATH = Path(__file__).with_name("manifest.sha256")
_HEADER = "# operation/subject:tier, cases, SHA-256 of their inputs, SHA-256 of their outputs\n"


class Entry(NamedTuple):
    cases: int
    inputs: str
    outputs: str


def _key(case: Case) -> str:
    return f"{case.group}:{'large' if case.large else 'small'}"


def covering(cases: Sequence[Case]) -> list[Case]:
    """`cases`, and the others that share a line of the manifest with them."""
    keys = set(map(_key, cases))
    groups = dict.fromkeys(case.group for case in cases)
    return [case for case in select_cases(*groups) if _key(case) in keys]


def committed() -> dict[str, Entry]:
    lines = [line.split() for line in PATH.read_text().splitlines() if not line.startswith("#")]
    return {key: Entry(int(count), inputs, outputs) for key, count, inputs, outputs in lines}


def computed(
    cases: Sequence[Case], on_case: Callable[[Case], None] = lambda case: None
) -> dict[str, Entry]:
    """What the generator and the reference give here, for every line that `cases` touch."""
    lines = defaultdict(list)
    for case in covering(cases):
        lines[_key(case)].append(case)

    entries = {}
    for key, line in lines.items():
        inputs, outputs = hashlib.sha256(), hashlib.sha256()
        for case in line:
            on_case(case)
            call = case.build()
            _add(inputs, f"{case.id}({call})", call.arrays().values())
            _add(outputs, case.id, call.outputs_of(case.operation.reference))
        entries[key] = Entry(len(line), inputs.hexdigest(), outputs.hexdigest())
    return entries


def _add(digest: "hashlib._Hash", title: str, arrays: Iterable[Array]) -> None:
    digest.update(title.encode())
    for array in arrays:
        digest.update(f"{array.dtype}{list(array.shape)}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def mismatches(
    cases: Sequence[Case], on_case: Callable[[Case], None] = lambda case: None
) -> dict[str, str]:
    """For each line that this installation does not reproduce, what is different."""
    known, found = committed(), {}
    for key, entry in computed(cases, on_case).items():
        if key not in known:
            found[key] = "is not in the manifest"
        elif (entry.cases, entry.inputs) != (known[key].cases, known[key].inputs):
            found[key] = "has other inputs than the manifest's"
        elif entry.outputs != known[key].outputs:
            found[key] = "has the manifest's inputs, but the reference gives other outputs"
    return found


def rewrite(*patterns: str) -> None:
    fresh = computed(select_cases(*patterns))
    entries = committed() | fresh
    keys = [key for key in dict.fromkeys(map(_key, all_cases())) if key in entries]
    lines = [" ".join(map(str, (key, *entries[key]))) + "\n" for key in keys]
    PATH.write_text(_HEADER + "".join(lines))


if __name__ == "__main__":
    rewrite(*sys.argv[1:])
