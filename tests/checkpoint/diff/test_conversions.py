"""What llama.cpp's converter and ggml's encoders write, sound and with bugs."""

import json
import subprocess
import sys

import numpy as np
import pytest
from oracles import ggml, small_models, whole_converter
from support import conversion_bugs as bugs
from support.model_copies import arrays_of, finding_names, saved, statuses

import qref
from qref.checkpoint.difference import diff


@pytest.fixture(scope="module")
def conversion(tmp_path_factory):
    """`conversion(family, format)` is a sound GGUF file with its matrices in that format."""
    folder = tmp_path_factory.mktemp("conversions")

    def build(family, format):
        path = folder / f"{family}-{format}.gguf"
        if not path.exists():
            bugs.rewritten(small_models.converted(family), path, format)
        return path

    return build


@pytest.mark.parametrize("family", small_models.FAMILIES)
def test_the_converters_output_is_the_same_model(family):
    folder, file = small_models.folder(family), small_models.converted(family)
    report = diff(folder, file)
    assert report.findings == []
    inexact = {t.target for t in report.tensors if t.status != "exact"}
    assert inexact <= {"rope_freqs.weight", bugs.DECAY}
    assert {t.target.split()[0] for t in report.tensors} == set(qref.load(file))


@pytest.mark.slow
@pytest.mark.parametrize("type_name", ["f16", "q8_0"])
def test_the_converters_output_in_other_types_and_in_either_order(type_name, tmp_path):
    folders = list(map(small_models.folder, small_models.FAMILIES))
    script = [sys.executable, whole_converter.__file__, ggml.source(), type_name, tmp_path]
    subprocess.run([*script, *folders], check=True, capture_output=True)
    for folder in folders:
        file = tmp_path / f"{folder.name}.gguf"
        report = diff(file, folder)
        assert (report.source, report.findings) == ("B", [])
        assert diff(file, small_models.converted(folder.name)).findings == []


def test_two_quantized_copies_agree(conversion):
    report = diff(conversion("mixtral", "q4_0"), conversion("mixtral", "q8_0"))
    assert (report.source, report.findings, statuses(report)) == ("B", [], {"exact", "quantized"})


@pytest.mark.parametrize("format", ["f32", pytest.param("q4_0", marks=pytest.mark.slow)])
@pytest.mark.parametrize("bug", bugs.BUGS, ids=lambda bug: f"{bug.family}-{bug.mistake}")
def test_a_planted_bug_is_located_and_named(bug, format, conversion, tmp_path):
    bug.plant(copy := bugs.Copy(conversion(bug.family, format), tmp_path / "bad.gguf"))
    report = diff(small_models.folder(bug.family), copy.path)
    assert bugs.is_caught(bug, report), report.findings
    assert not report.ok


@pytest.mark.slow
@pytest.mark.parametrize("bug", bugs.BUGS, ids=lambda bug: f"{bug.family}-{bug.mistake}")
def test_a_planted_bug_is_found_against_a_sound_gguf_file_too(bug, conversion, tmp_path):
    bug.plant(copy := bugs.Copy(conversion(bug.family, "f32"), tmp_path / "bad.gguf"))
    report = diff(conversion(bug.family, "f32"), copy.path)
    assert bugs.is_caught(bug, report), report.findings


def test_columns_that_were_moved_as_bytes(conversion, tmp_path):
    copy = bugs.Copy(conversion("qwen3_5", "q4_0"), tmp_path / "bad.gguf")
    bugs.PACKED_COLUMNS.plant(copy)
    assert bugs.is_caught(bugs.PACKED_COLUMNS, diff(small_models.folder("qwen3_5"), copy.path))


@pytest.mark.parametrize(
    ("family", "ending", "change", "mistake"),
    [
        ("llama", "q_proj.weight", lambda w: bugs.permuted(w, 4), "qk-permute-unwanted"),
        ("gemma2", "input_layernorm.weight", lambda w: w + 1, "norm-offset-twice"),
        ("qwen3_5", "A_log", lambda w: -np.exp(w[[0, 3, 1, 4, 2, 5]]), "decay-stored-transformed"),
        ("qwen3_5", "dt_bias", lambda w: w[[0, 3, 1, 4, 2, 5]], "value-heads-left-tiled"),
    ],
)
def test_a_folder_that_was_left_as_gguf_has_it(family, ending, change, mistake, tmp_path):
    arrays = {n: change(w) if n.endswith(ending) else w for n, w in arrays_of(family).items()}
    bad = saved(tmp_path / "bad", family, arrays)
    assert finding_names(diff(saved(tmp_path / "sound", family, arrays_of(family)), bad)) == {
        mistake
    }


def test_the_command_reports_in_text_and_in_json(tmp_path, run):
    folder = small_models.folder("llama")
    copy = bugs.Copy(small_models.converted("llama"), tmp_path / "m.gguf")
    assert run("diff", folder, copy.path).status == 0
    copy.swap(bugs.GATE, bugs.UP)
    copy.rename("blk.0.ffn_norm.weight", "blk.0.\x1b[2Jnorm.weight")
    text = run("diff", folder, copy.path)
    assert text.status == 1 and "ERROR gate-up-swapped" in text.out and "\x1b" not in text.out
    document = json.loads(run("diff", folder, copy.path, "--json").out)
    assert (document["format_version"], document["ok"]) == (1, False)
    found = {each["name"] for each in document["findings"]}
    assert found == {"gate-up-swapped", "missing", "extra"}


@pytest.mark.slow
def test_several_jobs_give_the_same_report(conversion, tmp_path):
    copy = bugs.Copy(conversion("mixtral", "q4_0"), tmp_path / "bad.gguf")
    copy.swap(bugs.GATES, bugs.UPS)
    folder = small_models.folder("mixtral")
    assert diff(folder, copy.path, jobs=2) == diff(folder, copy.path)
