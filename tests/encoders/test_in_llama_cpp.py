"""llama.cpp reads a GGUF file of our bytes."""

import ctypes
import hashlib
import shutil
import subprocess

import numpy as np
import pytest
from oracles import ggml, smollm2
from support import gguf_files
from support.helpers import assert_same_bytes

import qref
from qref.encoders.ggml import ENCODERS


class GgufOptions(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("context", ctypes.POINTER(ctypes.c_void_p)))


@pytest.fixture(scope="module")
def tensors():
    weight, importance = smollm2.down_projection()
    names = [*sorted(set(ENCODERS) - {"q8_1", "q8_k"}), "f32", "f16", "bf16", "f8_e4m3"]
    return {name: qref.quantize(weight[:3], name, importance) for name in names}


def test_ggml_loads_validates_and_decodes_each_tensor(tensors, tmp_path):
    path, library = gguf_files.write(tmp_path / "ours.gguf", tensors), ggml.library()
    for function in (library.gguf_init_from_file, library.ggml_get_tensor, library.ggml_get_data):
        function.restype = ctypes.c_void_p
    library.ggml_validate_row_data.restype = ctypes.c_bool
    context = ctypes.c_void_p()
    file = library.gguf_init_from_file(bytes(path), GgufOptions(False, ctypes.pointer(context)))
    assert file
    for name, w in tensors.items():
        tensor = ctypes.c_void_p(library.ggml_get_tensor(context, name.encode()))
        size, data = library.ggml_nbytes(tensor), ctypes.c_void_p(library.ggml_get_data(tensor))
        assert library.ggml_validate_row_data(w.format.ggml_type, data, ctypes.c_size_t(size))
        loaded = qref.QTensor(w.format, w.shape, {"data": ctypes.string_at(data, size)})
        assert_same_bytes(loaded.parts["data"], w.parts["data"])
        if ggml.decoder_name(w.format.ggml_type):
            assert_same_bytes(ggml.dequantize(loaded), qref.dequantize(w, np.float32))
    library.ggml_free(context)
    library.gguf_free(ctypes.c_void_p(file))


@pytest.mark.skipif(not shutil.which("llama-gguf-hash"), reason="llama.cpp is not on the PATH")
def test_llama_gguf_hash_finds_our_bytes(tensors, tmp_path):
    # Released builds may not know the newest types.
    settled = {name: w for name, w in tensors.items() if w.format.ggml_type <= 39}
    path = gguf_files.write(tmp_path / "ours.gguf", settled)
    lines = subprocess.check_output(["llama-gguf-hash", "--sha256", path], text=True).splitlines()
    for name, w in settled.items():
        digest = hashlib.sha256(w.parts["data"].tobytes()).hexdigest()
        assert ["sha256", digest, f"{path}:{name}"] in [line.split() for line in lines]
