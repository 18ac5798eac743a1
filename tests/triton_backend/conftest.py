import pytest

import qref_triton


@pytest.fixture
def interpreted():
    """Kernels run on the CPU, where a CPU tensor stands for a device array."""
    with qref_triton.interpret():
        yield
