"""Where arrays live, and what is refused."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes, random_tensor

import qref
import qref_triton
from qref_triton.runtime.arrays import download


def with_data(w, data):
    return qref.QTensor(w.format, w.shape, {"data": data}, "weight")


def padded_rows(w, before, after):
    rows = torch.from_numpy(np.pad(w.parts["data"], [(0, 0), (before, after)]))
    return rows.clone()[:, before : rows.shape[1] - after]


def test_a_prepared_tensor_gives_a_device_result(interpreted):
    w = random_tensor("bf16", (3, 40))
    prepared = qref_triton.prepare(w)
    assert qref_triton.prepare(prepared) is prepared
    assert_same_bytes(download(qref_triton.dequantize(prepared)), qref.dequantize(w))


@pytest.mark.parametrize("format", ["q4_k", "f32"])
def test_rows_may_be_strided(interpreted, format):
    w = random_tensor(format, (3, 256))
    result = qref_triton.dequantize(with_data(w, padded_rows(w, 16, 8)))
    assert_same_bytes(download(result), qref.dequantize(w))


def test_out_is_filled_and_its_neighbours_are_not(interpreted):
    w, buffer = random_tensor("q4_0", (3, 32)), torch.full((5, 32), 7.0)
    out = buffer[1:4]
    assert qref_triton.dequantize(w, out=out) is out
    assert_same_bytes(out.numpy(), qref.dequantize(w))
    assert (buffer[::4] == 7).all()


@pytest.mark.filterwarnings("error")
def test_a_read_only_memory_map(interpreted, tmp_path):
    w = random_tensor("q4_0", (2, 32))
    w.parts["data"].tofile(tmp_path / "weight")
    mapped = with_data(w, np.memmap(tmp_path / "weight", mode="r"))
    assert_same_bytes(qref_triton.dequantize(mapped), qref.dequantize(w))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda w: padded_rows(w, 2, 6), "aligned to 8 bytes"),
        (lambda w: padded_rows(w, 0, 2), "aligned to 8 bytes"),
        (lambda w: torch.zeros(144, 2, dtype=torch.uint8).T, "contiguous"),
        (lambda w: torch.zeros(72), "must be uint8"),
        (lambda w: torch.zeros(288, dtype=torch.uint8, device="meta"), "is on meta"),
    ],
)
def test_bad_device_data_is_refused(interpreted, data, cause):
    w = random_tensor("q4_k", (2, 256))
    with pytest.raises(qref.QrefError, match=f"'weight'.*{cause}"):
        qref_triton.dequantize(with_data(w, data(w)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": torch.zeros(2, 33)}, r"shape \[2, 32\]"),
        ({"out": torch.zeros(2, 32, dtype=torch.float16)}, "must be float32"),
        ({"out": torch.zeros(32, 2).T}, "contiguous"),
        ({"out": np.zeros((2, 32), np.float32)}, "not ndarray"),
        ({"stream": "fast"}, "stream must be"),
        ({"dtype": "int8"}, "does not decode to"),
    ],
)
def test_bad_options_are_refused(interpreted, options, cause):
    with pytest.raises(qref.QrefError, match=cause):
        qref_triton.dequantize(random_tensor("q4_0", (2, 32)), **options)


@pytest.mark.parametrize(("ids", "cause"), [(torch.zeros(2), "int32 or int64"), ([2], "outside")])
def test_bad_ids_are_refused(interpreted, ids, cause):
    with pytest.raises(qref.QrefError, match=cause):
        qref_triton.gather(random_tensor("q4_0", (2, 32)), ids)


def test_without_a_gpu_a_call_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(qref.UnsupportedError, match="needs an NVIDIA GPU"):
        qref_triton.dequantize(random_tensor("q4_0", (2, 32)))


def test_without_triton_the_import_says_what_to_install():
    script = "import sys; sys.modules['triton'] = None; import qref_triton"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "UnsupportedError: the Triton backend needs triton: pip install" in error
