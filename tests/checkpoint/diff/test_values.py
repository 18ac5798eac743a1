"""How much error passes in one tensor, and what a slip in its numbers is called."""

import tracemalloc

import numpy as np
import pytest
from oracles import ggml, small_models
from support import conversion_bugs as bugs
from support import gguf_files as files
from support.model_copies import finding_names

import qref
from qref.checkpoint.difference import diff, view
from qref.numerics import BFLOAT16, cast


def one_tensor(path, w):
    return files.write(path, {"w": w if isinstance(w, qref.QTensor) else qref.quantize(w, "f32")})


@pytest.mark.parametrize(
    ("change", "mistake", "place"),
    [
        (lambda w: np.nextafter(w, 9), "unexplained", "row 5, column 7"),
        (lambda w: np.nan, "not-finite", "row 5, column 7"),
    ],
)
def test_a_lossless_conversion_must_be_exact_in_every_value(change, mistake, place, tmp_path):
    copy = bugs.Copy(small_models.converted("llama"), tmp_path / "bad.gguf")
    values = copy[bugs.UP]
    values[5, 7] = change(values[5, 7])
    copy[bugs.UP] = values
    (finding,) = diff(small_models.folder("llama"), copy.path).findings
    assert (finding.name, finding.tensors) == (mistake, (f"{bugs.UP}: {place}",))


def test_a_factor_smaller_than_the_sources_precision_is_still_one(tmp_path):
    copy = bugs.Copy(small_models.converted("llama"), tmp_path / "bad.gguf")
    copy.change(bugs.UP, lambda w: w * np.float32(1.001))
    (finding,) = diff(small_models.folder("llama"), copy.path).findings
    assert finding.message == "the values are 1.001 times the source's"


def test_a_rounded_copy_of_a_gguf_file_is_only_noted(tmp_path):
    noise = np.random.default_rng(0).uniform(1 - 2**-10, 1 + 2**-10, 64).astype(np.float32)
    copy = bugs.Copy(small_models.converted("llama"), tmp_path / "finer.gguf")
    copy.change(bugs.UP, lambda w: w * noise)
    report = diff(copy.path, small_models.folder("llama"))
    assert report.ok and finding_names(report) == {"more-precise"}


@pytest.mark.parametrize(
    ("change", "mistake"),
    [
        (lambda w: w.view(np.uint16).byteswap().view(w.dtype), "bytes-swapped"),
        (lambda w: w.astype(np.float16).view(w.dtype), "type-mislabelled"),
        (lambda w: np.roll(w, 16), "shifted"),
        (lambda w: np.roll(w, 32, axis=1), "columns-reordered"),
        (np.ones_like, "constant"),
        (lambda w: w[::-1, ::-1] / 1024, "unexplained"),  # small, and yet no multiple
    ],
)
def test_a_writers_slip_is_named(change, mistake, tmp_path):
    values = cast(np.random.default_rng(6).standard_normal((32, 128), np.float32) / 8, BFLOAT16)
    original, bad = (
        one_tensor(tmp_path / name, qref.QTensor("bf16", (32, 128), {"data": data}))
        for name, data in (("a.gguf", values), ("b.gguf", change(values).astype(BFLOAT16)))
    )
    assert diff(original, bad).tensors[0].mistake == mistake


QUICK = ("q8_0", "q4_k")
SLOW = ("q4_1", "q5_0", "q2_k", "q3_k", "q6_k", "iq4_xs", "tq2_0", "q1_0", "ggml.mxfp4")


@pytest.mark.parametrize(
    "format", [*QUICK, *(pytest.param(f, marks=pytest.mark.slow) for f in SLOW)]
)
def test_a_format_may_cost_what_it_does_and_one_bad_row_still_shows(format, tmp_path):
    random, format = np.random.default_rng(1), qref.formats.find_format(format)
    values = (random.standard_t(4, (32, 512)) * random.lognormal(0, 1, (32, 1))).astype(np.float32)
    importance = random.lognormal(0, 2, 512).astype(np.float32)
    data = ggml.quantize(values, format, importance)
    original = one_tensor(tmp_path / "a.gguf", values)
    sound = one_tensor(tmp_path / "b.gguf", qref.QTensor(format, values.shape, {"data": data}))
    report = diff(sound, original)
    assert report.ok and report.source == "B"
    assert 0.7 < report.tensors[0].error / report.tensors[0].cost < 1.6

    data[20] = ggml.quantize(values[20:21, ::-1], format, importance)
    bad = one_tensor(tmp_path / "c.gguf", qref.QTensor(format, values.shape, {"data": data}))
    (finding,) = (each for each in diff(original, bad).findings if each.is_error)
    assert finding.tensors[0].startswith("w: row 20")


def test_one_bad_head_among_many_is_not_averaged_away(tmp_path):
    values = np.random.default_rng(2).standard_normal((32, 8192), np.float32)
    original = one_tensor(tmp_path / "a.gguf", values)
    values[:, 640:704] = values[:, :64]
    report = diff(original, one_tensor(tmp_path / "b.gguf", qref.quantize(values, "q4_0")))
    assert report.tensors[0].error < 2 * report.tensors[0].cost
    assert report.findings[0].tensors == ("w: columns 640-703",)


def test_an_infinity_in_the_source_buys_no_allowance(tmp_path):
    values = np.random.default_rng(5).standard_normal((8, 64), np.float32)
    copy = one_tensor(tmp_path / "b.gguf", qref.quantize(values, "q4_0"))
    values[3, 0] = np.inf
    original = one_tensor(tmp_path / "a.gguf", qref.QTensor("f32", (8, 64), {"data": values}))
    assert diff(original, copy).findings[0].tensors[0].startswith("w: row 3")


@pytest.mark.slow
def test_the_heap_does_not_grow_with_a_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr(view, "CHUNK", 2**14)
    values = np.random.default_rng(4).standard_normal((2048, 1024), np.float32)
    original = one_tensor(tmp_path / "a.gguf", values)
    bad = one_tensor(tmp_path / "b.gguf", qref.quantize(values[::-1], "q8_0"))
    tracemalloc.start()
    report = diff(original, bad)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "rows-reordered" in finding_names(report) and peak < values.nbytes / 4
