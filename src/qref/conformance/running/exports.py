"""Judging what an adapter left in a folder.

Inputs are read from the folder and never generated again, so an export outlives its release.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from qref.conformance.case import Call, Case, Operation
from qref.conformance.catalogue import select_cases
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.directory import files, index
from qref.conformance.directory.calls import Record, read_call
from qref.conformance.directory.expected import comparison
from qref.conformance.judge import Verdict
from qref.conformance.kernels.calling import KernelFault
from qref.conformance.reports.known_failures import KnownFailures
from qref.conformance.reports.report import Report
from qref.conformance.result import Result
from qref.conformance.running.runner import in_groups
from qref.conformance.running.suite import Search, report_of
from qref.errors import QrefError, UnsupportedError
from qref.numerics import Array
from qref.wording import counted

_LONGEST_REASON = 500  # bytes. The rest is not read


class Export:
    """A folder that `qref export` wrote, in this release or in another."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._records = {record["id"]: record for record in index.read_records(folder)}

    @property
    def ids(self) -> list[str]:
        return list(self._records)

    def judge(
        self,
        ids: Sequence[str],
        name: str,
        strict: bool = False,
        jobs: int = 1,
        known: KnownFailures | None = None,
        on_case: Callable[[Case], None] = lambda case: None,
    ) -> Report:
        cases = [_case_of(self._records[id], self.folder) for id in ids]
        work = partial(_judged, self.folder, strict)
        results = in_groups(work, cases, jobs, on_case, lambda case: self._records[case.id])
        return report_of(results, {}, name, strict, known)


def _judged(folder: Path, strict: bool, records: Sequence[Record]) -> list[Result]:
    """The results of one group, in this process or in a worker."""
    results, search = [], Search()
    for record in records:
        case = _case_of(record, folder)
        try:
            result = _result(case, record, _outputs(record, folder), strict, search)
        except UnsupportedError as refusal:
            result = Result(case, Verdict.UNSUPPORTED, message=str(refusal))
        except KernelFault as fault:
            result = Result(case, Verdict.FAIL, fault.problem, str(fault))
        results.append(result)
    return results


def _result(
    case: Case, record: Record, outputs: Sequence[bytes], strict: bool, search: Search
) -> Result:
    digests = (record.get(f"out.{place}.digest") for place in range(len(outputs)))
    if list(map(files.digest, outputs)) == list(digests):
        return Result(case, Verdict.EXACT)
    try:
        trial = Trial.of(case)
        arrays = tuple(_array(record, place, data) for place, data in enumerate(outputs))
    except (QrefError, TypeError, ValueError, KeyError) as error:
        if case.id in _catalogued(case.group):
            raise QrefError(f"{case.id}: {error}") from None
        raise KernelFault(
            "unknown",
            "The output is not the recorded answer, and this release of qref does not know the "
            "case, so it cannot say whether the output is near enough. Upgrade qref.",
        ) from None
    returned = arrays if len(arrays) > 1 else arrays[0]
    return search.run(trial, lambda *inputs, **options: returned, strict)


def _array(record: Record, place: int, data: bytes) -> Array:
    dtype = files.checked_dtype(record[f"out.{place}.dtype"])
    return np.frombuffer(data, dtype).reshape(record[f"out.{place}.shape"])


def _outputs(record: Record, folder: Path) -> list[bytes]:
    """Raises `UnsupportedError` if the adapter declined, and `KernelFault` for bad files."""
    names = [record[f"out.{place}.file"] for place in range(record["outputs"])]
    marker = files.located(folder, record["unsupported"])
    try:
        if not marker.is_file():
            sizes = (record[f"out.{place}.bytes"] for place in range(len(names)))
            return [_output(folder, name, size) for name, size in zip(names, sizes, strict=True)]
        if any((folder / name).exists() for name in names):
            raise KernelFault(
                "stale",
                f"There is an output, and {record['unsupported']} declines the case. One is from "
                f"an earlier run: an adapter starts by emptying {index.OUTPUTS}/.",
            )
        with marker.open("rb") as file:
            reason = file.read(_LONGEST_REASON).decode("utf-8-sig", "backslashreplace")
    except OSError as error:
        raise KernelFault("missing", f"{error.filename} is unreadable: {error.strerror}.") from None
    raise UnsupportedError(reason.strip() or "no reason given")


def _output(folder: Path, name: str, size: int) -> bytes:
    path = files.located(folder, name)
    if not path.is_file():
        raise KernelFault("missing", f"The adapter neither wrote {name} nor declined the case.")
    if (found := path.stat().st_size) != size:
        raise KernelFault("size", f"{name} has {counted(found, 'byte')}, and should have {size:,}.")
    return path.read_bytes()


def _case_of(record: Record, folder: Path) -> Case:
    """The stored case. An id that this release lacks gets a similar one's operation and bounds."""
    id, purpose = record["id"], record["purpose"]
    operation, subject, variant, name = id.split("/")
    if case := _catalogued(f"{operation}/{subject}").get(id):
        return replace(case, make=lambda generator: _call(record, folder))

    def make(generator: object) -> Call:
        try:
            return read_call(record, folder)
        except QrefError:  # a format or field of a later release
            return Call({})  # every reference refuses this, so the case fails as "unknown"

    case = Case(Operation(operation, _no_reference), subject, variant, name, purpose, make)
    similar = _similar_case(operation, subject, record["compare"])
    return replace(case, operation=similar.operation, bounds=similar.bounds) if similar else case


def _call(record: Record, folder: Path) -> Call:
    try:
        return read_call(record, folder)
    except QrefError as error:
        raise QrefError(f"the export is damaged: {error}") from None


@cache
def _similar_case(operation: str, subject: str, compare: str) -> Case | None:
    """A case of the subject, or of any subject if one `Operation` serves them all."""
    cases = _catalogued(f"{operation}/{subject}").values()
    if not cases:
        cases = _catalogued(operation).values()
        if len({case.operation for case in cases}) > 1:
            return None
    alike = (case for case in cases if comparison(case) == compare)
    return next((case for case in alike if case.operation.name == operation), None)


@cache
def _catalogued(pattern: str) -> dict[str, Case]:
    try:
        return {case.id: case for case in select_cases(pattern)}
    except QrefError:
        return {}


def _no_reference(*inputs: object, **options: object) -> NoReturn:
    raise QrefError("this release has no such operation")
