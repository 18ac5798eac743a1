"""Moving test data to the GPU and back, and catching writes that miss their output."""

import math

import numpy as np
import torch

import qref
from qref.arguments.matmul import plan_matmul
from qref.numerics import as_dtype

POISON = 0xA5
GUARD_BYTES = 4096


def torch_dtype(dtype):
    return getattr(torch, np.dtype(dtype).name)


def to_device(value):
    """An array, a QTensor or a list of them as torch tensors. A gap between rows is kept."""
    if isinstance(value, list | tuple):
        return [to_device(item) for item in value]
    if isinstance(value, qref.QTensor):
        return qref.QTensor(value.format, value.shape, {"data": to_device(value.parts["data"])})
    if not isinstance(value, np.ndarray):
        return value
    if not value.size:
        return torch.empty(value.shape, dtype=torch_dtype(value.dtype), device="cuda")
    flat = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy()).cuda()
    tensor = flat.view(torch_dtype(value.dtype)).reshape(value.shape)
    if value.ndim == 2 and value.dtype.kind != "i" and not value.flags.c_contiguous:
        wider = tensor.new_empty((len(value), value.shape[1] + 8))
        wider.view(torch.uint8).fill_(0xFF)  # NaN in every float type
        return wider[:, : value.shape[1]].copy_(tensor)
    return tensor


def to_host(array):
    if not isinstance(array, torch.Tensor):
        return array.numpy()
    if not array.numel():
        return np.empty(array.shape, as_dtype(array.dtype))
    flat = array.contiguous().reshape(-1).view(torch.uint8).cpu().numpy()
    return flat.view(as_dtype(array.dtype)).reshape(array.shape)


class Guarded:
    """Poisoned memory between two bands that must stay as they are."""

    def __init__(self, shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self.whole = torch.full((size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8, device="cuda")
        self.tensor = self.whole[GUARD_BYTES:-GUARD_BYTES].view(torch_dtype(dtype)).reshape(shape)

    def checked(self):
        bands = torch.cat([self.whole[:GUARD_BYTES], self.whole[-GUARD_BYTES:]])
        assert (bands == POISON).all(), "a kernel wrote outside its output"
        return self.tensor


class OnDevice:
    """A backend's operations with their inputs on the device and their memory guarded."""

    def __init__(self, backend):
        self.backend = backend

    def _into(self, shape, result_dtype, operation, *inputs, **options):
        out = Guarded(shape, result_dtype)
        assert operation(*to_device(inputs), **options, out=out.tensor) is out.tensor
        return to_host(out.checked())

    def dequantize(self, w, dtype=None):
        return self._into(w.shape, w.format.output_dtype(dtype), self.backend.dequantize, w, dtype)

    def gather(self, w, ids, dtype=None):
        shape, ids = (*ids.shape, w.width), np.array(ids, order="C")
        return self._into(shape, w.format.output_dtype(dtype), self.backend.gather, w, ids, dtype)

    def matmul(self, x, w, **options):
        plan = plan_matmul(x, w, **options)
        workspace = Guarded((self.backend.matmul_workspace(x, w, **options),), np.uint8)
        options |= {"bias": to_device(options.get("bias")), "workspace": workspace.tensor}
        result = self._into(plan.shape, plan.dtype, self.backend.matmul, x, w, **options)
        workspace.checked()
        return result
