"""JUnit XML: a test suite for each report, and a test for each case."""

from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from qref.conformance.judge import Verdict
from qref.conformance.reports.report import Report, told_in_full
from qref.wording import printable


def junit(reports: Sequence[Report]) -> str:
    """It holds a failure if, and only if, some report is not ok."""
    root = Element("testsuites")
    root.extend(map(_suite, reports))
    for element in (root, *root):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(name, str(len(element.findall(f".//{tag}"))))
        element.set("errors", "0")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(report: Report) -> Element:
    suite = Element("testsuite", name=printable(report.name))
    excused, outdated = report.excused, report.outdated
    bodies: dict[str, list[str]] = {}
    for finding in report.findings:
        see = [finding.title, f"See {finding.lead.case.id}"]
        bodies |= {failure.case.id: see for failure in finding.failures}
        bodies[finding.lead.case.id] = [finding.title, *told_in_full(finding)]

    for result in report.results:
        id = result.case.id
        test = _test(suite, result.case.group, f"{result.case.variant}/{result.case.name}")
        if id in outdated:
            _note(test, "failure", f"{id} {outdated.pop(id)}")
        elif id in excused:
            _note(test, "skipped", f"known failure: {excused[id]}")
        elif result.verdict == Verdict.FAIL:
            _note(test, "failure", result.summary, bodies.get(id, ()))
        elif result.verdict == Verdict.UNSUPPORTED:
            _note(test, "skipped", f"unsupported: {result.message}")
    for pattern, what in outdated.items():
        _note(_test(suite, "known failures", pattern), "failure", f"{pattern} {what}")
    if not report.ok and suite.find(".//failure") is None:
        _note(_test(suite, "run", "some case is judged"), "failure", "every case is unsupported")
    return suite


def _test(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=printable(group), name=printable(name))


def _note(test: Element, tag: str, message: str, body: Iterable[str] = ()) -> None:
    # XML cannot hold most control characters, nor a lone surrogate, even as references.
    SubElement(test, tag, message=printable(message)).text = "\n".join(map(printable, body))
