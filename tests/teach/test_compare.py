"""`qref compare`, against errors that the gguf package's encoders give, and as a user runs it."""

import json
import tracemalloc
from functools import partial
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import gguf_files
from support.manual import commands

import qref
from qref.formats import all_formats
from qref.teach.compare.comparison import compare

DOWN, UP = "blk.0.ffn_down.weight", "blk.0.ffn_up.weight"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / 50


def saved(path, format="f32", **arrays):
    return gguf_files.write(path, {name: qref.quantize(x, format) for name, x in arrays.items()})


def imatrix(path, name, sums, counts):
    parts = {f"{name}.in_sum2": sums, f"{name}.counts": counts}
    return saved(path, **{key: np.float32(x) for key, x in parts.items()})


def errors(*arguments, **options):
    return {point.format: point.error for point in compare(*arguments, **options).points}


def relative(decoded, x):
    return np.linalg.norm(decoded - x) / np.linalg.norm(x)


@pytest.fixture
def model(tmp_path):
    arrays = {DOWN: normal(32, 256), UP: normal(256, 96, seed=1), "norm": normal(256)}
    return saved(tmp_path / "model.gguf", **arrays)


@pytest.fixture
def run(run):
    return partial(run, "compare")


def test_errors_and_sizes_are_those_of_the_gguf_package(model):
    result, x = compare(model, DOWN, formats=["q4_0", "q5_1", "q8_0", "tq2_0"]), normal(32, 256)
    assert result.scope == f"All 32 rows of {DOWN}." and len(result.points) == 4
    for point in result.points:
        type = gguf.GGMLQuantizationType[point.format.upper()]
        packed = gguf.quantize(x, type)
        assert point.bits_per_weight == 8 * packed.nbytes / x.size
        assert point.error == pytest.approx(relative(gguf.dequantize(packed, type), x), 1e-5)


def test_a_sample_knows_of_a_peak_in_a_row_that_it_left_out(tmp_path):
    x, names = normal(512, 256), ["ct.int8-tensor", "ct.int8-channel", "bitnet-div", "awq-g128"]
    x[3, 5] = 1
    save_file({"w": x}, tmp_path / "model.safetensors")
    result = compare(tmp_path, formats=names, values=4096)
    assert result.scope.startswith("A sample: 16 rows of w, or 4,096 of 131,072")
    assert len(result.points) == 4
    for point in result.points:
        w = qref.quantize(x, point.format)
        assert point.bits_per_weight == 8 * w.nbytes / x.size
        assert point.error == pytest.approx(relative(qref.dequantize(w)[16::32], x[16::32]), 0.02)


def test_each_matrix_counts_as_much_as_it_is_large(tmp_path):
    experts = np.ones((4, 32, 32), np.float32)  # which q8_0 holds almost exactly
    experts[2] = normal(32, 32)
    path = saved(tmp_path / "model.gguf", experts=experts)
    alone = relative(qref.dequantize(qref.quantize(experts[2], "q8_0")), experts[2])
    assert errors(path, formats=["q8_0"])["q8_0"] == pytest.approx(alone / 2, 0.01)


def test_importance_guides_the_encoder_and_weighs_the_error(model, tmp_path):
    x, importance = normal(32, 256), np.square(normal(256, seed=2))
    path = imatrix(tmp_path / "imatrix.gguf", DOWN, 4 * importance, [4])
    decoded, roots = qref.dequantize(qref.quantize(x, "q4_k", importance)), np.sqrt(importance)
    found = errors(model, formats=["q4_k"], imatrix=path)  # UP, which it lacks, would not fit
    assert found["q4_k"] == pytest.approx(relative(decoded * roots, x * roots), 1e-5)


def test_every_format_is_measured_or_has_a_reason(model, run):
    document = json.loads(run(model, "--sample", 256, "--json").out)
    points, left_out = document["points"], document["left_out"]
    assert (document["format_version"], document["tensors"], document["warnings"]) == (1, 2, [])
    named = [point["format"] for point in points] + [n for each in left_out.values() for n in each]
    assert sorted(named) == sorted(map(str, all_formats()))
    assert "q4_k" in left_out[f"{UP} has rows of 96, which is no multiple of 256"]
    assert "exl3-3bit-mcg" in left_out["written from activations"]
    assert "ik.iq4_k" in left_out["qref has no encoder"]
    assert not any("too large" in reason for reason in left_out)
    sizes = [round(point["bits_per_weight"], 3) for point in points]
    assert sizes == sorted(sizes)


def test_the_table_marks_the_frontier_and_says_what_it_left_out(model, run):
    names = ("q8_1", "q8_0", "q4_0", "q4_k", "f32", "iq2_xxs")
    done = run(model, DOWN, *(f"--format={name}" for name in names))
    rows = [line.split() for line in done.out.splitlines()[3:8]]
    assert [(row[0], row[-1] == "*") for row in rows] == [
        ("q4_k", True), ("q4_0", False), ("q8_0", True), ("q8_1", False), ("f32", True),
    ]  # fmt: skip
    assert "which --imatrix gives:\n    iq2_xxs" in done.out and (done.status, done.err) == (0, "")


def test_a_quantized_source_gets_a_warning(tmp_path, run):
    done = run(saved(tmp_path / "model.gguf", "q4_0", w=normal(32, 32)), "--format", "q4_0")
    assert "already quantized (q4_0)" in done.err and "exact" in done.out


def test_memory_does_not_grow_with_the_matrix(tmp_path):
    start = gguf_files.header([gguf_files.entry("w", (2**17, 2**12), 1)])
    path = gguf_files.sparse(tmp_path / "model.gguf", start, 2**30)
    tracemalloc.start()
    with pytest.raises(qref.QrefError, match="nothing but zeros"):
        compare(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["blk.0.ffn_dawn.weight"], f"did you mean '{DOWN}'"),
        (["norm"], "its shape of [256] holds no matrix"),
        (["n*"], "no matrix of weights among those called 'n*'"),
        (["--format", "q4_k"], f"For q4_k: {UP} has rows of 96"),
        (["--format", "q4_z"], "unknown format"),
        (["--imatrix", "model.gguf"], "has no entry for"),
        (["--imatrix", "other.gguf"], "as for another model"),
        (["--plot", "plot.txt"], "ends in .svg, .png or .pdf"),
    ],
)
def test_bad_input_gets_one_line(model, run, monkeypatch, arguments, message):
    monkeypatch.chdir(model.parent)
    imatrix(model.with_name("other.gguf"), DOWN, np.ones(128), [1])
    done = run(model, *arguments)
    assert done.status == 2 and message in done.err and done.err.count("\n") == 1


def test_values_that_cannot_be_encoded(tmp_path):
    x = normal(32, 32)
    save_file(
        {"huge": x * 1e9, "nan": np.where(x == x[7, 7], np.nan, x)}, tmp_path / "m.safetensors"
    )
    left_out = compare(tmp_path, "huge", formats=["q4_0", "bf16"]).left_out
    assert left_out == {"the values of huge are too large for the format": ["q4_0"]}
    with pytest.raises(qref.QrefError, match=r"'nan'.*row 7 is not finite"):
        compare(tmp_path)


def test_a_plot_without_matplotlib_names_the_extra(model, run, monkeypatch):
    monkeypatch.setattr("qref.teach.compare.plots.find_spec", lambda name: None)
    done = run(model, "--plot", "plot.svg")
    assert (done.status, done.out) == (2, "") and "qref-llm[plots]" in done.err


@pytest.mark.slow
def test_the_plot_names_its_points_and_a_name_stays_text(tmp_path, run):
    path, plot = saved(tmp_path / "m.gguf", **{"$<b>$": normal(32, 32)}), tmp_path / "plot.svg"
    arguments = (path, "--format=q4_0", "--format=mlx-3bit-g32", "--format=f32", "--plot")
    assert run(*arguments, plot).status == 0
    texts = set(ElementTree.parse(plot).getroot().itertext())
    assert {"q4_0", "mlx-3bit-g32", "All 32 rows of $<b>$."} <= texts and "f32" not in texts
    assert "cannot write" in run(*arguments, "/dev/null/plot.svg").err


@pytest.mark.slow
def test_workers_give_the_same_result(model):
    options = {"formats": ["q4_0", "q4_k", "awq-g32"]}
    assert compare(model, jobs=2, **options) == compare(model, **options)


@pytest.mark.slow
def test_the_manual(model, run, monkeypatch):
    monkeypatch.chdir(model.parent)
    imatrix(model.with_name("imatrix.gguf"), DOWN, np.ones(256), [1])
    assert [run(*words[2:]).status for words in commands("comparing.md")] == [0] * 3
    assert model.with_name("formats.svg").exists()
