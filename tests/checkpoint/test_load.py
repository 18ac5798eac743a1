"""Sound files, written by the gguf package, read back as they were written."""

import os
import struct
import tracemalloc

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import gguf_files as files
from support.helpers import FORMATS, assert_same_bytes, random_tensor

import qref

Type = gguf.GGUFValueType


def assert_same_tensors(model, tensors):
    assert list(model) == list(tensors)
    for name, expected in tensors.items():
        w = model[name]
        assert (w.name, w.format, w.shape) == (name, expected.format, expected.shape)
        assert_same_bytes(w.parts["data"], expected.parts["data"])


@pytest.fixture
def path(tmp_path):
    return files.write(tmp_path / "m.gguf", {"output.weight": random_tensor("q4_k", (3, 512))})


@pytest.mark.parametrize("alignment", [None, 1, 8, 4096])
def test_every_format(tmp_path, alignment):
    tensors = {f.name: random_tensor(f, (2, 3, 3 * f.block_size)) for f in FORMATS}
    model = qref.load(files.write(tmp_path / "m.gguf", tensors, alignment=alignment))
    assert_same_tensors(model, tensors)
    assert not model.refused
    for name, w in tensors.items():  # also where the data is not aligned for its fields
        assert_same_bytes(qref.dequantize(model[name]), qref.dequantize(w))


def test_we_read_what_the_gguf_package_reads(tmp_path):
    tensors = {name: random_tensor(name, (2, 5, 256)) for name in ("q6_k", "f16", "q4_0", "i32")}
    path = files.write(tmp_path / "m.gguf", tensors, [("n", 7, Type.UINT32)], alignment=64)
    ours, theirs = qref.load(path), gguf.GGUFReader(path)
    assert list(ours) == [tensor.name for tensor in theirs.tensors]
    for tensor in theirs.tensors:
        w = ours[tensor.name]
        assert (w.format.ggml_type, w.shape[::-1]) == (tensor.tensor_type, tuple(tensor.shape))
        assert w.parts["data"].tobytes() == tensor.data.tobytes()
    stored = {k: field.contents() for k, field in theirs.fields.items() if "GGUF." not in k}
    assert ours.metadata == stored


def _integers(name):
    limits = np.iinfo(name.lower())
    return st.integers(int(limits.min), int(limits.max))


VALUES = {
    **{type: _integers(type.name) for type in Type if "INT" in type.name},
    Type.FLOAT32: st.floats(width=32, allow_nan=False),
    Type.FLOAT64: st.floats(allow_nan=False),
    Type.BOOL: st.booleans(),
    Type.STRING: st.text(),
}


@st.composite
def typed_values(draw):
    type = draw(st.sampled_from(list(VALUES)))
    if draw(st.booleans()):
        return draw(VALUES[type]), type
    return draw(st.lists(VALUES[type], min_size=1, max_size=5)), Type.ARRAY, type


@st.composite
def tensors(draw):
    format = draw(st.sampled_from(FORMATS))
    *rows, blocks = draw(st.lists(st.integers(0, 3), min_size=1, max_size=4))
    return random_tensor(format, (*rows, blocks * format.block_size), draw(st.integers(0, 9)))


NAMES = st.text(min_size=1, max_size=12)


@settings(max_examples=150)
@given(
    st.dictionaries(NAMES, tensors(), max_size=4),
    st.dictionaries(NAMES, typed_values(), max_size=6),
    st.sampled_from([None, 2, 16, 256]),
)
def test_any_model_reads_back(tmp_path_factory, tensors, metadata, alignment):
    path = tmp_path_factory.getbasetemp() / "any.gguf"
    items = [(key, *value) for key, value in metadata.items()]
    model = qref.load(files.write(path, tensors, items, alignment))
    assert_same_tensors(model, tensors)
    for key, (expected, stored_type, *_) in metadata.items():
        value = model.metadata[key]
        if stored_type == Type.ARRAY:
            value = list(value) if isinstance(value, tuple) else value.tolist()
        assert repr(value) == repr(expected)  # True is not 1, nor -0.0 0.0


def test_version_2_and_scalars(tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(files.header([files.entry("s", ())], version=2) + struct.pack("<f", 1.5))
    assert qref.dequantize(qref.load(path)["s"]).tolist() == [1.5]


def test_nested_and_empty_arrays_and_broken_utf8(tmp_path):
    nested = files.array(9, 2, files.array(8, 1, files.string(b"\xe2\x96")) + files.array(5, 0))
    path = tmp_path / "m.gguf"
    path.write_bytes(files.header(keys=[files.key("nested", 9, nested)]))
    (token,), empty = qref.load(path).metadata["nested"]
    assert token.encode(errors="surrogateescape") == b"\xe2\x96"
    assert (empty.dtype, empty.shape) == (np.int32, (0,))


def test_a_large_vocabulary(tmp_path):
    tokens = tuple(f"▁{number}" for number in range(150_000))
    payload = files.array(8, len(tokens), b"".join(map(files.string, tokens)))
    path = tmp_path / "m.gguf"
    path.write_bytes(files.header(keys=[files.key("tokens", 9, payload)]))
    assert qref.load(path).metadata["tokens"] == tokens


def test_a_huge_tensor_is_not_read(tmp_path):
    shape, size = (2**20, 2**14), 2**34 // 32 * 34
    path = files.sparse(tmp_path / "m.gguf", files.header([files.entry("w", shape, 8)]), size)
    with path.open("r+b") as file:
        file.seek(-34, os.SEEK_END)
        file.write(struct.pack("<e32b", 0.5, *range(32)))
    tracemalloc.start()
    row = qref.gather(qref.load(path)["w"], shape[0] - 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row[-32:].tolist() == [code / 2 for code in range(32)]
    assert peak < 2**23


def test_it_is_a_read_only_mapping(path):
    model = qref.load(str(path))
    assert (len(model), model.files) == (1, (path,))
    assert "output.weight" in model and "other" not in model
    assert model.get("other") is None and model.get("output.weight").shape == (3, 512)
    assert model == model
    with pytest.raises(TypeError):
        model["other"] = None
    with pytest.raises(TypeError):
        model.metadata["other"] = None
    with pytest.raises(ValueError, match="read-only"):
        model["output.weight"].parts["data"][0] = 0


@pytest.mark.parametrize("error", [KeyError, qref.QrefError])
def test_a_mistyped_name(path, error):
    with pytest.raises(error, match=r"^there is no tensor 'output': did you mean 'output.weight'"):
        qref.load(path)["output"]


def test_a_tensor_outlives_its_checkpoint_and_file(path):
    w = qref.load(path)["output.weight"]
    path.unlink()
    assert_same_bytes(w.parts["data"], random_tensor("q4_k", (3, 512)).parts["data"])


def test_a_relative_path_survives_a_change_of_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model = qref.load(path.name)
    monkeypatch.chdir(path.parent.parent)
    assert model["output.weight"].shape == (3, 512)


def test_a_file_that_changes_after_loading(path):
    model = qref.load(path)
    os.truncate(path, 200)
    with pytest.raises(qref.QrefError, match="has changed since it was loaded"):
        model["output.weight"]
