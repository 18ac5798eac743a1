"""Layer patterns give `re`'s answers, without trying each on every layer."""

import random
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import qref
from qref.checkpoint.huggingface import patterns
from qref.checkpoint.huggingface.patterns import LayerPatterns

PIECES = r"a b 1 1 . . \. \d \b \x61 \\ * + ? {0} {,2} { ( ) (?: (?! (?i) | [ ] [^a] [)|] ^ $ A"
# As GPTQModel, AutoRound and people write them.
STYLES = (
    lambda name: re.escape(name) + "$",
    lambda name: f".*{re.escape(name)}.*",
    lambda name: f"^{name}$",
    lambda name: name.replace("model", ".*").replace("up", "(up|gate)"),
)
NAMES = [f"model.layers.{i}.mlp.experts.{j}.up_proj" for i in range(12) for j in range(100)]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_answers_are_those_of_trying_every_pattern():
    draw, valid = random.Random(0), []
    while len(valid) < 800:
        text = "".join(draw.choices(PIECES.split(), k=draw.randint(0, 6)))
        try:
            valid.append(patterns._compiled(text))
        except qref.QrefError:
            continue
    index = LayerPatterns(each.pattern for each in valid)
    for _ in range(300):
        name = "".join(draw.choices("aab11..A{]\\", k=draw.randint(0, 5)))
        assert list(index.matching(name)) == [i for i, each in enumerate(valid) if each.match(name)]


@pytest.mark.parametrize("style", STYLES)
def test_with_a_pattern_for_each_layer_a_name_meets_few(style):
    index = LayerPatterns(map(style, NAMES))
    for number in range(0, len(NAMES), 37):
        assert list(index.matching(NAMES[number])) == [number]
        assert len(index._candidates(NAMES[number])) <= 2


def gptq(targets):
    dynamic = {f"+:{target}": {"bits": bits} for target, bits in targets.items()}
    return {"quant_method": "gptq", "bits": 2, "group_size": -1, "dynamic": dynamic}


def compressed(targets):
    groups = {
        target: {"targets": [f"re:{target}"], "weights": {"num_bits": bits, "group_size": -1}}
        for target, bits in targets.items()
    }
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def load(folder, settings):
    """Three layers of 4 bits."""
    parts = qref.quantize(np.ones((8, 8), np.float16), "gptq-4bit").parts
    if settings["quant_method"] != "gptq":
        parts = qref.quantize(np.ones((8, 8), np.float16), "ct.packed-4bit-f16").parts
        parts = {**parts, "weight_shape": np.array([8, 8])}
    arrays = {f"{name}.{key}": part for name in NAMES[-3:] for key, part in parts.items()}
    save_file(arrays, folder / "model.safetensors")
    return qref.load(folder, quantization=settings)


@pytest.mark.parametrize("settings", [gptq, compressed])
def test_a_model_files_its_patterns_once(tmp_path, monkeypatch, settings):
    filed, required_text = [], patterns._required_text
    monkeypatch.setattr(patterns, "_required_text", lambda p: filed.append(p) or required_text(p))
    model = load(tmp_path, settings({name: 4 if name in NAMES[-3:] else 8 for name in NAMES}))
    assert [w.format.bits for w in model.values()] == [4, 4, 4] and len(filed) == len(NAMES)


@pytest.mark.parametrize("settings", [gptq, compressed])
@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        ([f"x|{number}" for number in range(1025)], "more than 1024 patterns"),
        (["x|" * 2**17 + "y"], "exceed 262144 characters"),
    ],
    ids=["many", "long"],
)
def test_past_a_limit_the_layer_is_refused(tmp_path, settings, targets, cause):
    refused = load(tmp_path, settings(dict.fromkeys(targets, 4))).refused
    assert len(refused) == 3 and all(cause in each for each in refused.values())


def test_too_many_groups_to_try_are_refused(tmp_path):
    refused = load(tmp_path, compressed({f"x{bits}": bits for bits in range(1025)})).refused
    assert "more than 1024 different config_groups" in refused[f"{NAMES[-1]}.weight"]
