"""From text to token ids, with a folder's tokenizer and with a GGUF file's rules."""

import json
import shutil
import sys
from functools import partial

import pytest
from oracles import small_models
from support.helpers import assert_same_bytes

import qref

SPELLED = (259, 3 + ord("H"), 3 + ord("i"))


def test_a_folder_follows_its_tokenizer(tmp_path):
    folder = shutil.copytree(small_models.folder("llama"), tmp_path / "llama")
    model = qref.Model(folder)
    assert_same_bytes(model.logits("Hi"), model.logits([1, *SPELLED]))
    file = folder / "tokenizer.json"
    cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    changes = {"post_processor": None, "truncation": cut}
    file.write_text(json.dumps(json.loads(file.read_text()) | changes), "utf-8-sig")
    assert model.encode("Hi") == [*SPELLED]
    file.write_text("<html>")
    with pytest.raises(qref.QrefError, match=r"tokenizer\.json.*a web page"):
        model.encode("Hi")


def of_gguf(**keys):
    plain = qref.load(small_models.converted("llama"))
    metadata = plain.metadata | {f"tokenizer.ggml.{key}": each for key, each in keys.items()}
    readers = {name: partial(plain.get, name) for name in plain}
    checkpoint = qref.Checkpoint(plain.files, metadata, readers)
    return qref.Model(checkpoint, tokenizer=small_models.folder("llama"))


def test_a_gguf_file_decides_on_the_start_token():
    assert of_gguf(add_bos_token=False).encode("Hi") == [*SPELLED]
    assert of_gguf(add_bos_token=True, bos_token_id=2).encode("Hi") == [2, *SPELLED]


def test_the_tokenizer_of_another_model_is_refused():
    with pytest.raises(qref.QrefError, match="token 259 is '▁', and the GGUF file's is 'a'"):
        of_gguf(add_bos_token=False, tokens=("a",) * 288).encode("Hi")


def test_a_missing_package_is_named(monkeypatch):
    model = of_gguf()
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(qref.UnsupportedError, match=r"qref-llm\[text\]"):
        model.encode("Hi")
