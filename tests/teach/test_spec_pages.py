"""The format pages are complete and fresh, and their arithmetic is the reference's."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_bytes, random_tensor

import qref
from qref.formats import BlockFormat, layer_formats, row_formats
from qref.numerics import bits_of, unify_nans
from qref.teach.spec_pages import refresh, stale_pages

PAGES = Path(__file__).parents[2] / "spec" / "formats"


def test_every_format_has_a_fresh_page_and_no_other_has_one():
    assert not list(stale_pages(PAGES)), "run `make spec`"
    families = {format.page for format in layer_formats()}
    assert {page.stem for page in PAGES.iterdir()} == {
        "README",
        *(format.page for format in row_formats()),
        *families,
    }


def test_a_stale_table_is_found_and_refreshed_and_a_missing_page_named(tmp_path):
    folder = shutil.copytree(PAGES, tmp_path / "formats")
    page = folder / "q4_k.md"
    right = page.read_text("utf-8")
    page.write_text(right.replace("| 16-143 | `qs` | `uint8[128]` |", "| 16-79 |"), "utf-8")
    assert list(stale_pages(folder)) == [page]
    refresh(folder)
    assert page.read_text("utf-8") == right
    page.unlink()
    with pytest.raises(qref.QrefError, match=r"write .*q4_k\.md"):
        stale_pages(folder)


def notation(page, float_type):
    """What spec/formats/README.md defines. Beside a NumPy float, a Python integer stays exact."""
    link = re.search(r"`table`\s+is\s+\[.*\]\((.*)\)", page)
    return {
        "bits": lambda x, first, count: x >> first & (2**count - 1),
        "popcount": int.bit_count,
        "ldexp": lambda mantissa, exponent: float_type(math.ldexp(mantissa, exponent)),
        "float16_from_bits": lambda x: np.float32(np.uint16(x).view(np.float16)),
        "infinity": math.inf,
        "NaN": math.nan,
        "table": link and np.loadtxt(PAGES / link[1], int, ndmin=2).tolist(),
    }


def fields_of(format, block):
    if not isinstance(format, BlockFormat):
        return {"x": int(bits_of(block["value"])[0])}
    fields = {}
    for name in block.dtype.names:
        stored = block[name]
        numbers = list(stored.astype(np.float32)) if stored.dtype.kind == "f" else stored.tolist()
        fields[name] = numbers[0] if len(numbers) == 1 else numbers
    return fields


@pytest.mark.parametrize("format", row_formats(), ids=str)
def test_the_arithmetic_on_the_page_gives_the_references_bytes(format):
    page = (PAGES / f"{format.page}.md").read_text("utf-8")
    if format.shared_page:
        (page,) = [section for section in page.split("\n### ") if f"\n# {format}\n" in section]
    lines = compile(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1], format.name, "exec")
    data = random_tensor(format, (2048 // format.block_size, format.block_size)).parts["data"]
    extremes = np.uint8([[0x00], [0x01], [0x7F], [0x80], [0xFF]]).repeat(data.shape[1], axis=1)
    data = np.vstack([data, extremes])
    expected = format.values(data)
    if not isinstance(format, BlockFormat) and expected.dtype.kind != "i":
        with np.errstate(invalid="ignore"):
            expected = unify_nans(expected.astype(np.float64 if format.name == "f64" else "f4"))
    names, values = notation(page, expected.dtype.type), []
    with np.errstate(all="ignore"):
        for block in format.parse(data):
            fields = fields_of(format, block)
            for i in range(format.block_size):
                exec(lines, names, scope := {**fields, "i": i})
                values.append(scope["value"])
    actual = np.array(values, expected.dtype).reshape(expected.shape)
    assert_same_bytes(actual if actual.dtype.kind == "i" else unify_nans(actual), expected)
