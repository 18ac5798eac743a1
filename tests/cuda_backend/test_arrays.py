"""Device arrays, in the memory of the stand-in for a GPU."""

import numpy as np
import pytest
from support.helpers import assert_same_bytes

import qref
import qref_cuda
from qref_cuda.runtime.arrays import upload

WHOLE = np.arange(48, dtype=np.float32).reshape(6, 8)


@pytest.fixture
def on_device(gpu_on_host, monkeypatch):
    """Gives a view of `WHOLE` as the same view of its copy on the device."""
    gpu_on_host.install(monkeypatch)
    whole = upload(WHOLE)

    def same_view(view):
        address = whole.address + view.ctypes.data - WHOLE.ctypes.data
        return qref_cuda.DeviceArray(address, view.shape, view.dtype, view.strides, owner=whole)

    return same_view


@pytest.mark.parametrize("view", [WHOLE[:, 2:5], WHOLE.T, WHOLE[::-2, ::-1], WHOLE[:0, ::2]])
def test_a_view_comes_back_with_its_own_values(on_device, view):
    assert_same_bytes(on_device(view).numpy(), view)


def test_every_operation_refuses_an_out_that_overlaps_itself(on_device):
    x, out = WHOLE[:, :4], on_device(np.broadcast_to(WHOLE[0, :4], (6, 4)))
    with pytest.raises(qref.QrefError, match="the values of out overlap"):
        qref_cuda.matmul(x, x[:4], out=out)
    with pytest.raises(qref.QrefError, match="the values of out overlap"):
        qref_cuda.norm(x, out=out)
