"""One HTML file, with no script and nothing to fetch."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from qref.conformance.diagnosis.findings import Finding
from qref.conformance.reports.report import Report
from qref.conformance.result import Result
from qref.wording import counted, printable

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>qref conformance</title>
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin-top: 2rem }
.exact { --ink: #1f9352 } .within { --ink: #3b82d6 } .fail { --ink: #d9413a }
.known { --ink: #c98a12 } .unsupported { --ink: #8b9099 }
b { color: var(--ink) }
.tiles { display: flex; flex-wrap: wrap; gap: .75rem }
.tiles div { flex: 1 0 7rem; padding: .6rem 1rem; border: 1px solid var(--line);
  border-top: 3px solid var(--ink); border-radius: 6px }
.tiles b { display: block; font-size: 1.6rem }
details { border-top: 1px solid var(--line); padding: .4rem 0 }
details details { margin-left: 1.25rem } summary { cursor: pointer; font-weight: 600 }
.bar { float: right; display: flex; width: 40%; height: .7rem; margin-top: .4rem;
  border-radius: 3px; overflow: hidden }
.bar i { background: var(--ink); min-width: 2px }
table { margin: .5rem 0 .5rem 1.25rem; border-collapse: collapse }
th, td { padding: .15rem 1rem .15rem 0; text-align: left; vertical-align: baseline }
th { font-weight: 400; opacity: .7 } th, td b { white-space: nowrap }
td { font: 13px/1.7 ui-monospace, monospace; white-space: pre-wrap }
</style>"""

_STATES = ("exact", "within bound", "fail", "known failure", "unsupported")


def page(reports: Sequence[Report]) -> str:
    return "\n".join([_HEAD, *(line for report in reports for line in _report(report)), "</html>"])


def _text(text: str) -> str:
    """Every string that comes from outside this module passes through here."""
    return "\n".join(html.escape(printable(line)) for line in text.split("\n"))


def _style(state: str) -> str:
    return f'class="{state.split()[0]}"'


def _report(report: Report) -> Iterator[str]:
    excused = report.excused
    outcome = f"<b {_style('exact' if report.ok else 'fail')}>{report.outcome}</b>"
    yield f"<h1>{_text(report.name)}: {outcome}</h1>"
    yield f"<p>{counted(len(report.results), 'case')}{', in strict mode' * report.strict}</p>"
    tally = Counter(_state(result, excused) for result in report.results)
    tiles = (f"<div {_style(state)}><b>{tally[state]:,}</b>{state}</div>" for state in _STATES)
    yield f'<div class="tiles">{"".join(tiles)}</div>'
    if outdated := report.outdated:
        yield f"<h2>Outdated known failures</h2>{_table(outdated.items())}"
    if report.findings:
        yield "<h2>Findings</h2>"
        yield from (_finding(each, each is report.findings[0]) for each in report.findings)

    yield "<h2>Cases</h2>"
    operations: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in report.results:
        operations[result.case.operation.name][result.case.subject].append(result)
    for operation, subjects in operations.items():
        every = [result for results in subjects.values() for result in results]
        yield f"<details>{_summary(operation, every, excused)}"
        for subject, results in subjects.items():
            rows = "".join(_row(result, excused) for result in results)
            yield f"<details>{_summary(subject, results, excused)}<table>{rows}</table></details>"
        yield "</details>"


def _state(result: Result, excused: dict[str, str]) -> str:
    return "known failure" if result.case.id in excused else result.verdict.value


def _finding(finding: Finding, is_open: bool) -> str:
    title = f"<summary>{_text(finding.title)}</summary>"
    return f"<details{' open' * is_open}>{title}{_table(finding.remarks)}</details>"


def _table(rows: Iterable[tuple[str, str]]) -> str:
    cells = (f"<tr><th>{_text(label)}</th><td>{_text(text)}</td></tr>" for label, text in rows)
    return f"<table>{''.join(cells)}</table>"


def _summary(name: str, results: Sequence[Result], excused: dict[str, str]) -> str:
    tally = Counter(_state(result, excused) for result in results)
    bar = "".join(
        f'<i {_style(state)} style="flex: {tally[state]}" title="{tally[state]:,} {state}"></i>'
        for state in _STATES
        if tally[state]
    )
    return f'<summary>{_text(name)} ({len(results):,})<span class="bar">{bar}</span></summary>'


def _row(result: Result, excused: dict[str, str]) -> str:
    case, state = result.case, _state(result, excused)
    name, why = _text(f"{case.variant}/{case.name}"), _text(excused.get(case.id, result.summary))
    return f"<tr><th>{name}</th><td><b {_style(state)}>{state}</b></td><td>{why}</td></tr>"
