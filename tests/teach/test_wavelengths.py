"""Pictures of RoPE's schedules, in the spec and of a user's model, show the right numbers."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import pytest

import qref
from qref.config.rope import SCHEDULES
from qref.teach.explain.model_rope import ModelRope
from qref.teach.wavelengths import pictures

SPEC = Path(__file__).parents[2] / "spec"


def test_every_schedule_has_a_fresh_picture_on_the_page():
    stored = {path.name: path.read_text("utf-8") for path in SPEC.glob("wavelengths/*")}
    assert stored == pictures(), "run `make spec`"
    shown = re.findall(r"\(wavelengths/(\w+)\.svg\)", (SPEC / "rope.md").read_text("utf-8"))
    assert {"default", *shown} == set(SCHEDULES)


def read_off(svg):
    """The wavelengths of the plain curve and of the scaled one, by the labels of the axis."""
    one, thousand = (float(re.search(rf'y="([\d.]+)"[^>]*>10{p}<', svg)[1]) for p in "⁰³")
    curves = [np.float64(re.findall(r",(\S+)", each)) for each in re.findall('points="(.*?)"', svg)]
    top = min(map(float, re.findall(r'd="M\S+ (\S+)H', svg)))
    assert all(top <= min(heights) and max(heights) <= one for heights in curves)
    return [1000 ** ((heights - one) / (thousand - one)) for heights in curves]


def test_wavelengths_can_be_read_off_the_axis():
    plain, scaled = read_off(pictures()["yarn.svg"])
    np.testing.assert_allclose(plain, 2 * np.pi * 10000 ** (np.arange(64) / 64), 0.03)
    np.testing.assert_allclose(scaled[[0, 20, 46, 63]] / plain[[0, 20, 46, 63]], [1, 1, 8, 8], 0.03)


@pytest.fixture
def models(tmp_path):
    """One Qwen 2 with heads of 96 in both containers, and two other configs."""
    yarn = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32768}
    sizes = {"hidden_size": 384, "num_attention_heads": 4}
    configs = {
        "config": {"model_type": "qwen2", "rope_theta": 5e6, "rope_scaling": yarn, **sizes},
        "gemma": {"model_type": "gemma3_text"},
        "gpt2": {"model_type": "gpt2"},
    }
    for name, config in configs.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(config))
    writer = gguf.GGUFWriter(tmp_path / "qwen.gguf", "qwen2")
    writer.add_embedding_length(384)
    writer.add_head_count(4)
    writer.add_rope_freq_base(5e6)
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(16.0)
    writer.add_rope_scaling_orig_ctx_len(32768)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("model", ["config.json", ".", "qwen.gguf"])
def test_a_models_own_wavelengths(explain, models, model):
    facts = json.loads(explain("rope", model, "--plot", "plot.svg", "--json").out)
    plain, scaled = read_off(Path("plot.svg").read_text("utf-8"))
    np.testing.assert_allclose(plain, 2 * np.pi * 5e6 ** (np.arange(48) / 48), 0.03)
    np.testing.assert_allclose(scaled[[0, 47]] / plain[[0, 47]], [1, 16], 0.03)
    last = facts["example"]["rows"][-1]
    assert (facts["kind"], last["pair"], last["slowed by"]) == ("rope", "47", "16")


def test_json_may_come_first_and_a_plot_gets_its_folder(explain, models):
    assert (
        json.loads(explain("--json", "rope", ".", "--plot", "new/plot.svg").out)["kind"] == "rope"
    )
    assert Path("new/plot.svg").is_file()


def test_divisors_are_taken_for_the_scaling_that_gguf_keeps_in_them():
    found = ModelRope(Path("llama.gguf"), qref.Rope(divisors=(1.0, 8.0)), 4)
    assert "llama3-scaling-ignored" in found.explanation().text


def test_a_layer_is_chosen_where_they_differ(explain, models):
    assert "base of 10000." in explain("rope", "gemma.json", "--layer", "0").out
    assert "base of 1000000." in explain("rope", "gemma.json", "--layer-type", "full_attention").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gemma.json"], "differs between layers: give --layer-type sliding_attention or"),
        (["gpt2.json"], "this gpt2 has no RoPE"),
        (["absent.json"], "No such file"),
        (["config.json", "--plot", "plot.png"], "ends in .svg"),
        (["config.json", "--plot", "config.json/plot.svg"], "cannot write"),
    ],
)
def test_bad_input(explain, models, arguments, message):
    result = explain("rope", *arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
