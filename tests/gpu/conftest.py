import numpy as np
import pytest


@pytest.fixture(params=["ieee", "int8", "native"])
def options(request, backend):
    """Each arithmetic that the card has, with results in float32, where every bit shows."""
    arithmetic = backend.native_arithmetic() if request.param == "native" else request.param
    return {"arithmetic": arithmetic, "dtype": np.float32}
