"""A failure as a folder that stands alone: an export of one case, with what the kernel returned."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from qref.conformance.case import Case
from qref.conformance.catalogue import select_cases
from qref.conformance.diagnosis.findings import Finding
from qref.conformance.directory.calls import read_call
from qref.conformance.directory.expected import comparison
from qref.conformance.directory.export import export_case
from qref.conformance.directory.files import writing_in
from qref.conformance.directory.index import read_records
from qref.conformance.reports.report import Report
from qref.conformance.result import Result
from qref.errors import QrefError

_README = """\
{diagnosis}

This folder is a qref export of that one case. Arrays are raw and little-endian.

  cases.jsonl  the arguments, and the dtype, shape, strides and file of each array
  inputs/      the arguments' arrays
  expected/    the right answer, and its bounds if it has any
  outputs/     {outputs}

To run it again, from this folder:

{commands}
"""


def save_reproducers(report: Report, folder: Path) -> list[Path]:
    """A subfolder for each finding, named for the case that it is told through."""
    return [_save(report, finding, folder) for finding in report.findings]


def read_reproducer(folder: Path) -> Case:
    """Its inputs are the saved ones, and its operation and bounds those of a similar case."""
    record, *others = read_records(folder)
    if others:
        raise QrefError(f"{folder} holds {len(others) + 1} cases, and a reproducer holds one")
    variant, _, name = record["id"].rpartition("/")
    alike = [case for case in select_cases(variant) if comparison(case) == record["compare"]]
    if not alike:
        raise QrefError(f"this release has no case like {record['id']}: upgrade qref")
    original = name.partition("-seed-")[0]  # `fuzz` adds its seed to the name of a suite's case
    model = next((case for case in alike if case.name == original), alike[0])
    return replace(
        model, name=name, purpose=record["purpose"], make=lambda _: read_call(record, folder)
    )


def _save(report: Report, finding: Finding, parent: Path) -> Path:
    lead = finding.lead
    name = re.sub(r"[^\w.-]", "_", lead.case.id.replace("/", "--"))
    folder = parent / name[-200:]  # a format's name may be longer than a file's can
    record = export_case(folder, lead.case)
    alone = replace(report, results=finding.failures, findings=(finding,), known=None)
    text = _README.format(
        diagnosis=alone,
        outputs="what the kernel returned" if lead.actual else "empty: there was none to keep",
        commands="\n".join(f"  {command}" for command in _commands(lead, report.strict)),
    )
    with writing_in(folder):
        for place, output in enumerate(lead.actual):
            (folder / record[f"out.{place}.file"]).write_bytes(output.tobytes())
        (folder / "README.txt").write_text(text, encoding="utf-8")
    return folder


def _commands(lead: Result, strict: bool) -> Iterator[str]:
    """The ways to run the case again."""
    keyword, flag = (", strict=True", " --strict") if strict else ("", "")
    yield f'qref.testing.assert_conforms(my_kernel, qref.testing.load_reproducer("."){keyword})'
    if _is_in_the_suite(lead.case):
        yield f"qref conform {shlex.quote(lead.case.id)} --kernel FILE:FUNCTION{flag}"
    if lead.actual:
        yield f"qref judge .{flag}  # the saved output, with no kernel"


def _is_in_the_suite(case: Case) -> bool:
    try:
        return bool(select_cases(case.id))
    except QrefError:
        return False
