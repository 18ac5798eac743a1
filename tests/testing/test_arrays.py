from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch

import qref
from qref.conformance import select_cases
from qref.conformance.kernels.arrays import as_numpy_kernel, map_arrays
from qref.conformance.kernels.dlpack import from_dlpack
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch


@pytest.mark.parametrize(
    "id",
    [
        "dequantize/q4_k/bfloat16/strided",
        "dequantize/fp8-128x128/float16/one-block",
        "dequantize/q4_k/float32/no-rows",
        "norm/llama/bfloat16/strided-columns",
        "experts/q8_0/ieee/sparse",
    ],
)
def test_every_array_arrives_as_a_tensor_with_its_bits_and_strides(id):
    (case,) = select_cases(id)
    call = case.build()
    names = list(call.inputs)
    kernel = as_numpy_kernel(
        lambda *inputs, **options: dict(zip(names, inputs, strict=True)) | options, "torch"
    )
    seen = []

    def note(name, array):
        seen.append(type(array))

    for name, value in call.to(kernel).items():
        map_arrays(note, name, value)
        if isinstance(value, torch.Tensor | np.dtype):
            note(name, value)
    assert seen == [torch.Tensor] * len(call.arrays())
    for array in call.arrays().values():
        tensor = to_torch(array)
        back = from_torch(tensor)
        assert (back.dtype, back.shape, back.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )
        assert not array.size or back.strides == array.strides
        assert not array.size or tensor.data_ptr() % 16 == array.ctypes.data % 16


def test_a_reversed_view_is_copied():
    assert to_torch(np.arange(4)[::-1]).tolist() == [3, 2, 1, 0]


def widen(w, dtype):
    return w.parts["data"].view(torch.bfloat16).reshape(w.shape).to(dtype)


def test_a_module_of_torch_kernels_is_checked():
    module = SimpleNamespace(dequantize=widen)
    report = qref.check(module, "*/bf16/float32/strided", arrays="torch")
    assert [result.verdict for result in report.results] == ["exact", "unsupported"]


def test_a_change_to_the_converted_input_is_a_failure():
    def scribbling(w, dtype):
        out = widen(w, dtype).clone()
        w.parts["data"][0, 0] ^= 1
        return out

    (result,) = qref.check(scribbling, "dequantize/bf16/float32/ragged", arrays="torch").results
    assert (result.problem, result.message) == ("mutated", "The kernel changed its input w.data.")


def test_an_exception_is_placed_in_the_kernel():
    report = qref.check(lambda w, dtype: 1 / 0, "dequantize/q4_k/float32/ragged", arrays="torch")
    assert " at test_arrays.py:" in report.results[0].message


def test_a_converter_serves_any_library():
    mx = pytest.importorskip("mlx.core")

    def decode(w, dtype):
        parts = (w.parts[name] for name in ("weight", "scales", "biases"))
        return mx.dequantize(*parts, group_size=32, bits=3).astype(dtype)

    assert qref.check(decode, "dequantize/mlx-3bit-g32/float16/field-weight", arrays=mx.array).ok
    assert from_dlpack(mx.array([1.5], mx.bfloat16)).dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int32"])
def test_dlpack_brings_types_that_numpy_refuses(name):
    tensor = torch.arange(12).reshape(3, 4).to(getattr(torch, name)).T
    before_1_0 = SimpleNamespace(__dlpack__=lambda: tensor.__dlpack__())
    for exporter in (tensor, before_1_0):
        array = from_dlpack(exporter)
        assert array.dtype.name == name and array.tolist() == tensor.float().tolist()


@pytest.mark.parametrize(("arrays", "cause"), [("jax", "or a function"), ("torch:gpu", "'gpu'")])
def test_unknown_arrays_are_refused(arrays, cause):
    with pytest.raises(qref.QrefError, match=cause):
        qref.check(widen, "dequantize/bf16", arrays=arrays)
