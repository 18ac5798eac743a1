"""Whether a runtime ran the right tokens. No step can tell, since each is right for what it got."""

from collections.abc import Sequence

from qref.checkpoint import Checkpoint
from qref.checkpoint.json_files import read_json
from qref.checkpoint.tokens import TokenRules, token_rules
from qref.conformance.case import Remark
from qref.conformance.replay.outcome import Finding

_HARM = Remark(
    "Symptom",
    "Every step can be right and the text still poor, since the model was not trained so.",
)
_NO_RULE = Remark(
    "Unknown", "No file says whether the model takes a start token. Give --text or --ids."
)
_DISPUTE = Remark(
    "Unknown",
    "tokenizer.json and add_bos_token disagree on the start token, and runtimes follow either. "
    "The model's authors know which it was trained with.",
)


def check_tokens(
    checkpoint: Checkpoint, ids: Sequence[int], expected: Sequence[int] | None
) -> tuple[list[Finding], list[Finding]]:
    """The findings and the warnings. `expected` are the prompt's ids, if the prompt is known."""
    rules = token_rules(checkpoint)
    if rules.is_disputed:
        body = _after_start(rules, ids if expected is None else expected)
        if list(ids) in (body, [rules.start, *body]):
            return [], [_finding("start-token-disputed", _DISPUTE)]
    findings = []
    if fault := _fault_at_start(rules, ids, expected):
        mistake = Remark("Mistake", f"{fault} The rule comes from {rules.basis}.")
        findings.append(_finding("bos-rule-ignored", mistake, _HARM))

    if expected is not None:
        body = _after_start(rules, expected)
        is_only_the_start = fault and body in (_after_start(rules, ids), list(ids[1:]))
        if list(ids) != list(expected) and not is_only_the_start:
            findings.append(_first_difference(ids, expected))
        return findings, []
    if rules.adds_start is None:
        return [], [_finding("start-token-not-checked", _NO_RULE)]
    if fault and not rules.adds_start and _template_may_start(checkpoint, rules):
        return [], findings  # the prompt itself may have begun with the token
    return findings, []


def _finding(name: str, *remarks: Remark) -> Finding:
    return Finding("tokens", name, (), remarks)


def _first_difference(ids: Sequence[int], expected: Sequence[int]) -> Finding:
    pairs = enumerate(zip(ids, expected, strict=False))
    at = next((at for at, (got, due) in pairs if got != due), min(len(ids), len(expected)))
    return _finding(
        "tokens-differ",
        Remark("Mistake", f"The tokens differ from position {at} on."),
        Remark("Expected", f"{list(expected[at : at + 8])}, of {len(expected)} in all"),
        Remark("Got", f"{list(ids[at : at + 8])}, of {len(ids)} in all"),
    )


def _start_count(rules: TokenRules, ids: Sequence[int]) -> int:
    return next((at for at, id in enumerate(ids) if id != rules.start), len(ids))


def _after_start(rules: TokenRules, ids: Sequence[int]) -> list[int]:
    return list(ids[_start_count(rules, ids) :])


def _fault_at_start(rules: TokenRules, ids: Sequence[int], expected: Sequence[int] | None) -> str:
    """What is wrong with the start tokens, or "" if nothing is."""
    if rules.start is None:
        return ""
    count = _start_count(rules, ids)
    due = int(bool(rules.adds_start)) if expected is None else _start_count(rules, expected)
    token = f"start token {rules.start}"
    token += f" ({rules.texts[rules.start]})" if rules.start in rules.texts else ""
    if count < due and expected is not None and list(ids[1:]) == list(expected[1:]):
        return f"Token {ids[0]} stands in the place of the {token}."
    if count < due:
        return f"The {token} is missing: the dump begins with {ids[0]}."
    if count > due > 0:
        return f"The {token} is doubled."
    if count > due:
        return f"The {token} is added, and the model takes none."
    return ""


def _template_may_start(checkpoint: Checkpoint, rules: TokenRules) -> bool:
    if checkpoint.is_gguf:
        template = checkpoint.metadata.get("tokenizer.chat_template")
    else:
        folder = checkpoint.files[0].parent
        template = (read_json(folder / "tokenizer_config.json") or {}).get("chat_template")
        if (file := folder / "chat_template.jinja").is_file():
            template = file.read_text("utf-8", "replace")
    spellings = "bos_token", rules.texts.get(rules.start or 0, "bos_token")
    return any(spelling in str(template) for spelling in spellings)
