"""Both backends against the whole conformance suite, to the very bit."""

import pytest
import torch
from support.backend_cases import is_excused
from support.on_device import OnDevice

import qref
from qref.conformance import Verdict, select_cases
from qref.conformance.inputs.conventions import ROUTERS
from qref.numerics.tensor_cores import TENSOR_CORES

# These are slow to compile, and each of their variants has kernels of its own.
BY_VARIANT = ("attention", "experts", "quantize")
GROUPS = sorted(
    {
        f"{case.group}/{case.variant}" if case.operation.name in BY_VARIANT else case.group
        for case in select_cases()
        if not is_excused(case)
    }
)
WITH_CAPACITY = [f"route/{name}" for name, use in ROUTERS.items() if use.router.capacity]


def assert_exact(report, backend):
    """A backend may decline only the tensor cores of another card, and a router's capacity."""
    lacking = set(TENSOR_CORES) - {backend.native_arithmetic()}
    is_small = torch.cuda.mem_get_info()[1] < 20 * 2**30  # two caches that span 8 GiB do not fit
    assert not report.findings, str(report)
    for result in report.results:
        optional = result.case.variant in lacking or result.case.group in WITH_CAPACITY
        optional |= is_small and result.case.name.startswith("distant-pages")
        excused = result.verdict == Verdict.UNSUPPORTED and optional
        assert result.verdict == Verdict.EXACT or excused, f"{result.case.id}: {result.message}"


@pytest.mark.parametrize("group", GROUPS)
def test_on_the_device_with_guard_bands(backend, group):
    assert_exact(qref.check(OnDevice(backend), group, strict=True), backend)


@pytest.mark.parametrize("group", GROUPS)
def test_from_the_host_as_turing_with_small_grids(backend, group):
    # The expert layer takes a dozen launches for each chunk, and has cases of 72,000 pairs.
    with qref.launch.restrict("sm_75", grid_limit=61 if group.startswith("experts") else 7):
        assert_exact(qref.check(backend, group, strict=True), backend)


@pytest.mark.parametrize("group", ["dequantize/q4_k", "matmul/gptq-4bit-g128/int8", "rope/half"])
def test_arrays_on_the_device_as_a_kernel_author_gets_them(backend, group):
    assert_exact(qref.check(backend, group, strict=True, arrays="torch:cuda"), backend)
