"""Numbers, paragraphs and tables as plain text."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from qref.conformance.wording import number

_LINE_WIDTH = 100


def written(value: Any) -> str:
    """With digits enough to tell it from its neighbours, and no point if it is whole."""
    return number(np.asarray(value)).removesuffix(".0")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def section(title: str, paragraphs: Sequence[str]) -> str:
    return f"{title}\n" + "\n\n".join(paragraphs)


def indented(lines: Iterable[str]) -> str:
    """Lines under a section's title."""
    return textwrap.indent("\n".join(lines), "  ")


def wrapped(text: str, indent: int = 2) -> str:
    """A paragraph under a section's title."""
    lines = textwrap.fill(text, _LINE_WIDTH - indent, break_on_hyphens=False)
    return textwrap.indent(lines, " " * indent)


def labelled(paragraphs: Sequence[tuple[str, str]]) -> str:
    """Labels down the left, with each one's text wrapped beside it."""
    indent = max(len(label) for label, _ in paragraphs) + 4
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(f"  {label}".ljust(indent) + text) for label, text in paragraphs)
