"""Settings and token rules, which are compared by their effect."""

import pytest
from oracles import small_models
from support.model_copies import arrays_of, changed, finding_names, saved

from qref.checkpoint.difference import diff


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
    folder = changed(tmp_path / "model", family, config=settings)
    assert finding_names(diff(folder, small_models.converted(family))) == found


def test_a_config_that_is_damaged_on_one_side_is_no_match(tmp_path):
    folder = saved(tmp_path / "model", "llama", arrays_of("llama"), num_key_value_heads=0)
    report = diff(small_models.folder("llama"), folder)
    assert not report.ok and "num_key_value_heads" in report.findings[0].message


def test_a_start_token_on_which_the_source_contradicts_itself_is_a_note(tmp_path):
    folder = changed(tmp_path / "model", "llama", tokenizer={"post_processor": None})
    assert not diff(folder, small_models.converted("llama")).ok
    (folder / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    report = diff(folder, small_models.converted("llama"))
    assert report.ok and finding_names(report) == {"bos-rule-ignored"}
