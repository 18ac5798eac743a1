"""`qref verify`, against stand-in backends with planted bugs."""

import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from support import gguf_files as files
from support.helpers import FORMATS, random_tensor

import qref
from qref.conformance.catalogue import all_mistakes
from qref.conformance.running import verify as verification
from qref.conformance.running.verify import verify
from qref.numerics import BFLOAT16, bits_of

TENSORS = {
    "embedding": random_tensor("q4_0", (5, 64)),
    "experts": random_tensor("q4_k", (2, 3, 1024)),
    "ids": random_tensor("i64", (7,)),
}


def stand_in(dequantize=qref.dequantize):
    return SimpleNamespace(
        device=lambda: qref.launch.Device.of_arch("sm_75"), dequantize=dequantize
    )


def wrong_in_one_element(name, index, dtype):
    """It knows the element's block by its bytes, so it cannot tell how the tensor was sliced."""
    whole = TENSORS[name]
    block, position = divmod(np.ravel_multi_index(index, whole.shape), whole.format.block_size)
    target = whole.format.parse(whole.parts["data"])[block].tobytes()

    def dequantize(w, wanted):
        out = qref.dequantize(w, wanted)
        for number, candidate in enumerate(w.format.parse(w.parts["data"])):
            if candidate.tobytes() == target and out.dtype == dtype:
                bits_of(out).flat[number * w.format.block_size + position] ^= 1
        return out

    return stand_in(dequantize)


def raising(error):
    def dequantize(w, dtype):
        if w.name == "experts":
            raise error
        return qref.dequantize(w, dtype)

    return stand_in(dequantize)


@pytest.fixture
def path(tmp_path):
    return files.write(tmp_path / "m.gguf", TENSORS)


@pytest.fixture
def command(run, monkeypatch):
    """Run the command as if only `installed` were there. A string is why a backend cannot run."""

    def command(*arguments, **installed):
        def load_backend(name):
            if isinstance(installed[name], str):
                raise qref.UnsupportedError(installed[name])
            return installed[name]

        monkeypatch.setattr("qref.backend.backend_names", lambda: list(installed))
        monkeypatch.setattr("qref.backend.load_backend", load_backend)
        monkeypatch.setattr("qref.cli.verify.load_backend", load_backend)
        done = run("verify", *arguments)
        return done.status, done.out, done.err

    return command


def every_format(folder):
    tensors = {f.name: random_tensor(f, (3, 2 * f.block_size)) for f in FORMATS}
    return qref.load(files.write(folder / "all.gguf", tensors))


def test_every_value_reaches_the_backend_in_every_dtype(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "SLICE", 100)
    model, seen, advanced = every_format(tmp_path), {}, []

    def recording(w, dtype):
        seen.setdefault((w.name, dtype), bytearray()).extend(w.parts["data"].tobytes())
        return qref.dequantize(w, dtype)

    report = verify(model, {"a": stand_in(recording)}, advance=lambda _, n: advanced.append(n))
    assert report.ok and report.backends["a"].exact_tensors == len(FORMATS)
    assert seen == {
        (name, dtype): w.parts["data"].tobytes()
        for name, w in model.items()
        for dtype in w.format.output_dtypes
    }
    assert sum(advanced) == report.values == verification.total_values(model)


def test_a_real_backend(tmp_path, backend):
    assert verify(every_format(tmp_path), {"real": backend}, "float16").ok


@pytest.mark.parametrize("limit", [256, 768, 2048, 2**22])
@pytest.mark.parametrize(
    ("name", "index", "dtype"),
    [("experts", (1, 2, 1023), BFLOAT16), ("experts", (1, 0, 300), "f2"), ("ids", (6,), "i8")],
)
def test_one_wrong_bit_is_located(path, monkeypatch, limit, name, index, dtype):
    monkeypatch.setattr(verification, "SLICE", limit)
    backends = {"bad": wrong_in_one_element(name, index, dtype), "good": stand_in()}
    report = verify(qref.load(path), backends)
    (finding,) = report.backends["bad"].findings
    assert (finding.tensor, finding.index, finding.dtype) == (name, index, str(np.dtype(dtype)))
    expected = bits_of(qref.dequantize(TENSORS[name], dtype))[index]
    assert finding.remarks["Expected"].endswith(f"{expected:x}")
    assert finding.remarks["Got"].endswith(f"{expected ^ 1:x}")
    assert not report.ok
    assert [result.exact_tensors for result in report.backends.values()] == [2, 3]


def test_even_the_sign_of_a_zero_counts(tmp_path):
    zeros = qref.QTensor("q4_0", (32,), {"data": bytes(18)})  # 0 * (0 - 8) is -0
    model = qref.load(files.write(tmp_path / "m.gguf", {"w": zeros}))
    assert not verify(model, {"a": stand_in(lambda w, dtype: np.zeros(w.shape, dtype))}).ok


def test_a_known_mistake_is_named(path):
    mistake = next(m for m in all_mistakes() if m.subjects[0] == "q4_k")
    right = qref.dequantize
    wrong = mistake.kernels["dequantize"]
    backend = stand_in(lambda w, dtype: (wrong if w.name == "experts" else right)(w, dtype))
    (finding,) = verify(qref.load(path), {"a": backend}).backends["a"].findings
    assert finding.remarks["Mistake"].startswith(mistake.name)


@pytest.mark.parametrize(
    ("backend", "verdict", "problem"),
    [
        (raising(qref.UnsupportedError("no q4_k")), "unsupported", "no q4_k"),
        (raising(IndexError("oops")), "fail", "IndexError('oops')"),
        (stand_in(lambda w, dtype: qref.dequantize(w, dtype).ravel()), "fail", "has shape"),
        (stand_in(lambda w, dtype: qref.dequantize(w)), "fail", "has dtype float32"),
    ],
)
def test_a_backend_that_gives_no_answer_does_not_pass(path, backend, verdict, problem):
    report = verify(qref.load(path), {"a": backend})
    first = report.backends["a"].findings[0]
    assert (report.ok, first.verdict) == (False, verdict)
    assert problem in first.remarks["Problem"]


def test_memory_follows_the_slice_and_not_the_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "SLICE", 2**16)
    start = files.header([files.entry("one row", (2**23,), 8)])
    model = qref.load(files.sparse(tmp_path / "m.gguf", start, 2**23 // 32 * 34))
    all_mistakes()
    tracemalloc.start()
    report = verify(model, {"a": stand_in()}, "float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.values == 2**23 and peak < 2**22


def test_the_command_passes_and_says_what_did_not_run(command, path):
    status, out, err = command(path, good=stand_in(), absent="no driver")
    assert (status, err) == (0, "absent cannot run: no driver\n")
    assert "good on sm_75: 3 of 3 exact\nVerified." in out


def test_the_command_shows_the_first_difference(command, path):
    bad = wrong_in_one_element("experts", (1, 2, 300), BFLOAT16)
    status, out, _ = command(path, bad=bad)
    assert status == 1
    for text in ("'experts', q4_k to bfloat16", "[1, 2, 300]", "position 44 of block 1", "qs["):
        assert text in out
    assert command(path, "--dtype", "float16", bad=bad)[0] == 0
    assert command(path, "--backend", "good", bad=bad, good=stand_in())[0] == 0


def test_json(command, path):
    bad = wrong_in_one_element("ids", (6,), "i8")
    status, out, _ = command(path, "--json", bad=bad, absent="no driver")
    document = json.loads(out)
    assert (status, document["format_version"], document["ok"]) == (1, 1, False)
    assert document["not_run"] == {"absent": "no driver"}
    (finding,) = document["backends"]["bad"]["findings"]
    assert (finding["tensor"], finding["index"], finding["verdict"]) == ("ids", [6], "fail")


def test_a_refused_tensor_is_a_finding(command, tmp_path):
    entries = [files.entry("new\x1b[2J", (32,), 99), files.entry("old", (8,), 0, 32)]
    path = files.sparse(tmp_path / "m.gguf", files.header(entries), 64)
    status, out, _ = command(path, good=stand_in())
    assert status == 1 and "1 of 1 exact" in out
    assert r"Refused tensor 'new\x1b[2J': unknown ggml type 99" in out


def test_nothing_to_compare_is_no_pass(command, path, tmp_path):
    empty = files.write(tmp_path / "vocabulary.gguf", {})
    for cause, (status, out, err) in {
        "no backend can run": command(path, absent="no driver"),
        "no driver": command(path, "--backend", "absent", absent="no driver", good=stand_in()),
        "holds no tensors": command(empty, good=stand_in()),
        "cannot verify in int8": command(path, "--dtype", "int8", good=stand_in()),
        "No such file": command(tmp_path / "other.gguf", good=stand_in()),
    }.items():
        assert (status, out) == (2, "") and cause in err


@pytest.mark.slow
def test_several_jobs_give_the_same_report(tmp_path):
    model = qref.load(files.write(tmp_path / "m.gguf", TENSORS))
    backends = {"sound": stand_in(), "broken": stand_in(np.zeros)}  # workers find these by name
    report = verify(model, backends, jobs=2)
    assert report == verify(model, backends)
    assert [result.exact_tensors for result in report.backends.values()] == [3, 0]
