"""Moving test data to the GPU and back, and catching writes that miss their output."""

import math
from functools import partial

import numpy as np
import torch

import qref
from qref.arguments.attention import plan_attention
from qref.arguments.matmul import plan_matmul
from qref.arguments.one_pass import plan_quantize
from qref.conformance.inputs.sparse import is_sparse
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.numerics import as_dtype

POISON = 0xA5
GUARD_BYTES = 4096


def to_device(value):
    """An array, a QTensor, a bank or a list of them as torch tensors, with any gap between rows."""
    if isinstance(value, qref.ExpertBank):
        return qref.ExpertBank(**{name: to_device(part) for name, part in vars(value).items()})
    if isinstance(value, list | tuple):
        return [to_device(item) for item in value]
    if isinstance(value, qref.QTensor):
        parts = {name: to_device(part) for name, part in value.parts.items()}
        return qref.QTensor(value.format, value.shape, parts)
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


def with_views(operation, device="cuda"):
    """`operation`, given its arrays as tensors with the same strides and alignment."""

    def moved(value):
        return to_torch(value, device) if isinstance(value, np.ndarray) else value

    return lambda *inputs, **options: operation(
        *map(moved, inputs), **{name: moved(value) for name, value in options.items()}
    )


def to_host(array):
    """From a torch tensor, or the CUDA backend's own array."""
    return from_torch(array) if isinstance(array, torch.Tensor) else array.numpy()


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

    def quantize(self, x, format, importance=None, *, scale=None, **options):
        plan = plan_quantize(x, format, importance, scale=scale, **options)
        outs = {name: Guarded(shape, dtype) for name, (dtype, shape) in plan.parts.items()}
        parts = {name: each.tensor for name, each in outs.items()}
        parts |= {} if plan.scale is None else {"scale": to_device(plan.scale)}
        out = qref.QTensor(plan.format, plan.shape, parts)
        assert with_views(self.backend.quantize)(x, format, **options, out=out) is out
        for each in outs.values():
            each.checked()
        return qref.QTensor(out.format, out.shape, {name: to_host(parts[name]) for name in parts})

    def matmul(self, x, w, **options):
        plan = plan_matmul(x, w, **options)
        workspace = Guarded((self.backend.matmul_workspace(x, w, **options),), np.uint8)
        options |= {"bias": to_device(options.get("bias")), "workspace": workspace.tensor}
        result = self._into(plan.shape, plan.dtype, self.backend.matmul, x, w, **options)
        workspace.checked()
        return result

    def _like(self, leader, operation, *inputs, **options):
        """The result has the shape of `leader`, and its dtype unless another is asked for."""
        dtype = as_dtype(options.get("dtype") or leader.dtype)
        return self._into(leader.shape, dtype, partial(with_views(operation), *inputs), **options)

    def rope(self, x, *inputs, **options):
        return self._like(x, self.backend.rope, x, *inputs, **options)

    def norm(self, x, *inputs, **options):
        return self._like(x, self.backend.norm, x, *inputs, **options)

    def glu(self, gate, *inputs, **options):
        return self._like(gate, self.backend.glu, gate, *inputs, **options)

    def softcap(self, x, *inputs, **options):
        return self._like(x, self.backend.softcap, x, *inputs, **options)

    def scale(self, x, *inputs, residual=None, **options):
        leader = x if residual is None else residual
        return self._like(leader, self.backend.scale, x, *inputs, residual=residual, **options)

    def add_norm(self, x, residual, *inputs, **options):
        dtypes = as_dtype(options.get("dtype") or x.dtype), residual.dtype
        return _into_pair(x.shape, dtypes, self.backend.add_norm, x, residual, *inputs, **options)

    def route(self, logits, router, *inputs, **options):
        shape = (*logits.shape[:-1], router.top_k)
        dtypes = np.int32, as_dtype(options.get("dtype") or np.float32)
        return _into_pair(shape, dtypes, self.backend.route, logits, router, *inputs, **options)

    def experts(self, x, ids, weights, bank, *inputs, **options):
        inputs = (x, ids, weights, to_device(bank), *inputs)
        options["shared"] = to_device(options.get("shared"))
        size = with_views(self.backend.experts_workspace)(*inputs, **options)
        workspace = Guarded((size,), np.uint8)
        result = self._like(x, self.backend.experts, *inputs, **options, workspace=workspace.tensor)
        workspace.checked()
        return result

    def attention(self, q, k, v, *inputs, **options):
        plan = plan_attention(q, k, v, *inputs, **options)
        caches = [to_device(each) if isinstance(each, qref.QTensor) else each for each in (k, v)]
        size = with_views(self.backend.attention_workspace)(q, *caches, *inputs, **options)
        workspace = Guarded((size,), np.uint8)
        operation = partial(with_views(self.backend.attention), q, *caches, *inputs)
        result = self._into(
            plan.shape, plan.dtype, operation, **options, workspace=workspace.tensor
        )
        workspace.checked()
        if isinstance(k, np.ndarray) and is_sparse(k):
            torch.cuda.empty_cache()  # other tests share the card
        return result


def _into_pair(shape, dtypes, operation, *inputs, **options):
    outs = [Guarded(shape, dtype) for dtype in dtypes]
    with_views(operation)(*inputs, **options, out=[out.tensor for out in outs])
    return tuple(to_host(out.checked()) for out in outs)
