"""GGUF files for tests: sound ones from the gguf package's writer, and damaged ones by hand."""

import struct

import gguf
import numpy as np

import qref


def write(path, tensors, metadata=(), alignment=None, **options):
    """Save QTensors by name. `metadata` holds arguments for the writer's `add_key_value`."""
    path.unlink(missing_ok=True)  # overwriting makes some file systems wait for the disk
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment is not None:
        writer.add_custom_alignment(alignment)
    for item in metadata:
        writer.add_key_value(*item)
    for name, w in tensors.items():
        data = w.parts["data"].view(np.int8)  # as int8, the writer takes our word for the shape
        writer.add_tensor(name, data, raw_shape=w.shape, raw_dtype=w.format.ggml_type)
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def string(text):
    raw = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(raw)) + raw


def key(name, type_id, payload):
    return string(name) + struct.pack("<I", type_id) + payload


def array(type_id, count, payload=b""):
    return struct.pack("<IQ", type_id, count) + payload


def split_keys(number, count, tensors):
    return [
        key("split.no", 2, struct.pack("<H", number)),
        key("split.count", 2, struct.pack("<H", count)),
        key("split.tensors.count", 5, struct.pack("<i", tensors)),
    ]


def entry(name, shape, type_id=0, offset=0):
    axes = struct.pack(f"<I{len(shape)}Q", len(shape), *reversed(shape))
    return string(name) + axes + struct.pack("<IQ", type_id, offset)


def header(entries=(), keys=(), version=3):
    start = b"GGUF" + struct.pack("<IQQ", version, len(entries), len(keys))
    whole = start + b"".join(keys) + b"".join(entries)
    return whole + bytes(-len(whole) % 32)


def sparse(path, start, data_bytes):
    """A file of `start`, then zeros that take no room on the disk."""
    with path.open("wb") as file:
        file.write(start)
        file.truncate(len(start) + data_bytes)
    return path


def refusal(path):
    """The message with which `qref.load` refuses `path`, which has to be one plain line."""
    try:
        qref.load(path)
    except qref.QrefError as error:
        message = str(error)
    else:
        raise AssertionError(f"{path} was opened")
    assert message.isprintable()
    return message
