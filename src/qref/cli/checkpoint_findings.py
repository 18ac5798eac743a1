"""The findings of `inspect` and `diff`, as text."""

from collections.abc import Sequence

from qref.checkpoint.finding import Finding
from qref.cli import terminal

_MOST_TENSORS = 4
_MOST_OF_A_NAME = 6


def say(findings: Sequence[Finding]) -> None:
    for name in dict.fromkeys(finding.name for finding in findings):
        own = [finding for finding in findings if finding.name == name]
        lines = ["", f"{'ERROR' if own[0].is_error else 'Note'} {name}"]
        for finding in own[:_MOST_OF_A_NAME]:
            lines += [f"  {finding.message}"]
            lines += [f"    {tensor}" for tensor in finding.tensors[:_MOST_TENSORS]]
            lines += _rest("    ", len(finding.tensors) - _MOST_TENSORS)
        lines += _rest("  ", len(own) - _MOST_OF_A_NAME)
        lines += [f"  So: {text}" for text in dict.fromkeys(each.consequence for each in own)]
        terminal.say("\n".join(map(terminal.printable, lines)))


def _rest(indent: str, count: int) -> list[str]:
    return [f"{indent}and {count} more, which --json lists"] if count > 0 else []
