"""Writing cases to a folder."""

import json
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from qref.conformance.case import Call, Case
from qref.conformance.catalogue import select_cases
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.directory import calls, derived, files, index
from qref.conformance.directory.expected import comparison, expected_arrays
from qref.conformance.directory.tiers import Tier, call_in
from qref.conformance.selection import by_group, cases_called
from qref.errors import QrefError
from qref.parallel import ordered_map

_SUBFOLDERS = (calls.INPUTS, index.EXPECTED, index.OUTPUTS)


def export(
    folder: Path,
    patterns: Sequence[str],
    tier: Tier,
    with_expected: bool = False,
    jobs: int = 1,
    on_case: Callable[[Case], None] = lambda case: None,
) -> dict[str, Any]:
    """Write the tier's cases that match `patterns`, and return what export.json says of them."""
    cases = select_cases(*patterns)
    if tier != Tier.HUGE and all(case.large for case in cases):
        raise QrefError(f"only large cases match {' '.join(patterns)}: add --tier huge")
    header = _header(patterns, tier, with_expected)
    groups, written = by_group(cases), 0
    ids = ([case.id for case in group] for group in groups)
    batches = ordered_map(partial(_lines, folder, tier, with_expected), ids, jobs)
    with files.writing_in(folder):
        _prepare(folder, header)
        with (folder / index.CASES).open("x", encoding="ascii", newline="\n") as file:
            for group, lines in zip(groups, batches, strict=True):
                file.writelines(lines)
                written += len(lines)
                for case in group:
                    on_case(case)
        if not written:
            raise QrefError(f"no case of {' '.join(patterns)} is in the {tier} tier")
        # The count comes last, so that an export which was cut short cannot be judged.
        large = sum(case.large for case in cases) if tier != Tier.HUGE else 0
        left_out = {Tier.FULL.value: len(cases) - written - large, Tier.HUGE.value: large}
        header |= {"cases": written, "left_out": left_out}
        _write_header(folder, header)
    return header


def export_case(folder: Path, case: Case) -> calls.Record:
    """Write one case, which need not be the suite's, with its answers. Returns its line."""
    header = _header([case.id], Tier.HUGE if case.large else Tier.FULL, with_expected=True)
    with files.writing_in(folder):
        _prepare(folder, header)
        record = _record(case, case.build(), folder, with_expected=True)
        (folder / index.CASES).write_bytes(_line(record).encode())
        _write_header(folder, header | {"cases": 1, "left_out": {}})
    return record


def _header(patterns: Sequence[str], tier: Tier, with_expected: bool) -> dict[str, Any]:
    return {
        "format": index.FORMAT,
        "format_version": index.FORMAT_VERSION,
        "qref": metadata.version("qref-llm"),
        "patterns": list(patterns),
        "tier": tier.value,
        "with_expected": with_expected,
    }


def size_of(folder: Path) -> int:
    """The bytes of an export's files."""
    stored = (path for name in _SUBFOLDERS for path in (folder / name).glob("*"))
    paths = (folder / index.HEADER, folder / index.CASES, *stored)
    return sum(path.stat().st_size for path in paths)


def _prepare(folder: Path, header: dict[str, Any]) -> None:
    """Take over an empty folder, or clear an earlier export and leave whatever else is there."""
    folder.mkdir(parents=True, exist_ok=True)
    if index.read_header(folder) is None:
        if any(folder.iterdir()):
            raise QrefError(f"{folder} is neither empty nor an export, so it is left as it is")
        # Git would take some small files for text, and change their line ends.
        (folder / ".gitattributes").write_bytes(b"*.bin binary\n")
    _write_header(folder, header)
    for path in (folder / name for name in (index.CASES, *_SUBFOLDERS)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    (folder / index.OUTPUTS).mkdir()


def _write_header(folder: Path, header: dict[str, Any]) -> None:
    (folder / index.HEADER).write_bytes(json.dumps(header, indent=2).encode() + b"\n")


def _lines(folder: Path, tier: Tier, with_expected: bool, ids: Sequence[str]) -> list[str]:
    built = ((case, call_in(tier, case)) for case in cases_called(ids))
    records = (_record(case, call, folder, with_expected) for case, call in built if call)
    return list(map(_line, records))


def _line(record: calls.Record) -> str:
    return json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n"


def _record(case: Case, call: Call, folder: Path, with_expected: bool) -> calls.Record:
    operation, trial = case.operation, Trial.of(case, call)
    record = {
        "format_version": index.FORMAT_VERSION,
        "id": case.id,
        "operation": operation.name,
        "purpose": case.purpose,
        **calls.write_call(call, folder),
    }
    constants = {f"derived.{key}": each for key, each in derived.constants(operation, call).items()}
    for key, value in (derived.defaults(operation, call) | constants).items():
        record |= calls.write_value(key, value, folder)

    # An output's name depends on every input, so one left by another export is not found.
    stem = f"{index.OUTPUTS}/{files.digest(json.dumps(record).encode())}"
    record |= {"unsupported": f"{stem}.txt", "outputs": len(trial.expected)}
    for place, answer in enumerate(trial.expected):
        record |= {
            f"out.{place}.dtype": answer.dtype.name,
            f"out.{place}.shape": list(answer.shape),
            f"out.{place}.bytes": answer.nbytes,
            f"out.{place}.file": f"{stem}.{place}.bin",
            f"out.{place}.digest": files.digest(answer.tobytes()),
        }
    record["compare"] = comparison(case)
    if with_expected:
        for key, array in expected_arrays(trial).items():
            record[key] = files.store(folder, index.EXPECTED, array)
    return record
