"""Whether the runtime ran the prompt's tokens, with the start token that the model takes."""

import pytest
from support.dumps import FROZEN, IDS, copied, first_finding, replayed
from support.model_copies import changed


@pytest.mark.parametrize(
    ("ids", "expected", "name", "says"),
    [
        (IDS[1:], None, "bos-rule-ignored", "start token 1 (<s>) is missing"),
        (IDS[1:], IDS, "bos-rule-ignored", "is missing"),
        ((1, *IDS), None, "bos-rule-ignored", "is doubled"),
        ((2, *IDS[1:]), IDS, "bos-rule-ignored", "Token 2 stands in the place"),
        (IDS, IDS[1:], "bos-rule-ignored", "is added"),
        ((*IDS[:3], 9, *IDS[4:]), IDS, "tokens-differ", "from position 3 on"),
        (IDS[:-1], IDS, "tokens-differ", "from position 7 on"),
    ],
)
def test_the_tokens_are_compared_first(tmp_path, ids, expected, name, says):
    outcome = replayed(copied(FROZEN, tmp_path, lambda name: False, ids=ids), expected=expected)
    (finding,) = outcome.findings
    assert finding.name == name
    assert says in first_finding(outcome)[2]


def test_a_start_token_that_a_chat_template_has_is_only_a_warning(tmp_path):
    model = changed(tmp_path / "model", "llama", tokenizer={"post_processor": None})
    dump = copied(FROZEN, tmp_path / "dump", lambda name: False)
    assert first_finding(replayed(dump, model))[0] == "bos-rule-ignored"
    (model / "chat_template.jinja").write_text("{{ bos_token }}{{ messages }}")
    outcome = replayed(dump, model)
    assert not outcome.findings
    assert [warning.name for warning in outcome.warnings] == ["bos-rule-ignored"]


def test_where_the_files_disagree_on_the_start_token_no_runtime_is_accused(tmp_path):
    model = changed(tmp_path / "model", "llama", tokenizer_config={"add_bos_token": False})

    def outcome(ids, expected):
        dump = copied(FROZEN, tmp_path / "dump", lambda name: False, ids=ids)
        found = replayed(dump, model, expected)
        return [each.name for each in (*found.findings, *found.warnings)]

    for expected in (None, IDS):
        assert outcome(IDS, expected) == outcome(IDS[1:], expected) == ["start-token-disputed"]
        assert outcome((1, *IDS), expected) == ["bos-rule-ignored"]
