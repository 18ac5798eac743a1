"""`qref diff`, on what llama.cpp's converter and ggml's encoders write, sound and with bugs."""

import json
import shutil
import subprocess
import sys
import tracemalloc

import conversion_bugs as bugs
import gguf_files as files
import numpy as np
import pytest
from oracles import ggml, small_models, whole_converter
from safetensors.numpy import save_file

import qref
from qref import cli
from qref.checkpoint.difference import diff, view
from qref.numerics import BFLOAT16, cast


def names(report):
    return {finding.name for finding in report.findings}


def statuses(report):
    return {tensor.status for tensor in report.tensors}


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main(["diff", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


@pytest.fixture(scope="module")
def conversion(tmp_path_factory):
    """conversion(family, format)"""
    folder = tmp_path_factory.mktemp("conversions")

    def build(family, format):
        path = folder / f"{family}-{format}.gguf"
        return (
            path if path.exists() else bugs.rewritten(small_models.converted(family), path, format)
        )

    return build


def arrays_of(family):
    model = qref.load(small_models.folder(family))
    return {name: qref.dequantize(w) for name, w in model.items()}


def saved(folder, family, arrays, **settings):
    shutil.copytree(small_models.folder(family), folder)
    save_file({n: np.ascontiguousarray(a) for n, a in arrays.items()}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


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
def test_so_is_its_output_in_other_types_and_in_either_order(type_name, tmp_path):
    folders = list(map(small_models.folder, small_models.FAMILIES))
    script = [sys.executable, whole_converter.__file__, ggml.source(), type_name, tmp_path]
    subprocess.run([*script, *folders], check=True, capture_output=True)
    for folder in folders:
        file = tmp_path / f"{folder.name}.gguf"
        report = diff(file, folder)
        assert (report.source, report.findings) == ("B", [])
        assert diff(file, small_models.converted(folder.name)).findings == []


@pytest.mark.parametrize("format", ["f32", pytest.param("q4_0", marks=pytest.mark.slow)])
@pytest.mark.parametrize("bug", bugs.BUGS, ids=lambda bug: f"{bug.family}-{bug.mistake}")
def test_a_planted_bug_is_located_and_named(bug, format, conversion, tmp_path):
    bug.plant(copy := bugs.Copy(conversion(bug.family, format), tmp_path / "bad.gguf"))
    report = diff(small_models.folder(bug.family), copy.path)
    assert bugs.is_caught(bug, report), report.findings
    assert not report.ok


@pytest.mark.slow
@pytest.mark.parametrize("bug", bugs.BUGS, ids=lambda bug: f"{bug.family}-{bug.mistake}")
def test_and_so_it_is_against_a_sound_gguf_file(bug, conversion, tmp_path):
    bug.plant(copy := bugs.Copy(conversion(bug.family, "f32"), tmp_path / "bad.gguf"))
    report = diff(conversion(bug.family, "f32"), copy.path)
    assert bugs.is_caught(bug, report), report.findings


def test_columns_that_were_moved_as_bytes(conversion, tmp_path):
    bugs.PACKED_COLUMNS.plant(
        copy := bugs.Copy(conversion("qwen3_5", "q4_0"), tmp_path / "bad.gguf")
    )
    assert bugs.is_caught(bugs.PACKED_COLUMNS, diff(small_models.folder("qwen3_5"), copy.path))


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


@pytest.mark.parametrize(
    ("family", "settings", "found"),
    [
        ("mistral", {"sliding_window": 4}, {"attention"}),
        ("mistral", {"sliding_window": 2**20}, set()),  # longer than its context
        (
            "qwen2",
            {
                "use_sliding_window": True,
                "sliding_window": 4,
                "layer_types": None,
                "max_window_layers": 1,
            },
            {"attention"},
        ),
        ("gemma2", {"query_pre_attn_scalar": 12}, {"scalings"}),
    ],
)
def test_a_setting_that_the_converter_drops(family, settings, found, tmp_path):
    folder = saved(tmp_path / "model", family, arrays_of(family), **settings)
    assert names(diff(folder, small_models.converted(family))) == found


def test_a_config_that_is_damaged_on_one_side_is_no_match(tmp_path):
    folder = saved(tmp_path / "model", "llama", arrays_of("llama"), num_key_value_heads=0)
    report = diff(small_models.folder("llama"), folder)
    assert not report.ok and "num_key_value_heads" in report.findings[0].message


def test_a_start_token_on_which_the_source_contradicts_itself_is_a_note(tmp_path):
    folder = shutil.copytree(small_models.folder("llama"), tmp_path / "model")
    (folder / "tokenizer.json").write_text('{"post_processor": null}')
    assert not diff(folder, small_models.converted("llama")).ok
    (folder / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    report = diff(folder, small_models.converted("llama"))
    assert report.ok and names(report) == {"bos-rule-ignored"}


def test_a_rounded_copy_of_a_gguf_file_is_only_noted(tmp_path):
    noise = np.random.default_rng(0).uniform(1 - 2**-10, 1 + 2**-10, 64).astype(np.float32)
    copy = bugs.Copy(small_models.converted("llama"), tmp_path / "finer.gguf")
    copy.change(bugs.UP, lambda w: w * noise)
    report = diff(copy.path, small_models.folder("llama"))
    assert report.ok and names(report) == {"more-precise"}


def one_tensor(path, w):
    return files.write(path, {"w": w if isinstance(w, qref.QTensor) else qref.quantize(w, "f32")})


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
    assert names(diff(saved(tmp_path / "sound", family, arrays_of(family)), bad)) == {mistake}


def test_two_quantized_copies_agree(conversion):
    report = diff(conversion("mixtral", "q4_0"), conversion("mixtral", "q8_0"))
    assert (report.source, report.findings, statuses(report)) == ("B", [], {"exact", "quantized"})


GROUPED = {"bits": 4, "group_size": 32}
PRODUCERS = {
    "gptq-4bit-g32": {"quant_method": "gptq", **GROUPED},
    "awq-g32": {"quant_method": "awq", "version": "gemm", "zero_point": True, **GROUPED},
}


def quantized_folder(folder, family, arrays, format, encode=qref.quantize):
    stored = {}
    for name, values in arrays.items():
        if name.endswith(("_proj.weight", ".w1.weight", ".w2.weight", ".w3.weight")):
            parts = encode(values.astype(np.float16), format).parts
            stored |= {name.removesuffix("weight") + part: data for part, data in parts.items()}
        else:
            stored[name] = values.astype(np.float16)
    return saved(folder, family, stored, quantization_config=PRODUCERS[format])


@pytest.mark.slow
def test_a_gptq_folder_matches_its_original_and_the_gguf_file(tmp_path):
    def calibrated(values, format):
        width, random = values.shape[1], np.random.default_rng(3)
        inputs = random.standard_normal((512, width)) + 2 * random.standard_normal((512, 1))
        return qref.quantize_calibrated(values, format, (inputs.T @ inputs).astype(np.float32))

    arrays = arrays_of("llama") | {"model.layers.0.mlp.up_proj.bias": np.zeros(256)}
    folder = quantized_folder(tmp_path / "gptq", "llama", arrays, "gptq-4bit-g32", calibrated)
    report = diff(folder, small_models.folder("llama"))
    assert report.findings == [] and {"quantized", "dropped"} <= statuses(report)
    assert diff(folder, small_models.converted("llama")).ok


def scaled_as_awq_does(arrays, producer, *consumers, gain=0):
    scales = np.random.default_rng(len(producer)).lognormal(0, 0.7, len(arrays[producer]))
    arrays[producer] = ((arrays[producer].T + gain) / scales).T - gain
    arrays |= {name: arrays[name] * scales for name in consumers}


@pytest.mark.parametrize(("family", "gain"), [("llama", 0), ("gemma2", 1)])
def test_scales_that_awq_moves_between_tensors_must_cancel(family, gain, tmp_path):
    norm, q, k, v, up, down = (
        f"model.layers.1.{name}.weight"
        for name in (
            "input_layernorm",
            *(f"self_attn.{x}_proj" for x in "qkv"),
            "mlp.up_proj",
            "mlp.down_proj",
        )
    )
    original, sound, bad = small_models.folder(family), arrays_of(family), arrays_of(family)
    scaled_as_awq_does(sound, norm, q, k, v, gain=gain)
    scaled_as_awq_does(sound, up, down)
    report = diff(original, quantized_folder(tmp_path / "sound", family, sound, "awq-g32"))
    assert report.findings == []
    assert {t.target for t in report.tensors if t.status == "rescaled"} == {norm, q, k, v, up, down}

    scaled_as_awq_does(bad, norm, q, k, gain=gain)
    scaled_as_awq_does(bad, up)
    report = diff(original, quantized_folder(tmp_path / "bad", family, bad, "awq-g32"))
    mistakes = {t.target: t.mistake for t in report.tensors if t.mistake}
    assert mistakes == {norm: "scale-not-folded", up: "unexplained"}


def test_a_bitsandbytes_folder(tmp_path):
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float16"}
    arrays, name = arrays_of("llama"), "model.layers.0.mlp.up_proj.weight"
    w = qref.quantize(arrays[name].astype(np.float16), "bnb-nf4")
    text = json.dumps(state | {"shape": w.shape}).encode()
    arrays |= {f"{name.removesuffix('weight')}{part}": a for part, a in w.parts.items()}
    arrays[f"{name}.quant_map"] = w.format.table
    arrays[f"{name}.quant_state.bitsandbytes__nf4"] = np.frombuffer(text, np.uint8)
    folder = saved(
        tmp_path / "bnb", "llama", arrays, quantization_config={"quant_method": "bitsandbytes"}
    )
    report = diff(small_models.converted("llama"), folder)
    assert report.findings == [] and "quantized" in statuses(report)


def without(*starts):
    return lambda tensors: {n: w for n, w in tensors.items() if not n.startswith(starts)}


@pytest.mark.parametrize(
    ("family", "change", "settings", "found", "status"),
    [
        ("llama", without(bugs.UP), {}, {"missing"}, "missing"),
        ("llama", lambda t: t | {"blk.0.ffn_up.bias": t[bugs.NORM]}, {}, {"extra"}, "extra"),
        ("llama", without("output.weight"), {}, {"output-not-tied"}, "differs"),
        ("llama", without("rope_freqs"), {}, {"rope"}, "exact"),
        ("llama", lambda t: t | {bugs.UP: t[bugs.UP].T}, {}, {"transposed"}, "differs"),
        ("llama", lambda t: t | {bugs.UP: t[bugs.UP][:-1]}, {}, {"shape"}, "differs"),
        ("llama", without(), {"eos_token_id": 7, "tokens": ["a"] * 288}, {"stop-token"}, "exact"),
        ("qwen3", lambda t: t | {"output.weight": t["token_embd.weight"]}, {}, set(), "tied"),
        (
            "qwen3_5",
            without("blk.2."),
            {"block_count": 2, "nextn_predict_layers": 0},
            set(),
            "dropped",
        ),
        ("qwen3_5", without("blk.2.attn_k."), {}, {"missing"}, "missing"),
        (
            "gemma3",
            lambda t: t | {"token_embd.weight": t["token_embd.weight"][:280]},
            {},
            set(),
            "exact",
        ),
    ],
)
def test_every_tensor_is_accounted_for(family, change, settings, found, status, tmp_path):
    file = bugs.rewritten(
        small_models.converted(family), tmp_path / "m.gguf", change=change, **settings
    )
    report = diff(small_models.folder(family), file)
    assert names(report) == found and status in statuses(report)


def test_fused_tensors_match_their_parts(tmp_path):
    def fused(tensors):
        for name, parts, axis in (
            ("blk.1.attn_qkv.weight", (bugs.Q, bugs.K, bugs.V), 0),
            ("blk.1.ffn_gate_up_exps.weight", (bugs.GATES, bugs.UPS), 1),
        ):
            tensors[name] = np.concatenate([tensors.pop(part) for part in parts], axis)
        return tensors

    file = bugs.rewritten(small_models.converted("qwen3_5_moe"), tmp_path / "m.gguf", change=fused)
    assert diff(small_models.folder("qwen3_5_moe"), file).findings == []


def test_an_unknown_architecture_is_compared_by_name_within_one_container(tmp_path, capsys):
    arrays = arrays_of("llama")
    first = saved(tmp_path / "a", "llama", arrays, model_type="novel")
    arrays["model.layers.0.mlp.up_proj.weight"] = arrays["model.layers.1.mlp.up_proj.weight"]
    report = diff(first, saved(tmp_path / "b", "llama", arrays, model_type="novel"))
    assert names(report) == {"layers-swapped", "settings-unread"}
    status, _, errors = run(capsys, first, small_models.converted("llama"))
    assert status == 2 and "novel" in errors and errors.count("\n") == 1


def test_the_command_reports_in_text_and_in_json(tmp_path, capsys):
    folder, copy = (
        small_models.folder("llama"),
        bugs.Copy(small_models.converted("llama"), tmp_path / "m.gguf"),
    )
    assert run(capsys, folder, copy.path)[0] == 0
    copy.swap(bugs.GATE, bugs.UP)
    copy.rename("blk.0.ffn_norm.weight", "blk.0.\x1b[2Jnorm.weight")
    status, text, _ = run(capsys, folder, copy.path)
    assert status == 1 and "ERROR gate-up-swapped" in text and "\x1b" not in text
    document = json.loads(run(capsys, folder, copy.path, "--json")[1])
    assert (document["format_version"], document["ok"]) == (1, False)
    assert {each["name"] for each in document["findings"]} == {
        "gate-up-swapped",
        "missing",
        "extra",
    }


@pytest.mark.slow
def test_several_jobs_give_the_same_report(conversion, tmp_path):
    copy = bugs.Copy(conversion("mixtral", "q4_0"), tmp_path / "bad.gguf")
    copy.swap(bugs.GATES, bugs.UPS)
    folder = small_models.folder("mixtral")
    assert diff(folder, copy.path, jobs=2) == diff(folder, copy.path)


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
    assert "rows-reordered" in names(report) and peak < values.nbytes / 4
