"""Safetensors files and Hugging Face folders, as they are saved and as they get damaged."""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save, save_file
from support.gguf_files import refusal
from support.helpers import assert_same_bytes

import qref
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.formats import find_format

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


def layer(format="gptq-4bit-g32"):
    w = layer_tensor(find_format(format), Generator(""), (64, 128))
    return w, {f"up.{name}": part for name, part in w.parts.items()}


def write(folder, arrays, settings=GPTQ, **files):
    """`files` are more JSON files, by their names without the suffix."""
    save_file({**arrays, "norm.weight": np.ones(4, np.float16)}, folder / "model.safetensors")
    for name, table in {"config": {"quantization_config": settings}, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(table))
    return folder


def test_a_sharded_model_that_transformers_saved(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    saved = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    saved.save_pretrained(tmp_path, max_shard_size="8KB")
    (tmp_path / "consolidated.safetensors").touch()  # a second copy, which the index leaves out
    shards = sorted(tmp_path.glob("model-*"))
    for path in (tmp_path, shards[1]):
        model = qref.load(path)
        assert list(model.files) == shards and set(model) == set(saved.state_dict())
        for name, expected in saved.state_dict().items():
            assert_same_bytes(qref.dequantize(model[name]), expected.float().numpy())
        assert model.metadata["hidden_size"] == 32
        assert qref.Norm.from_config(model) == qref.Norm.from_config(config)


@pytest.mark.parametrize(
    ("format", "settings", "files"),
    [
        ("gptq-4bit-g32", GPTQ, {}),
        ("gptq-8bit-act", None, {"quantize_config": {"bits": 8, "group_size": -1}}),
        ("gptq-3bit-g32-v2-act", {**GPTQ, "bits": 3}, {"quantize_config": {"format": "gptq_v2"}}),
        (
            "gptq-2bit-g64",
            {**GPTQ, "dynamic": {"-:down": {}, "+:u": {"bits": 2, "group_size": 64}}},
            {},
        ),
        ("gptq-4bit-g32", None, {"config": {"text_config": {"quantization_config": GPTQ}}}),
        ("marlin-4bit-g32", {**GPTQ, "checkpoint_format": "marlin"}, {}),
        ("awq-g32", {**GPTQ, "quant_method": "awq"}, {}),
        (
            "awq_gemv-g32",
            None,
            {"quant_config": {"w_bit": 4, "q_group_size": 32, "version": "GEMV"}},
        ),
        (
            "awq_gemv_fast-g32",
            {**GPTQ, "quant_method": "awq", "version": "gemv_fast"},
            {"quant_config": {"version": "GEMV_FAST"}},
        ),
    ],
)
def test_settings_wherever_producers_put_them(tmp_path, format, settings, files):
    w, arrays = layer(format)
    model = qref.load(write(tmp_path, {**arrays, "up.bias": np.ones(64, "f2")}, settings, **files))
    assert set(model) == {"up.weight", "up.bias", "norm.weight"} and not model.refused
    loaded = model["up.weight"]
    # With one group, g_idx is all zeros and there is no order to keep.
    assert loaded.format.name == format.replace("8bit-act", "8bit")
    assert_same_bytes(qref.dequantize(loaded), qref.dequantize(w))
    assert not any(part.flags.writeable or part.flags.owndata for part in loaded.parts.values())


def without(name):
    return {key: part for key, part in layer()[1].items() if key != name}


@pytest.mark.parametrize(
    ("cause", "arrays", "settings", "files"),
    [
        ("its part scales is missing", without("up.scales"), GPTQ, {}),
        ("its part qweight is missing", without("up.qweight"), GPTQ, {}),
        ("its part g_idx is missing", None, {**GPTQ, "desc_act": True}, {}),
        ("qzeros is int32 [4, 8], and gptq-4bit-g64", None, {**GPTQ, "group_size": 64}, {}),
        ("qzeros is int32 [4, 8], and gptq-8bit-g32", None, {**GPTQ, "bits": 8}, {}),
        ("and awq-g32 of shape", None, {**GPTQ, "quant_method": "awq"}, {}),
        ("gptq has no bits of 0", None, {**GPTQ, "bits": 0}, {}),
        ("must be int, not str", None, {**GPTQ, "bits": "4"}, {}),
        ("do not give group_size", None, {**GPTQ, "group_size": None}, {}),
        (
            "is 4, but bits in quantize_config.json is 8",
            None,
            GPTQ,
            {"quantize_config": {"bits": 8}},
        ),
        ("'bitblas' is not one that qref reads", None, {**GPTQ, "format": "bitblas"}, {}),
        ("pattern '(' is not valid", None, {**GPTQ, "dynamic": {"(": {}}}, {}),
        ("number is too large", None, {**GPTQ, "dynamic": {"u{99999999999}": {}}}, {}),
        ("maximum recursion depth", None, {**GPTQ, "dynamic": {"(" * 9999: {}}}, {}),
        ("repeats a repetition", None, {**GPTQ, "dynamic": {"(.*)*p": {}}}, {}),
        ("qweight must have", {**layer()[1], "up.qweight": np.ones(2, "i4")}, GPTQ, {}),
        (
            "qzeros is int32 [4, 8], and gptq-4bit-g32-act of shape [0, 8796093022208]",
            {**layer()[1], "up.qweight": np.ones((2**40, 0), "i4"), "up.g_idx": np.zeros(1, "i4")},
            GPTQ,
            {},
        ),
        ("have several readings", None, None, {}),
        ("both plain and as", {**layer()[1], "up.weight": np.ones(2)}, GPTQ, {}),
        ("g_idx does not deal", {**layer()[1], "up.g_idx": np.full(128, 9, "i4")}, GPTQ, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_refused_alone(tmp_path, cause, arrays, settings, files):
    model = qref.load(write(tmp_path, arrays or layer()[1], settings, **files))
    assert list(model.refused) == ["up.weight"] and model["norm.weight"].shape == (4,)
    with pytest.raises(qref.QrefError) as caught:
        model["up.weight"]
    assert str(caught.value).startswith("tensor 'up.weight': ") and cause in str(caught.value)


ESCAPE = "\x1b[2J\n"


@pytest.mark.parametrize(
    "settings",
    [
        {**GPTQ, "format": ESCAPE},
        {**GPTQ, "dynamic": {f"(?{ESCAPE})": {}}},
        {"quant_method": "mlx", ESCAPE: {"bits": "4"}},
        {"quant_method": "sparseml", "config_groups": {"": {"weights": {"strategy": ESCAPE}}}},
    ],
)
def test_no_control_character_of_a_name_or_a_setting_reaches_a_message(tmp_path, settings):
    parts = ("qweight", "scales", "biases", "weight_packed", "weight_shape")
    arrays = {f"{ESCAPE}.{part}": np.ones((1, 1), "f2") for part in parts}
    if settings["quant_method"] == "mlx":
        arrays[f"{ESCAPE}.weight"] = np.ones((1, 1), "u4")
    with pytest.raises(qref.QrefError) as caught:
        qref.load(write(tmp_path, arrays, settings))[f"{ESCAPE}.weight"]
    assert str(caught.value).startswith("tensor ") and str(caught.value).isprintable()


def test_plain_arrays_of_every_kind(tmp_path):
    arrays = {"scalar": np.array(3, "f4"), "empty": np.ones((0, 2), "i8"), "mask": np.ones(1, bool)}
    model = qref.load(write(tmp_path, {**arrays, "state.B": np.ones(2)}, None))
    assert qref.dequantize(model["scalar"]).tolist() == [3]
    assert model["empty"].shape == (0, 2) and model["state.B"].format.name == "f64"
    assert dict(model.refused) == {"mask": "it is bool, which is no format on its own"}


def raw(header, size=8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(size)


def entry(start=0, stop=8, **changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [start, stop], **changes}


GOOD, OTHER = (save({name: np.ones(2)}) for name in "ab")
BAD_FILES = {
    "Git LFS pointer": LFS,
    "a pickle": pickle.dumps({}),
    "a GGUF file": b"GGUF" + bytes(20),
    "not safetensors": b"Entry not found",
    "past the limit of 100000000": b"\xff" * 8 + b"{",
    "the header is cut off": GOOD[:20],
    "'a' needs the file to reach": GOOD[:-1],
    "the header is not JSON": raw(b'{"a":' + b"[" * 100_000),
    "gives 'a' twice": raw(b'{"a": 1, "a": 2}'),
    "'a' lacks a valid": raw({"a": entry(-8, 0)}),
    "'a': a shape needs": raw({"a": entry(shape=[-2, -1])}),
    "'a' is F32 [3], but has 8 bytes": raw({"a": entry(shape=[3])}),
    "'a' overlaps tensor 'b'": raw({"a": entry(), "b": entry(4, 12)}, 12),
}


def index(**weight_map):
    return json.dumps({"weight_map": weight_map}).encode()


BAD_FOLDERS = {
    **{cause: {"model.safetensors": data} for cause, data in BAD_FILES.items()},
    "'pytorch_model.bin' is a pickle": {"pytorch_model.bin": b""},
    "holds GGUF and safetensors": {"a.gguf": b"", "a.safetensors": GOOD},
    "holds several models": {"a.safetensors": GOOD, "b.safetensors": GOOD},
    f"missing 1 of 2 shards: '{FIRST}'": {SECOND: GOOD},
    f"missing 1 of 2 shards: '{SECOND}'": {FIRST: GOOD, INDEX: index(a=FIRST, b=SECOND)},
    "'a' is also in": {FIRST: GOOD, SECOND: GOOD},
    "puts tensor 'c' here": {FIRST: GOOD, SECOND: OTHER, INDEX: index(a=FIRST, c=SECOND)},
    "files in its own folder": {FIRST: GOOD, INDEX: index(a="../a.safetensors")},
    "config.json': a Git LFS": {"model.safetensors": GOOD, "config.json": LFS},
    "quant_method is 'novel', and qref reads": {
        "model.safetensors": GOOD,
        "config.json": b'{"quantization_config": {"quant_method": "novel"}}',
    },
}


@pytest.mark.parametrize("cause", BAD_FOLDERS)
def test_a_bad_model_is_refused_with_its_cause(tmp_path, cause):
    for name, data in BAD_FOLDERS[cause].items():
        (tmp_path / name).write_bytes(data)
    assert cause in refusal(tmp_path)


def test_links_into_a_cache_and_parts_in_two_shards(tmp_path):
    (w, arrays), folder = layer(), tmp_path / "snapshot"
    folder.mkdir()
    save_file({"up.scales": arrays.pop("up.scales")}, tmp_path / "1")
    save_file(arrays, tmp_path / "2")
    (tmp_path / "3").write_text(json.dumps({"quantization_config": GPTQ}), "utf-8-sig")
    for blob, name in enumerate((FIRST, SECOND, "config.json"), 1):
        (folder / name).symlink_to(f"../{blob}")
    assert_same_bytes(qref.dequantize(qref.load(folder / SECOND)["up.weight"]), qref.dequantize(w))


@pytest.mark.parametrize("names", [["output"], ["output-00001-of-00002", "output-00002-of-00002"]])
def test_the_index_that_exllamav2_copies_from_the_original_model_is_passed_over(tmp_path, names):
    (tmp_path / INDEX).write_bytes(index(a=FIRST, b=SECOND))
    for name, data in zip(names, (GOOD, OTHER), strict=False):
        (tmp_path / f"{name}.safetensors").write_bytes(data)
    assert [file.stem for file in qref.load(tmp_path).files] == names


def test_an_8_bit_model_from_before_quant_method(tmp_path):
    settings = {"load_in_8bit": True, "load_in_4bit": False, "llm_int8_threshold": 6.0}
    model = qref.load(write(tmp_path, layer("bnb_int8")[1], settings))
    assert model["up.weight"].format.name == "bnb_int8"


def test_a_config_may_hold_the_nan_that_python_writes(tmp_path):
    assert np.isnan(qref.load(write(tmp_path, {}, config={"limit": np.nan})).metadata["limit"])
