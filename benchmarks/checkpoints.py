"""What `qref inspect` and `qref diff` cost, and whether `diff` names bugs in a real model.

    python benchmarks/checkpoints.py [FOLDER FILE.gguf...]

`inspect` is timed as a whole process on sparse split files. `diff`'s heap is measured on growing
files. Given a Llama model of 28 layers or more and its conversions, each is compared as it is, and
then with every bug of tests/support/conversion_bugs.py planted, each in layers of its own.
Exits with 1 if a conversion is not clean, a bug is missed or the heap grows.
"""

import re
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from cpu_timing import FLAT, peak_heap, timed, write_headers_alone

import qref
from qref.checkpoint.difference import diff

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import conversion_bugs as bugs
from support import gguf_files

LAYERS, EXPERTS, HIDDEN, VOCABULARY = 94, 128, 4096, 150_000


def write_sparse_model(path, layers, vocabulary):
    """In the shape of a large Qwen3, whose 94 layers are 174 GB. Each token has a merge."""
    writer = gguf.GGUFWriter(path, "qwen3moe", split_max_tensors=300)
    sizes = {"block_count": layers, "embedding_length": HIDDEN, "attention.head_count": 32}
    for key, size in (sizes | {"expert_count": EXPERTS, "expert_used_count": 8}).items():
        writer.add_uint32(f"qwen3moe.{key}", size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([f"token{number}" for number in range(vocabulary)])
    writer.add_token_merges([f"token {number}" for number in range(vocabulary)])
    shapes = {f"ffn_{name}_exps": (EXPERTS, 2048, HIDDEN) for name in ("gate", "up")}
    shapes |= {"ffn_down_exps": (EXPERTS, HIDDEN, 2048), "ffn_gate_inp": (EXPERTS, HIDDEN)}
    shapes |= {f"attn_{name}": (HIDDEN, HIDDEN) for name in ("q", "k", "v", "output")}
    shapes |= {f"{name}_norm": (HIDDEN,) for name in ("attn", "ffn")}
    shapes |= {f"attn_{name}_norm": (HIDDEN // 32,) for name in ("q", "k")}
    tensors = {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in shapes.items()}
    tensors |= {"token_embd": (vocabulary, HIDDEN), "output_norm": (HIDDEN,)}
    for name, shape in tensors.items():
        format = qref.formats.find_format("q4_k" if len(shape) > 1 else "f32")
        size = int(np.prod(shape[:-1])) * format.row_bytes(shape[-1])
        writer.add_tensor_info(f"{name}.weight", shape, np.int8, size, format.ggml_type)
    write_headers_alone(writer)


def time_inspect(folder):
    for layers, vocabulary in ((1, VOCABULARY), (LAYERS, 100), (LAYERS, VOCABULARY)):
        (model := folder / f"{layers}-{vocabulary}").mkdir()
        write_sparse_model(model / "big.gguf", layers, vocabulary)
        command = [sys.executable, "-m", "qref", "inspect", model]
        run = partial(subprocess.run, command, check=True, capture_output=True)
        seconds = timeit.repeat(run, number=1, repeat=11)
        gigabytes = sum(file.stat().st_size for file in model.iterdir()) / 1e9
        print(
            f"inspect, {gigabytes:.0f} GB and {vocabulary} tokens: "
            f"median {np.median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}"
        )


def heap_is_flat(folder):
    """One tensor in float32 against Q8_0, with a fault that takes every search to rule out."""
    values, peaks = np.random.default_rng(0).standard_normal((256, 4096), np.float32), []
    for repeats in (4, 64):
        paths = []
        for format, own in (("f32", values), ("q8_0", values[:, ::-1])):
            data = np.tile(qref.quantize(own, format).parts["data"], (repeats, 1))
            w = qref.QTensor(format, (len(data), 4096), {"data": data})
            paths.append(gguf_files.write(folder / f"{format}.gguf", {"w": w}))
        peaks.append(peak_heap(partial(diff, *paths))[1])
        print(f"diff, {repeats} Mi values: peak heap {peaks[-1] / 1e6:.1f} MB", flush=True)
    return peaks[1] < FLAT * peaks[0]


class Shifted(bugs.Copy):
    """Tensor names mean those `shift` layers further on."""

    shift = 0

    def moved(self, name):
        return re.sub(r"(?<=blk\.)\d+", lambda layer: str(int(layer[0]) + self.shift), name)

    def __getitem__(self, name):
        return super().__getitem__(self.moved(name))

    def __setitem__(self, name, values):
        super().__setitem__(self.moved(name), values)


def names_every_bug(original, file, scratch):
    report, seconds = timed(partial(diff, original, file))
    print(f"{file.name}: {len(report.findings)} findings, {seconds:.1f} CPU seconds", flush=True)
    copy, wanted = Shifted(file, scratch / "bad.gguf"), []
    for bug in (bug for bug in bugs.BUGS if bug.family == "llama"):
        bug.plant(copy)
        wanted.append((bug.mistake, [copy.moved(place) for place in bug.places] or [""]))
        copy.shift += 2 * bool(bug.places)
    planted, seconds = timed(partial(diff, original, copy.path))
    found = [(f.name, place) for f in planted.findings for place in f.tensors or [""]]
    missed = [
        mistake
        for mistake, places in wanted
        if not all(any(n == mistake and p.startswith(place) for n, p in found) for place in places)
    ]
    others = len(found) - sum(len(places) for _, places in wanted)
    print(f"  {len(wanted)} bugs: missed {missed}, {others} more blamed, {seconds:.1f} CPU seconds")
    return not (report.findings or missed or others)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_inspect(folder)
        passed = [heap_is_flat(folder)]
        passed += [names_every_bug(sys.argv[1], Path(file), folder) for file in sys.argv[2:]]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
