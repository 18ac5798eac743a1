import pytest
from support.gpu_on_host import GpuOnHost


@pytest.fixture(scope="session")
def gpu_on_host(tmp_path_factory):
    return GpuOnHost(tmp_path_factory.mktemp("host"))
