"""Both backends against the whole conformance suite, to the very bit."""

import pytest
from on_device import OnDevice

import qref
from qref.conformance import Verdict, select_cases
from qref.numerics.tensor_cores import TENSOR_CORES

GROUPS = sorted({case.group for case in select_cases()})


def assert_exact(report, backend):
    """A backend may decline only the tensor cores of another card."""
    lacking = set(TENSOR_CORES) - {backend.native_arithmetic()}
    assert not report.findings, str(report)
    for result in report.results:
        excused = result.verdict == Verdict.UNSUPPORTED and result.case.variant in lacking
        assert result.verdict == Verdict.EXACT or excused, f"{result.case.id}: {result.message}"


@pytest.mark.parametrize("group", GROUPS)
def test_on_the_device_with_guard_bands(backend, group):
    assert_exact(qref.check(OnDevice(backend), group, strict=True), backend)


@pytest.mark.parametrize("group", GROUPS)
def test_from_the_host_as_turing_with_small_grids(backend, group):
    with qref.launch.restrict("sm_75", grid_limit=7):
        assert_exact(qref.check(backend, group, strict=True), backend)
