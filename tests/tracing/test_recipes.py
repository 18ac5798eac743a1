"""The shipped recipes on the real runtimes, with and without a planted bug."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from oracles import llama_cpp, small_models
from support import planted_bugs
from support.dumps import MODEL, copied, first_finding, named, replayed


def _cases(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


def _dumped(name, folder, dtype=torch.float32, attention="eager"):
    model = small_models.in_transformers(name)
    for parameter in model.parameters():  # and not RoPE's frequencies, as in loading
        parameter.data = parameter.data.to(dtype)
    model.set_attn_implementation(attention)
    planted_bugs.dump(model, small_models.TOKENS, folder / "whole")
    # Granite, which stands in for MiniCPM, divides after this product and not before it.
    keep = lambda step: (name, step) != ("minicpm", "head.output")  # noqa: E731
    return copied(folder / "whole", folder / "dump", keep)


def _assert_clean(outcome):
    assert outcome.ok, str(outcome)
    assert not named(outcome, "not checked")
    assert not outcome.unknown


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", _cases(small_models.FAMILIES, ("gemma2", "qwen3_5_moe")))
def test_transformers_is_clean(name, dtype, tmp_path):
    _assert_clean(replayed(_dumped(name, tmp_path, dtype), small_models.folder(name)))


@pytest.mark.slow
@pytest.mark.parametrize("name", small_models.VARIANTS)
def test_transformers_is_clean_with_other_options(name, tmp_path):
    _assert_clean(replayed(_dumped(name, tmp_path), small_models.folder(name)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "mixtral", "qwen3_5_moe"])
def test_transformers_is_clean_against_the_conversion(name, tmp_path):
    dump = _dumped(name, tmp_path, torch.float16, "sdpa")
    _assert_clean(replayed(dump, small_models.converted(name)))


@pytest.mark.slow
def test_a_container_that_is_not_declared_is_pointed_out(tmp_path):
    dump = copied(_dumped("llama", tmp_path), tmp_path / "undeclared", container=None)
    name, steps, text = first_finding(replayed(dump, small_models.converted("llama")))
    assert (name, steps) == ("qk-permute", ("layers.0.attention.q",))
    assert "declare the other container" in text


def _assert_found(bug, name, folder):
    planted_bugs.dump_with(bug, small_models.in_transformers(name), 1, small_models.TOKENS, folder)
    found, steps, text = first_finding(replayed(folder, small_models.folder(name)))
    assert (found, steps) == (bug.name, (bug.step.format(1),))
    assert bug.says in text


@pytest.mark.parametrize("bug", _cases(planted_bugs.IN_LLAMA, ("heads tiled", "keys permuted")))
def test_a_bug_in_a_dense_model_is_located_and_named(bug, tmp_path):
    _assert_found(planted_bugs.IN_LLAMA[bug], "granite", tmp_path)


@pytest.mark.parametrize("name", _cases(planted_bugs.IN_OTHERS, ("qwen3_moe",)))
def test_a_bug_of_one_family_is_located_and_named(name, tmp_path):
    _assert_found(planted_bugs.IN_OTHERS[name], name, tmp_path)


@pytest.mark.slow
def test_a_wrong_choice_of_expert_is_found(tmp_path):
    def one_more(ids):
        ids[4, 1] = min({0, 1, 2, 3} - set(ids[4].tolist()))
        return ids

    name = "layers.1.mlp.route.ids"
    dump = copied(_dumped("mixtral", tmp_path), tmp_path / "spoiled", change={name: one_more})
    _, steps, text = first_finding(replayed(dump, small_models.folder("mixtral")))
    assert steps == (name,)
    assert "tokens 4" in text


@pytest.mark.slow
@pytest.mark.skipif(not llama_cpp.IS_INSTALLED, reason="llama.cpp is not on the PATH")
def test_llama_cpp_is_clean(tmp_path):
    prefix, program = Path(shutil.which("llama-results")).parents[1], tmp_path / "dump_llama_cpp"
    source = planted_bugs.RECIPES / "dump_llama_cpp.cpp"
    paths = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
    libraries = "-lllama", "-lggml", "-lggml-base"
    subprocess.run(["c++", "-std=c++17", source, "-o", program, *paths, *libraries], check=True)

    def dumped(model):
        command = [program, model, tmp_path / "dump", "Hello, and forty more bytes for one batch"]
        subprocess.run(command, check=True, capture_output=True)
        return tmp_path / "dump"

    _assert_clean(replayed(dumped(MODEL)))
    for name in ("gemma2", "granitemoe", "qwen2_moe", "qwen3"):
        dump = dumped(small_models.converted(name))
        _assert_clean(replayed(dump, small_models.converted(name)))
    _assert_clean(replayed(dumped(small_models.converted("llama")), small_models.folder("llama")))
