"""Bugs to plant in a sound GGUF file, written without qref's transforms."""

import shutil
import struct
from collections import namedtuple

import gguf
import numpy as np
from oracles import ggml

import qref
from qref.checkpoint.gguf.header import read_header
from qref.numerics import BFLOAT16
from support import gguf_files


class Copy:
    """A copy of a GGUF file, whose tensors and settings are overwritten in place."""

    def __init__(self, sound, path):
        self.sound, self.path = qref.load(sound), shutil.copyfile(sound, path)
        with path.open("rb") as file:
            self.start = file.read(2**23)
        self.header = read_header(self.start)

    def setting(self, key):
        return self.sound.metadata[f"{self.sound.metadata['general.architecture']}.{key}"]

    def __getitem__(self, name):
        return qref.dequantize(self.sound[name])

    def __setitem__(self, name, values):
        w = self.sound[name]
        self.put_bytes(name, encoded(values.reshape(w.shape), w.format))

    def put_bytes(self, name, data):
        offset = next(entry.offset for entry in self.header.tensors if entry.name == name)
        self._write(self.header.data_start + offset, data.tobytes())

    def change(self, name, function):
        self[name] = function(self[name])

    def swap(self, first, second):
        self[first], self[second] = self[second], self[first]

    def set(self, key_ending, layout, value):
        after_key = self.start.index(key_ending.encode()) + len(key_ending)
        self._write(after_key + 4, struct.pack(layout, value))  # past the value's type

    def rename(self, old, new):
        assert len(old) == len(new)
        self._write(self.start.index(struct.pack("<Q", len(old)) + old.encode()) + 8, new.encode())

    def _write(self, position, data):
        with self.path.open("r+b") as file:
            file.seek(position)
            file.write(data)


def encoded(values, format):
    """By ggml's own encoders."""
    if format.name in ("f32", "f16", "bf16"):
        return values.astype({"f32": np.float32, "f16": np.float16, "bf16": BFLOAT16}[format.name])
    return ggml.quantize(values, format)


def rewritten(source, path, format="f32", *, change=lambda tensors: tensors, **settings):
    """The file with its matrices in `format`, and with whatever `change` does to its tensors."""
    reader, format = gguf.GGUFReader(source), qref.formats.find_format(format)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            value = settings.get(key.rpartition(".")[2], field.contents())
            writer.add_key_value(key, value, field.types[0], sub_type=field.types[-1])
    tensors = {name: qref.dequantize(w) for name, w in qref.load(source).items()}
    for name, values in change(tensors).items():
        fits = values.ndim > 1 and values.shape[-1] % max(format.block_size, 32) == 0
        own = format if fits and "gate_inp" not in name else qref.formats.find_format("f32")
        data = np.ascontiguousarray(encoded(values, own)).view(np.int8)
        writer.add_tensor(name, data, raw_shape=values.shape, raw_dtype=own.ggml_type)
    gguf_files.finish(writer)
    return path


def permuted(w, heads):
    return w.reshape(heads, 2, -1, w.shape[-1]).swapaxes(1, 2).reshape(w.shape)


def unpermuted(w, heads):
    return w.reshape(heads, -1, 2, w.shape[-1]).swapaxes(1, 2).reshape(w.shape)


def _with(w, index, values):
    w[index] = values
    return w


def _on_query(function):
    def plant(m):
        heads = m.setting("attention.head_count"), m.setting("attention.head_count_kv")
        m.change(Q, lambda w: function(w, *heads))

    return plant


def _on(name, function):
    return lambda m: m.change(name, function)


def _rejoined(function):
    def plant(m):
        m[GATES], m[UPS] = function(m[GATES], m[UPS])

    return plant


def _joined_across_experts(gate, up):
    return np.concatenate([gate, up]).reshape(len(gate), 2, -1).swapaxes(0, 1)


def _split_as_alternating(gate, up):
    fused = np.concatenate([gate, up], axis=1)
    return fused[:, 0::2], fused[:, 1::2]


def _grouped(w, axis=0, skipped=0):
    """The small Qwen3.5 has 2 key heads and 6 value heads."""
    kept, heads = np.split(w.swapaxes(0, axis), [skipped])
    grouped = heads.reshape(3, 2, -1).swapaxes(0, 1).reshape(heads.shape)
    return np.concatenate([kept, grouped]).swapaxes(0, axis)


def _tile_packed_columns(m):
    data = encoded(_grouped(m[OUT], axis=1), m.sound[OUT].format).view(np.uint8)
    m.put_bytes(OUT, data.reshape(len(data), 2, 3, -1).swapaxes(1, 2))


Q, K, V, ATTENTION = (f"blk.1.attn_{name}.weight" for name in ("q", "k", "v", "output"))
GATE, UP, DOWN = (f"blk.1.ffn_{name}.weight" for name in ("gate", "up", "down"))
GATES, UPS, DOWNS = (f"blk.1.ffn_{name}_exps.weight" for name in ("gate", "up", "down"))
NORM, DECAY, OUT = "blk.1.attn_norm.weight", "blk.0.ssm_a", "blk.0.ssm_out.weight"
FIRST_UP, CONVOLUTION = "blk.0.ffn_up.weight", "blk.0.ssm_conv1d.weight"

# `places` is all that the report may blame.
Bug = namedtuple("Bug", "family mistake places plant")

# Those of "llama" fit any model of that architecture.
BUGS = [
    Bug("llama", "qk-permute-missing", [Q], _on_query(lambda w, h, _: unpermuted(w, h))),
    Bug("llama", "qk-permute-twice", [Q], _on_query(lambda w, h, _: permuted(w, h))),
    Bug(
        "llama",
        "qk-permute-backwards",
        [Q],
        _on_query(lambda w, h, _: unpermuted(unpermuted(w, h), h)),
    ),
    Bug(
        "llama",
        "gqa-permute-head-count",
        [Q],
        _on_query(lambda w, h, kv: permuted(unpermuted(w, h), kv)),
    ),
    Bug("llama", "norm-offset-twice", [NORM], _on(NORM, lambda w: w + 1)),
    Bug("llama", "gate-up-swapped", [GATE, UP], lambda m: m.swap(GATE, UP)),
    Bug("llama", "tensors-swapped", [K, V], lambda m: m.swap(K, V)),
    Bug("llama", "layers-swapped", [FIRST_UP, UP], lambda m: m.swap(FIRST_UP, UP)),
    Bug("llama", "transposed", [DOWN], _on(DOWN, np.transpose)),
    Bug("llama", "constant-factor", [DOWN], _on(DOWN, lambda w: w * 1.125)),
    Bug("llama", "constant-factor", [UP], _on(UP, lambda w: w * -8)),
    Bug("llama", "zeros", [f"{UP}: rows 40-47"], _on(UP, lambda w: _with(w, np.s_[40:48], 0))),
    Bug(
        "llama",
        "rows-reordered",
        [f"{UP}: rows 3 and 9"],
        _on(UP, lambda w: _with(w, [3, 9], w[[9, 3]])),
    ),
    Bug(
        "llama",
        "unexplained",
        [f"{DOWN}: columns 32-63"],
        _on(DOWN, lambda w: _with(w, np.s_[:, 32:64], w[:, :32])),
    ),
    Bug("llama", "rope", [], lambda m: m.set("rope.freq_base", "<f", 1e4)),
    Bug("llama", "norm", [], lambda m: m.set("rms_epsilon", "<f", 1e-6)),
    Bug(
        "llama",
        "bos-rule-ignored",
        [],
        lambda m: m.set("add_bos_token", "?", not m.sound.metadata["tokenizer.ggml.add_bos_token"]),
    ),
    Bug("llama", "structure", [], lambda m: m.set("head_count_kv", "<I", 1)),
    Bug("qwen3_moe", "structure", [], lambda m: m.set("expert_feed_forward_length", "<I", 96)),
    Bug("qwen3", "qk-permute-unwanted", [Q], _on_query(lambda w, h, _: permuted(w, h))),
    Bug("gemma2", "norm-offset-missing", [NORM], _on(NORM, lambda w: w - 1)),
    Bug("gemma3", "norm-offset-twice", [NORM], _on(NORM, lambda w: w + 1)),
    Bug("gemma3", "rounded-on-the-way", [NORM], _on(NORM, lambda w: w.astype(BFLOAT16))),
    Bug("gemma3", "attention", [], lambda m: m.set("attention.sliding_window", "<I", 8)),
    Bug("granite", "scalings", [], lambda m: m.set("logit_scale", "<f", 1)),
    Bug("mixtral", "router", [], lambda m: m.set("expert_used_count", "<I", 1)),
    Bug(
        "mixtral",
        "experts-swapped",
        [f"{DOWNS}: experts 1-2"],
        _on(DOWNS, lambda w: w[[0, 2, 1, 3]]),
    ),
    Bug(
        "qwen3_moe",
        "constant-factor",
        [f"{UPS}: expert 2"],
        _on(UPS, lambda w: _with(w, 2, w[2] * 1.2)),
    ),
    Bug("granitemoe", "gate-up-swapped", [GATES, UPS], lambda m: m.swap(GATES, UPS)),
    Bug(
        "granitemoe",
        "gate-up-joined-across-experts",
        [f"{GATES}: experts 1-3", f"{UPS}: experts 0-2"],
        _rejoined(_joined_across_experts),
    ),
    Bug(
        "qwen2_moe", "gate-up-interleave-as-halves", [GATES, UPS], _rejoined(_split_as_alternating)
    ),
    Bug("qwen3_5", "decay-stored-transformed", [DECAY], _on(DECAY, lambda a: np.log(-a))),
    Bug("qwen3_5", "decay-stored-transformed", [DECAY], _on(DECAY, lambda a: -np.exp(a))),
    Bug("qwen3_5", "decay-not-negative", [DECAY], _on(DECAY, np.negative)),
    Bug("qwen3_5", "value-heads-left-tiled", [f"{DECAY}: values 1-4"], _on(DECAY, _grouped)),
    Bug(
        "qwen3_5",
        "value-heads-left-tiled",
        [f"{CONVOLUTION}: rows 80-143"],
        _on(CONVOLUTION, lambda w: _grouped(w, skipped=64)),
    ),
    Bug("qwen3_5_moe", "value-heads-left-tiled", [OUT], _on(OUT, lambda w: _grouped(w, axis=1))),
    Bug(
        "qwen3_5",
        "norm-offset-twice",
        ["blk.0.ssm_norm.weight"],
        _on("blk.0.ssm_norm.weight", lambda w: w + 1),
    ),
    Bug(
        "qwen3_5",
        "prediction-block-miscounted",
        [],
        lambda m: m.set("nextn_predict_layers", "<I", 0),
    ),
]
PACKED_COLUMNS = Bug("qwen3_5", "packed-columns-permuted", [OUT], _tile_packed_columns)


def is_caught(bug, report):
    """Whether the report names this mistake and no other, in just these places."""
    blamed = sorted(place for finding in report.findings for place in finding.tensors)
    is_located = len(blamed) == len(bug.places) and all(
        map(str.startswith, blamed, sorted(bug.places))
    )
    return is_located and {finding.name for finding in report.findings} == {bug.mistake}
