"""`qref inspect`, on the converter's files and on files with one thing wrong."""

import json

import gguf
import numpy as np
import pytest
from oracles import small_models
from support import conversion_bugs as bugs
from support import gguf_files as files
from support.helpers import weights
from support.model_copies import arrays_of, changed, saved

import qref
from qref.checkpoint import inspection
from qref.checkpoint.inspection import inspect


def findings(report, errors=False):
    return {each.name: each for each in report.findings if each.is_error or not errors}


def written(path, formats, width=256, **keys):
    tensors = {f"{name}.weight": weights(format, (2, width)) for name, format in formats.items()}
    metadata = [(key, value, gguf.GGUFValueType.UINT32) for key, value in keys.items()]
    return files.write(path / "m.gguf", tensors, metadata)


@pytest.mark.parametrize("family", small_models.FAMILIES)
def test_a_sound_model_has_no_error_in_either_container(family):
    for path in (small_models.folder(family), small_models.converted(family)):
        report = inspect(path, values=True)
        assert findings(report).keys() <= {
            "untied-output",
            "routed-pairs-on-grid-z",
            "prediction-blocks",
        }
        assert report.ok and not report.settings.unresolved
        rules = report.tokens
        assert (rules.adds_start, rules.start, rules.stops) == (True, 1, (2,))


def test_sizes_are_those_that_the_gguf_package_reads(tmp_path):
    path = bugs.rewritten(small_models.converted("mixtral"), tmp_path / "m.gguf", "q4_0")
    theirs, report = gguf.GGUFReader(path).tensors, inspect(path)
    assert report.total.bytes == sum(tensor.n_bytes for tensor in theirs)
    assert report.total.values == sum(tensor.n_elements for tensor in theirs)
    assert {name: tally.bits_per_weight for name, tally in report.formats.items()} == {
        "q4_0": 4.5,
        "f32": 32,
    }


def test_settings_are_resolved_for_each_layer(run):
    document = json.loads(run("inspect", small_models.converted("gemma3"), "--json").out)
    ropes = [(each["layers"], each["value"]["base"]) for each in document["settings"]["rope"]]
    assert ropes == [([0, 1, 2, 3, 4], 50), ([5], 500)]
    text = run("inspect", small_models.converted("qwen3_5_moe"))
    lines = [" ".join(line.split()) for line in text.out.splitlines()]
    assert text.status == 0 and lines[0].startswith("qwen35moe, 2 layers")
    assert any(line.startswith("rope 1 Rope(base=500, width=16") for line in lines)
    assert "with 2 experts a token, 32,768 tokens make over 65,535 pairs" in lines


def test_types_that_trip_a_loader(tmp_path):
    formats = {
        **{"blk.0.ffn_down_exps": "q6_k", "blk.1.ffn_down_exps": "q4_k"},
        **{"blk.0.ffn_up_exps": "q4_k", "blk.1.ffn_up_exps": "q4_k"},
        **{"blk.2.ffn_up_exps": "q8_0", "blk.2.nextn.eh_proj": "q8_0"},
        **{"blk.1.attn_q": "q4_k", "blk.1.attn_k": "q4_k", "blk.1.attn_v": "q6_k"},
    }
    keys = {"llama.block_count": 3, "llama.nextn_predict_layers": 1}
    report = inspect(written(tmp_path, formats, **keys))
    assert [each.message for each in report.findings if "types" in each.name] == [
        "expert_down is q6_k in layers 0; q4_k in layers 1",
        "query, key and value are q4_k, q4_k and q6_k in layers 1",
    ]


@pytest.mark.parametrize(("file_type", "falls_back"), [("Q4_K_M", True), ("Q5_0", False)])
def test_a_fallback_is_a_type_that_was_not_asked_for(file_type, falls_back, tmp_path):
    keys = {"general.file_type": gguf.LlamaFileType[f"MOSTLY_{file_type}"]}
    report = inspect(written(tmp_path, {"blk.0.ffn_up": "q5_0"}, width=576, **keys))
    assert ("fallback-type" in findings(report)) == falls_back


def test_a_huge_file_of_an_unknown_architecture_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection.values, "dequantize", None)
    entries = [files.entry("huge", (2**16, 2**15)), files.entry("odd", (32,), 999, 2**33)]
    keys = [files.key("general.architecture", 8, files.string("novel"))]
    report = inspect(files.sparse(tmp_path / "m.gguf", files.header(entries, keys), 2**33 + 32))
    assert (report.architecture, report.total.values, report.ok) == ("novel", 2**31, False)
    assert {name: each.tensors for name, each in findings(report).items()} == {
        "unreadable": ("odd",),
        "large-tensor": ("huge",),
        "roles-unknown": (),
    }


def shifted(amount, ending="norm.weight"):
    return lambda tensors: {n: w + amount * n.endswith(ending) for n, w in tensors.items()}


@pytest.mark.parametrize(
    ("family", "change", "found"),
    [
        ("gemma2", shifted(-1), "norm-offset-missing"),
        ("qwen3_5", shifted(-1, "k_norm.weight"), "norm-offset-missing"),
        ("gemma3", shifted(1), "norm-offset-twice"),
        ("qwen3_5", shifted(1, "ssm_norm.weight"), "norm-offset-twice"),
        ("qwen3_5", lambda t: t | {bugs.DECAY: np.abs(t[bugs.DECAY])}, "decay-not-negative"),
        ("llama", lambda t: t | {bugs.NORM: t[bugs.NORM] * np.inf}, "value-not-finite"),
    ],
)
def test_what_only_the_values_show(family, change, found, tmp_path):
    path = bugs.rewritten(small_models.converted(family), tmp_path / "m.gguf", change=change)
    assert inspect(path).ok
    assert findings(inspect(path, values=True), errors=True).keys() == {found}


def test_a_scale_that_is_not_finite_is_located(tmp_path, run):
    w = qref.quantize(np.ones((3, 4, 64), np.float32), "q8_0")
    w.parts["data"].view(w.format.layout)["d"][6, 1] = np.inf
    text = run("inspect", files.write(tmp_path / "m.gguf", {"w\x1b": w}), "--values")
    assert text.status == 1 and "ERROR scale-not-finite" in text.out
    assert "w\\x1b: first at [1, 2, 32]" in text.out


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"tie_word_embeddings": False}, "output-missing"),
        ({"num_hidden_layers": 3}, "layers-missing"),
        ({"num_hidden_layers": 1}, "layers-extra"),
        ({"num_key_value_heads": 1}, "heads-miscounted wrong-shape"),
        ({"intermediate_size": 64}, "wrong-shape"),
        ({"vocab_size": 256}, "wrong-shape"),
        ({"attention_bias": True}, "tensor-missing"),
    ],
)
def test_a_config_that_contradicts_the_tensors(changes, found, tmp_path):
    report = inspect(changed(tmp_path / "model", "granite", config=changes))
    assert findings(report, errors=True).keys() == set(found.split())


UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", UP),
        ("llama", "model.norm.weight"),
        ("llama", "model.embed_tokens.weight"),
        ("qwen3_moe", "model.layers.0.mlp.experts.3.down_proj.weight"),
    ],
)
def test_a_missing_tensor_is_named(family, name, tmp_path):
    arrays = arrays_of(family)
    del arrays[name]
    (finding,) = findings(inspect(saved(tmp_path / "model", family, arrays)), errors=True).values()
    assert (finding.name, finding.tensors) == ("tensor-missing", (name,))


def test_another_name_may_be_sound_in_a_folder_but_not_in_a_gguf_file(tmp_path):
    up = "blk.1.ffn_up.weight"

    def renamed(tensors):
        return {name + "s" * (name in (UP, up)): w for name, w in tensors.items()}

    folder = inspect(saved(tmp_path / "model", "llama", renamed(arrays_of("llama"))))
    assert folder.ok and findings(folder)["tensor-missing"].tensors == (UP,)
    path = bugs.rewritten(small_models.converted("llama"), tmp_path / "m.gguf", change=renamed)
    assert findings(inspect(path), errors=True)["tensor-missing"].tensors == (up,)


def test_a_tied_folder_may_keep_either_matrix_or_both(tmp_path):
    arrays = arrays_of("llama")
    both = inspect(saved(tmp_path / "both", "llama", arrays, tie_word_embeddings=True))
    assert both.ok and "is true" in findings(both)["untied-output"].message
    del arrays["model.embed_tokens.weight"]
    assert inspect(saved(tmp_path / "one", "llama", arrays, tie_word_embeddings=True)).ok


@pytest.mark.parametrize("form", ["template", "sequence", "none"])
def test_the_start_rule_is_what_the_tokenizer_does(form, tmp_path):
    from tokenizers import Tokenizer, processors

    file = changed(tmp_path / "model", "llama") / "tokenizer.json"
    tokenizer = Tokenizer.from_file(str(file))
    steps = [processors.ByteLevel(), tokenizer.post_processor]
    tokenizer.post_processor = {
        "template": steps[1],
        "sequence": processors.Sequence(steps),
        "none": steps[0],
    }[form]
    tokenizer.save(str(file))
    rules = inspect(file.parent).tokens
    assert [rules.start] * rules.adds_start == tokenizer.encode("").ids


@pytest.mark.slow
@pytest.mark.parametrize("key", [False, True])
def test_against_add_bos_token_the_tokenizer_decides_as_in_transformers(key, tmp_path):
    from transformers import PreTrainedTokenizerFast

    changes = {"post_processor": None} if key else {}
    config = {"add_bos_token": key, "bos_token": "<s>"}
    folder = changed(tmp_path / "model", "llama", tokenizer=changes, tokenizer_config=config)
    report, theirs = inspect(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    assert [report.tokens.start] * report.tokens.adds_start == theirs("").input_ids
    assert report.ok and "start-token-disputed" in findings(report)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"post_processor": {"single": 3}}', "post_processor cannot be read"),
        ('{"version": "1.0", "added_to', "is it whole"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_a_damaged_tokenizer_is_named(text, cause, tmp_path):
    (changed(tmp_path / "model", "llama") / "tokenizer.json").write_text(text)
    with pytest.raises(qref.QrefError, match=rf"tokenizer\.json.*{cause}"):
        inspect(tmp_path / "model")
