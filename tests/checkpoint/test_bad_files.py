"""Damaged and mistaken files get one line with the cause."""

import os
import pickle
import struct
import tracemalloc

import gguf
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support import gguf_files as files
from support.gguf_files import array, entry, header, key, refusal, string
from support.helpers import random_tensor

import qref

HUGE = 2**63


def alignment(value):
    return key("general.alignment", 4, struct.pack("<I", value))


BAD_FILES = {
    "the file is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "a web page": b"\n<!doctype html>\n<html>",
    "from before GGUF": b"tjgg\3\0\0\0",
    "a safetensors file": safetensors.numpy.save({"w": np.zeros(2)}),
    "a pickle": pickle.dumps({}),
    "blank at its start": bytes(100),
    "not a GGUF file: it starts with b'Entry no'": b"Entry not found",
    "GGUF version 1,": header(version=1),
    "GGUF version 4,": header(version=4),
    "the header is cut off at byte 10": header()[:10],
    f"claims {HUGE} tensors": b"GGUF" + struct.pack("<IQQ", 3, HUGE, 0),
    f"claims {HUGE} metadata keys": b"GGUF" + struct.pack("<IQQ", 3, 0, HUGE),
    "key 0 claims 1025 bytes of text": header(keys=[key("k" * 1025, 0, b"\0")]),
    f"'k' claims {HUGE} bytes of text": header(keys=[key("k", 8, struct.pack("<Q", HUGE))]),
    "'k' claims 4294967296 bytes, past the limit": header(keys=[key("k", 9, array(6, 2**30))]),
    f"'k' claims {HUGE} items": header(keys=[key("k", 9, array(8, HUGE))]),
    "'k' is cut off": header(keys=[key("k", 9, array(8, 1000))]),
    "'k' nests arrays": header(keys=[key("k", 9, array(9, 1) * 5000)]),
    "'k' has the unknown value type 13": header(keys=[key("k", 13, b"")]),
    "key 'k' appears twice": header(keys=[key("k", 0, b"\0")] * 2),
    "alignment is 0,": header(keys=[alignment(0)]),
    "alignment is 48,": header(keys=[alignment(48)]),
    "must be an integer, not str": header(keys=[key("general.alignment", 8, string("32"))]),
    "'w' claims 9 axes": header([entry("w", (1,) * 9)]),
    "past the limit of 2^60 elements": header([entry("w", (0, 2**40, 2**40))]),
    "tensor 'w' appears twice": header([entry("w", (8,)), entry("w", (8,), 0, 32)]) + bytes(64),
    "'w' is at offset 4,": header([entry("w", (8,), 0, 4)]) + bytes(64),
    "reach byte 96, but it is cut off at 95": header([entry("w", (8,))]) + bytes(31),
    "'far' needs the file to reach": header([entry("far", (8,), 999, HUGE)]) + bytes(32),
    "'a' overlaps tensor 'b'": header([entry("b", (8,), 0, 32), entry("a", (9,))]) + bytes(64),
    r"'\x1b[2J\n' needs": header([entry("\x1b[2J\n", (8,))]),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_the_cause_is_named_and_nothing_large_is_allocated(tmp_path, cause):
    path = tmp_path / "m.gguf"
    path.write_bytes(BAD_FILES[cause])
    tracemalloc.start()
    message = refusal(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert message.startswith(f"'{path}': ") and cause in message
    assert peak < 2**23


def test_the_limit_holds_where_the_file_is_large_enough_for_the_claim(tmp_path):
    start = header(keys=[key("k", 9, array(8, 2**30))])
    assert "past the limit" in refusal(files.sparse(tmp_path / "m.gguf", start, 2**34))


def test_big_endian(tmp_path):
    path = files.write(tmp_path / "m.gguf", {}, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in refusal(path)


def test_paths_that_are_no_model(tmp_path):
    assert "No such file" in refusal(tmp_path / "m-00001-of-00002.gguf")
    assert "holds no .gguf file" in refusal(tmp_path)
    assert "not NoneType" in refusal(None)
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("shape", "type_id", "room", "cause"),
    [
        ((2, 256), 999, 288, "unknown ggml type 999"),
        ((2, 32), 31, 64, "ggml type 31 (Q4_0_4_4) is retired"),
        ((1, 29568), 12, 16640, "a row of 29568 values is no multiple of q4_k's block of 256"),
        ((8, 32), 9, 320, "q8_1 of shape [8, 32] takes 288 bytes, but the file gives it 320"),
    ],
)
def test_one_bad_tensor_leaves_the_others_readable(tmp_path, shape, type_id, room, cause):
    path, good = tmp_path / "m.gguf", np.arange(8, dtype=np.float32)
    entries = [entry("bad", shape, type_id), entry("good", (8,), 0, room)]
    path.write_bytes(header(entries) + bytes(room) + good.tobytes())
    model = qref.load(path)
    assert (list(model), model.refused) == (["bad", "good"], {"bad": cause})
    assert qref.dequantize(model["good"]).tolist() == good.tolist()
    assert "bad" in model
    for read in (model.__getitem__, model.get):
        with pytest.raises(qref.QrefError) as caught:
            read("bad")
        assert str(caught.value) == f"tensor 'bad': {cause}"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    tensors = {"a": random_tensor("q4_0", (2, 32)), "b": random_tensor("f32", (2, 1, 4))}
    metadata = [
        ("tokens", ["x", "yz"], gguf.GGUFValueType.ARRAY),
        ("scores", [0.5, 1.0], gguf.GGUFValueType.ARRAY),
        ("split.count", 0, gguf.GGUFValueType.UINT16),
    ]
    path = tmp_path_factory.mktemp("sound") / "m.gguf"
    return files.write(path, tensors, metadata, alignment=32).read_bytes()


def test_a_file_cut_anywhere_is_refused(sound, tmp_path):
    for length in range(4, len(sound)):
        path = tmp_path / f"{length}.gguf"
        path.write_bytes(sound[:length])
        assert "is the download complete?" in refusal(path)


PATCHES = st.binary(min_size=1, max_size=8) | st.sampled_from(
    [bytes([value]) for value in range(45)] + [b"\xff" * 8, bytes(8)]
)


@settings(max_examples=1000)
@given(st.lists(st.tuples(st.integers(0, 320), PATCHES), min_size=1, max_size=3))
def test_a_damaged_file_decodes_or_raises_our_error(sound, tmp_path_factory, patches):
    damaged, path = bytearray(sound), tmp_path_factory.getbasetemp() / "damaged.gguf"
    for position, patch in patches:
        damaged[position : position + len(patch)] = patch
    path.unlink(missing_ok=True)
    path.write_bytes(damaged)
    try:
        model = qref.load(path)
    except qref.QrefError as error:
        assert str(error).isprintable()
        return
    readable = [model[name] for name in model if name not in model.refused]
    assert sum(w.nbytes for w in readable) < len(damaged)
    for w in readable:
        assert qref.dequantize(w).shape == w.shape


def test_a_path_with_a_nul():
    assert "NUL character" in refusal("model\0.gguf")


def test_a_folder_with_a_models_name_is_no_model(tmp_path):
    (tmp_path / "old.gguf").mkdir()
    (tmp_path / "model.gguf").write_bytes(header())
    assert qref.load(tmp_path).files == (tmp_path / "model.gguf",)


@pytest.mark.parametrize(("count", "hinted"), [(10, True), (5000, False)])
def test_a_mistyped_name_is_not_searched_for_among_very_many(tmp_path, count, hinted):
    path = tmp_path / "model.gguf"
    path.write_bytes(header([entry(f"blk.{n}.weight", (0,)) for n in range(count)]))
    with pytest.raises(qref.QrefError, match="there is no tensor") as error:
        qref.load(path)["blk.1.wieght"]
    assert ("did you mean" in str(error.value)) == hinted
