"""Whether a runtime ran the right tokens. No step can tell, since each is right for what it got."""

from collections.abc import Sequence

from qref.checkpoint import Checkpoint
from qref.checkpoint.json_files import read_json
from qref.checkpoint.tokens import TokenRules, token_rules
from qref.conformance.case import Remark
from qref.conformance.replay.outcome import Finding

_HARM = "Every step can be right and the text still poor, since the model was not trained so."
_DISPUTE = Remark(
    "Unknown",
    "tokenizer.json and add_bos_token disagree on the start token, and runtimes follow either. "
    "The model's authors know which it was trained with.",
)


def check_tokens(
    checkpoint: Checkpoint, ids: Sequence[int], expected: Sequence[int] | None
) -> tuple[list[Finding], list[Finding]]:
    """The findings and the warnings. `expected` are the prompt's ids, if the prompt is known."""
    rules, findings = token_rules(checkpoint), []
    fault = _fault_at_start(rules, ids, expected)
    if fault:
        start = Remark("Mistake", f"{fault} The rule comes from {rules.basis}.")
        findings.append(
            Finding("tokens", "bos-rule-ignored", (), (start, Remark("Symptom", _HARM)))
        )
    if rules.is_disputed:
        body = _after_start(rules, ids if expected is None else expected)
        if list(ids) in (body, [rules.start, *body]):
            return [], [Finding("tokens", "start-token-disputed", (), (_DISPUTE,))]
    if expected is None:
        if rules.adds_start is None:
            text = "No file says whether the model takes a start token. Give --text or --ids."
            return [], [
                Finding("tokens", "start-token-not-checked", (), (Remark("Unknown", text),))
            ]
        # The prompt may have begun with it, if the chat template does.
        is_open = fault and not rules.adds_start and _template_may_start(checkpoint, rules)
        return ([], findings) if is_open else (findings, [])
    body = _after_start(rules, expected)
    if list(ids) != list(expected) and not (
        fault and body in (_after_start(rules, ids), list(ids[1:]))
    ):
        pairs = enumerate(zip(ids, expected, strict=False))
        at = next((at for at, (got, due) in pairs if got != due), min(len(ids), len(expected)))
        remarks = (
            Remark("Mistake", f"The tokens differ from position {at} on."),
            Remark("Expected", f"{list(expected[at : at + 8])}, of {len(expected)} in all"),
            Remark("Got", f"{list(ids[at : at + 8])}, of {len(ids)} in all"),
        )
        findings.append(Finding("tokens", "tokens-differ", (), remarks))
    return findings, []


def _after_start(rules: TokenRules, ids: Sequence[int]) -> list[int]:
    return list(ids[next((at for at, id in enumerate(ids) if id != rules.start), len(ids)) :])


def _fault_at_start(rules: TokenRules, ids: Sequence[int], expected: Sequence[int] | None) -> str:
    def starts(tokens: Sequence[int]) -> int:
        return len(tokens) - len(_after_start(rules, tokens))

    if rules.start is None:
        return ""
    count, due = starts(ids), int(bool(rules.adds_start)) if expected is None else starts(expected)
    token = f"start token {rules.start}"
    token += f" ({rules.texts[rules.start]})" if rules.start in rules.texts else ""
    if count < due and expected is not None and list(ids[1:]) == list(expected[1:]):
        return f"Token {ids[0]} stands in the place of the {token}."
    if count < due:
        return f"The {token} is missing: the dump begins with {ids[0]}."
    if count > due:
        return (
            f"The {token} is doubled."
            if due
            else f"The {token} is added, and the model takes none."
        )
    return ""


def _template_may_start(checkpoint: Checkpoint, rules: TokenRules) -> bool:
    folder, template = (
        checkpoint.files[0].parent,
        checkpoint.metadata.get("tokenizer.chat_template"),
    )
    if not checkpoint.is_gguf:
        template = (read_json(folder / "tokenizer_config.json") or {}).get("chat_template")
        if (file := folder / "chat_template.jinja").is_file():
            template = file.read_text("utf-8", "replace")
    spellings = "bos_token", rules.texts.get(rules.start or 0, "bos_token")
    return any(spelling in str(template) for spelling in spellings)
