"""The specification names every case, and its tables name no other."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from qref.conformance.catalogue import all_cases

SPEC = Path(__file__).parents[2] / "spec"

# Each section of conformance.md that lists cases, and their operations.
SECTIONS = {
    "Decoding": ["dequantize", "gather"],
    "Encoding": ["quantize"],
    "KV caches": ["quantize", "dequantize", "attention"],
    "Matmul": ["matmul"],
    "RoPE, norms, activations and scalings": [
        "rope",
        "norm",
        "add_norm",
        "glu",
        "softcap",
        "scale",
    ],
    "Routing": ["route"],
    "The expert layer": ["experts"],
}
ON_THEIR_OWN_PAGE = {"attention": "attention.md", "quantize": "encoding.md"}


def section(page, heading):
    text = (SPEC / page).read_text("utf-8")
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)[1]


def patterns_in(text):
    """What stands between backticks, with a wildcard for each word in capitals."""
    spans = re.findall("`([^`]+)`", text)
    return {re.sub("[A-Z]+", "*", span) for span in spans if re.search("[a-z]", span)}


def names_of(*operations):
    """Without the endings that the specification explains once."""
    names = {case.name for case in all_cases() if case.operation.name in operations}
    return {re.sub("(?<!many)-many-(rows|tokens)$", "", name) for name in names}


def test_every_case_is_named():
    for operation in {case.operation.name for case in all_cases()}:
        texts = [section("conformance.md", key) for key in SECTIONS if operation in SECTIONS[key]]
        if operation in ON_THEIR_OWN_PAGE:
            texts.append(section(ON_THEIR_OWN_PAGE[operation], "Conformance"))
        patterns = patterns_in("".join(texts))
        for name in names_of(operation):
            assert any(fnmatchcase(name, pattern) for pattern in patterns), (operation, name)


@pytest.mark.parametrize("heading", SECTIONS)
def test_every_name_in_a_table_is_a_case(heading):
    first_cells = re.findall(r"^\| (`.*?) \|", section("conformance.md", heading), re.MULTILINE)
    patterns = patterns_in("".join(cell for cell in first_cells if not cell.endswith(" case")))
    names = names_of(*SECTIONS[heading])
    assert patterns
    for pattern in patterns:
        assert any(fnmatchcase(name, pattern) for name in names), pattern
