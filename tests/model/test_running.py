"""Caches, positions, observers, arithmetics and backends."""

import copy
import re

import numpy as np
import pytest
from oracles import small_models
from support import quantized_models
from support.helpers import assert_same_bytes
from support.quantized_models import token_by_token

import qref
from qref.config.reading import sources
from qref.model import steps

FEW = (1, 75, 7, 3, 90)  # one more than the windows


def recorded(model, tokens=FEW, **options):
    """Each step with its output, by name."""
    seen = {}

    def observer(step):
        assert step.name not in seen
        seen[step.name] = step, step.run()
        return seen[step.name][1]

    model.logits(tokens, observer=observer, **options)
    return seen


@pytest.fixture(scope="module")
def dense():
    return qref.Model(quantized_models.checkpoint("gemma2", 1), arithmetic="int8")


@pytest.mark.parametrize("name", ["gemma2", "qwen3_5_moe"])
def test_token_by_token_gives_the_bytes_of_one_pass(name):
    model = qref.Model(small_models.folder(name))
    assert_same_bytes(token_by_token(model, FEW), model.logits(FEW))


def test_a_cache_can_be_forked_and_survives_a_failure(dense):
    whole, cache = dense.logits(FEW), dense.new_cache()
    dense.logits(FEW[:2], [], cache=cache)
    dense.logits([9], cache=copy.copy(cache))
    with pytest.raises(qref.QrefError, match=r"no output for head\.norm"):
        dense.logits([9], cache=cache, observer=lambda s: None if "head" in s.name else s.run())
    assert_same_bytes(dense.logits(FEW[2:], cache=cache), whole[2:])
    assert cache.length == len(FEW)


def test_only_the_positions_asked_for_are_projected(dense):
    seen = recorded(dense, positions=[-1, 0])
    assert len(seen["head.output"][0].arguments["x"]) == 2
    assert_same_bytes(seen["head.softcap"][1], dense.logits(FEW)[[4, 0]])


def test_a_run_can_be_replayed_without_computing(dense):
    seen = recorded(dense)
    other_tokens = (2,) * len(FEW)
    replayed = dense.logits(other_tokens, observer=lambda step: seen[step.name][1])
    assert_same_bytes(replayed, dense.logits(FEW))


def test_steps_are_as_documented_and_name_their_sources():
    documented = {}
    for names, operation in re.findall(
        r"^    ([\w.]+(?:, \.\w+)*) +\?? +(\w+)  ", steps.__doc__, re.M
    ):
        first, *others = names.split(", ")
        siblings = [first.rpartition(".")[0] + other for other in others]
        documented |= dict.fromkeys([first, *siblings], operation)
    found = {}
    for name in ("gemma2", "granite", "minicpm", "qwen3_5_moe"):
        seen = recorded(qref.Model(small_models.folder(name)), FEW[:2])
        for step, _ in seen.values():
            found[re.sub(r"\d+", "N", step.name)] = step.operation
            for argument, source in step.sources.items():
                output = seen[source][1]
                members = output if isinstance(output, tuple) else [output]
                assert any(np.isin(step.arguments[argument], each).all() for each in members)
            assert step.sources or step.name == "embedding"
    assert found == documented


def test_int8_is_used_wherever_the_weights_have_codes():
    seen = recorded(qref.Model(quantized_models.checkpoint("qwen2moe", 1), arithmetic="int8"))
    used = {name: step.arguments.get("arithmetic") for name, (step, _) in seen.items()}
    plain = {name.rpartition(".")[2] for name, each in used.items() if each == "ieee"}
    assert plain == {"mix", "router", "shared_gate"}
    assert used["layers.0.mlp.experts"] == used["head.output"] == "int8"


def test_a_tensor_core_arithmetic_reaches_every_product():
    options = {"arithmetic": "sm80", "compute_dtype": np.float16}
    seen = recorded(qref.Model(quantized_models.checkpoint("qwen2moe", 1), **options), [1])
    products = [s for s, _ in seen.values() if s.operation in ("matmul", "attention", "experts")]
    assert len(products) == 9 and all(options.items() <= s.arguments.items() for s in products)


@pytest.mark.slow
def test_the_triton_kernels_give_the_same_logits(dense):
    import qref_triton

    with qref_triton.interpret():
        model = qref.Model(dense.checkpoint, backend="triton", arithmetic="int8")
        assert_same_bytes(model.logits(FEW[:2]), dense.logits(FEW[:2]))


def test_the_config_is_read_once_and_not_for_each_layer(monkeypatch):
    checkpoint, paths, read = qref.load(small_models.folder("gemma2")), [], sources._read_file
    monkeypatch.setattr(sources, "_read_file", lambda path: paths.append(path) or read(path))
    qref.Model(checkpoint)
    assert len(paths) == 1


def test_a_backend_refuses_a_delta_layer():
    with pytest.raises(qref.UnsupportedError, match=r"layer 0 .* is a gated delta layer"):
        qref.Model(small_models.folder("qwen3_5"), backend="cuda")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": []}, "no tokens"),
        ({"tokens": [96]}, "token 96 is not from 0 to 95"),
        ({"tokens": [-1]}, "token -1 is not"),
        ({"tokens": [[1, 2]]}, "one flat sequence"),
        ({"tokens": [[1, 2], [3]]}, "one flat sequence"),
        ({"tokens": [1.0]}, "of integers"),
        ({"tokens": [1], "positions": [1]}, "position 1 is not from -1 to 0"),
        ({"tokens": [1], "cache": {}}, "new_cache"),
        ({"tokens": "Hello"}, "text needs a tokenizer"),
    ],
)
def test_bad_calls_are_refused(dense, arguments, message):
    with pytest.raises(qref.QrefError, match=message):
        dense.logits(**arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": np.int8}, "dtype must be"),
        ({"arithmetic": "sm90"}, "needs a compute_dtype"),
        ({"backend": "metal"}, "unknown backend"),
        ({"backend": np}, "has no attention"),
    ],
)
def test_bad_options_are_refused(dense, options, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.Model(dense.checkpoint, **options)
