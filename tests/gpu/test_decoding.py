"""What the suite cannot say of `dequantize` and `gather`: huge tensors and device arguments."""

import numpy as np
import pytest
import torch
from support.helpers import FORMATS, assert_same_bytes, random_tensor
from support.on_device import Guarded, to_device, to_host

import qref
from qref.numerics import quiet_nan


def test_more_than_two_to_the_31_elements(backend):
    rows, width = 140_000, 16_384
    # Both sides of element 2^31, of byte 2^31 and 2^32 of the output, and of the grid limit.
    sampled = [0, 32_767, 32_768, 65_535, 65_536, 131_071, 131_072, 135_001, rows - 1]
    for format in FORMATS:
        data = torch.empty((rows, format.row_bytes(width)), dtype=torch.uint8, device="cuda")
        data.view(torch.int64).random_(
            -(2**63), None, generator=torch.Generator("cuda").manual_seed(0)
        )
        w = qref.QTensor(format, (rows, width), {"data": data})
        sample = qref.QTensor(format, (len(sampled), width), {"data": to_host(data[sampled])})
        expected, out = qref.dequantize(sample, np.float16), Guarded(w.shape, np.float16)
        backend.dequantize(w, np.float16, out=out.tensor)
        assert_same_bytes(to_host(out.checked()[sampled]), expected)
        assert_same_bytes(to_host(backend.gather(w, np.array(sampled), np.float16)), expected)
        del data, w, out
        torch.cuda.empty_cache()


@pytest.mark.parametrize("name", ["q4_k", "f16", "i32"])
@pytest.mark.parametrize("id_dtype", [np.int32, np.int64])
def test_a_bad_id_on_the_device_gives_a_marked_row(backend, name, id_dtype):
    w, extremes = random_tensor(name, (5, 256)), np.iinfo(id_dtype)
    ids = np.array([4, 5, -1, extremes.max, extremes.min, 0], id_dtype)
    expected = qref.gather(w, [4, 0, 0, 0, 0, 0])
    expected[1:5] = np.iinfo(np.int32).min if name == "i32" else quiet_nan(expected.dtype)
    assert_same_bytes(to_host(backend.gather(backend.prepare(w), to_device(ids))), expected)


def test_a_prepared_weight_is_captured_in_a_graph(backend):
    w = random_tensor("iq3_s", (50, 512))
    prepared, ids = backend.prepare(w), to_device(np.array([3, 1, 4]))
    backend.gather(prepared, ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # a copy from the host or a wait would make this fail
        out = backend.gather(prepared, ids)
    ids += 10
    graph.replay()
    assert_same_bytes(to_host(out), qref.gather(w, [13, 11, 14]))


def test_work_is_queued_on_the_given_stream(backend):
    w, stream = random_tensor("q6_k", (8, 256)), torch.cuda.Stream()
    source = to_device(w.parts["data"])
    late = qref.QTensor(w.format, w.shape, {"data": torch.zeros_like(source)})
    out = backend.dequantize(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        late.parts["data"].copy_(source)
    backend.dequantize(late, out=out, stream=stream)
    stream.synchronize()
    assert_same_bytes(to_host(out), qref.dequantize(w))


def test_bad_device_arguments_are_refused(backend):
    w = random_tensor("q4_0", (2, 64))
    odd = torch.zeros(w.nbytes + 1, dtype=torch.uint8, device="cuda")[1:]
    with pytest.raises(qref.QrefError, match="align"):
        backend.dequantize(qref.QTensor(w.format, w.shape, {"data": odd}))
    for out in (
        torch.empty((2, 63), device="cuda"),
        torch.empty((2, 64), device="cuda", dtype=torch.float16),
        torch.empty((64, 2), device="cuda").T,
        np.empty((2, 64), np.float32),
    ):
        with pytest.raises(qref.QrefError, match="out"):
            backend.dequantize(w, out=out)
    with pytest.raises(qref.QrefError, match="int32 or int64"):
        backend.gather(w, torch.zeros(3, device="cuda"))


def test_a_torch_tensor_on_the_host_is_refused(backend):
    w = random_tensor("q4_0", (2, 64))
    on_host = qref.QTensor(w.format, w.shape, {"data": torch.tensor(w.parts["data"])})
    with pytest.raises(qref.QrefError, match=r"Tensor|on cpu"):
        backend.dequantize(on_host)
