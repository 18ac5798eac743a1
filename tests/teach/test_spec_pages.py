"""The spec's pages are complete, uniform and fresh, and their arithmetic is the reference's."""

import doctest
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.helpers import assert_same_bytes, random_tensor

import qref
from qref.conformance.catalogue import all_mistakes
from qref.conformance.generator import Generator
from qref.conformance.inputs import layer_weights
from qref.formats import BlockFormat, find_format, layer_formats, row_formats
from qref.numerics import cast, unify_nans
from qref.teach.decoder_trace.working import workings
from qref.teach.diagram import Cell, Row, drawn
from qref.teach.explain.formats import subject_of
from qref.teach.pages.diagrams import block_reads
from qref.teach.pages.formula import Formula
from qref.teach.pages.markdown import BEGIN, END, HEADINGS
from qref.teach.pages.pitfalls import OPERATION_PAGES
from qref.teach.spec_pages import format_page, format_pages, stale_pages

SPEC = Path(__file__).parents[2] / "spec"
FORMATS = SPEC / "formats"
OPERATIONS = [SPEC / f"{name}.md" for name in OPERATION_PAGES]
WITH_EXAMPLES = [p for p in sorted(SPEC.rglob("*.md")) if "```pycon" in p.read_text("utf-8")]
SUBJECTS = [*OPERATIONS, *(FORMATS / f"{name}.md" for name in format_pages())]


def test_all_that_is_generated_is_fresh():
    assert not [path.name for path, _ in stale_pages(SPEC)], "run `make spec`"


def test_no_page_or_codebook_is_left_over():
    assert {page.stem for page in FORMATS.iterdir()} == {"README", *format_pages()}
    own = Path(qref.formats.codebooks.__file__).parent.glob("*.txt")
    assert {file.name for file in SPEC.glob("codebooks/*.txt")} == {file.name for file in own}


def test_the_contents_list_every_page():
    contents = (SPEC / "README.md").read_text("utf-8")
    assert [page.name for page in SPEC.glob("*.md") if f"]({page.name})" not in contents] == [
        "README.md"
    ]


def test_every_subject_has_the_same_sections_in_the_same_order():
    for page in SUBJECTS:
        _, *sections = re.split(r"^## ", page.read_text("utf-8"), flags=re.MULTILINE)
        headings, bodies = zip(*(section.split("\n", 1) for section in sections[:5]), strict=True)
        assert headings == HEADINGS, page.name
        assert all(body.strip() for body in bodies), page.name
        assert "```" in bodies[3] and "mistakes.md#" in bodies[4], page.name


def test_every_layout_has_a_diagram():
    """One that is drawn, or one that an example prints."""
    layouts = {page.stem: page.read_text("utf-8").split("\n## ")[2] for page in SUBJECTS}
    without = {name for name, text in layouts.items() if not re.search("\n\n```(pycon)?\n", text)}
    assert without <= {"encoding", "conversion"}


def test_the_margin_of_a_diagram_accounts_for_nameless_bits():
    _, line = drawn([Row("scales[0]", [Cell(7, "scale", "0-31"), Cell(1, "", "224-255")])])
    assert line.endswith("|224-255| scale, the rest")


def test_every_known_mistake_is_on_the_page_of_a_subject():
    text = "".join(page.read_text("utf-8") for page in SUBJECTS)
    assert not [each.name for each in all_mistakes() if f"mistakes.md#{each.name})" not in text]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_worked_examples_print_what_the_page_says(page):
    text = page.read_text("utf-8").replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


def test_a_page_needs_only_its_prose_and_formula(tmp_path):
    page, formats = tmp_path / "q4_k.md", [find_format("q4_k")]
    with pytest.raises(qref.QrefError, match=r"write .*q4_k\.md"):
        format_page(page, formats)
    right = (FORMATS / page.name).read_text("utf-8")
    bare = re.sub(f"## [^\n]*\n\n{BEGIN}.*?{END}\n+", "", right, flags=re.DOTALL)
    assert re.findall("## (.*)", bare) == ["The idea", "Arithmetic"]
    page.write_text(bare, "utf-8")
    assert format_page(page, formats) == right

    page.write_text(bare.replace("- dmin * minimum", "+ dmin * minimum"), "utf-8")
    with pytest.raises(qref.QrefError, match="the formula of q4_k gives"):
        format_page(page, formats)
    page.write_text(bare.replace("## Arithmetic", "## Decoding"), "utf-8")
    with pytest.raises(qref.QrefError, match="under '## Arithmetic'"):
        format_page(page, formats)


@pytest.mark.slow
def test_a_stale_codebook_or_table_is_found(tmp_path):
    spec = shutil.copytree(SPEC, tmp_path / "spec")
    codebook, page = spec / "codebooks/iq4.txt", spec / "norm.md"
    right = [(path, path.read_text("utf-8")) for path in (codebook, page)]
    codebook.write_text(right[0][1].replace("-127", "-128"), "utf-8")
    page.write_text(right[1][1].replace("[norm-offset-twice]", "[twice]"), "utf-8")
    stale = stale_pages(spec)
    assert [next(stale), next(stale)] == right


def formula_of(format):
    return Formula(format, (FORMATS / f"{format.page}.md").read_text("utf-8"), FORMATS)


@pytest.mark.parametrize("format", row_formats(), ids=str)
def test_the_arithmetic_of_a_block_gives_the_references_bytes(format):
    data = random_tensor(format, (2048 // format.block_size, format.block_size)).parts["data"]
    extremes = np.uint8([[0x00], [0x01], [0x7F], [0x80], [0xFF]]).repeat(data.shape[1], axis=1)
    data = np.vstack([data, extremes])
    expected = format.values(data)
    with np.errstate(all="ignore"):
        if not isinstance(format, BlockFormat) and expected.dtype.kind != "i":
            expected = unify_nans(expected.astype(np.float64 if format.name == "f64" else "f4"))
        blocks = map(formula_of(format).of_block, data)
        values = [[element(i=i) for i in range(format.block_size)] for element in blocks]
    actual = np.array(values, expected.dtype)
    assert_same_bytes(actual if actual.dtype.kind == "i" else unify_nans(actual), expected)


# An element of a rotated weight is made from a whole tile, so its family tests its own page.
@pytest.mark.parametrize("format", [f for f in layer_formats() if not f.rotates], ids=str)
@pytest.mark.parametrize("fill", [layer_weights.ordinary, layer_weights.wide])
def test_the_arithmetic_of_a_layer_gives_the_references_bytes(format, fill):
    formula, generator = formula_of(format), Generator(format.name)
    w = layer_weights.layer_tensor(format, generator, (133, 333), fill)
    outputs, inputs = (generator.integers(0, size, 300).tolist() for size in w.shape)
    for dtype in format.output_dtypes:
        element = formula.of_layer(w, dtype)
        with np.errstate(all="ignore"):
            values = [element(n=n, k=k) for n, k in zip(outputs, inputs, strict=True)]
            actual = unify_nans(cast(np.array(values, np.float64), dtype))
        assert_same_bytes(actual, qref.dequantize(w, dtype)[outputs, inputs])


@pytest.mark.parametrize(
    "format",
    [
        pytest.param(format, marks=[] if format.name == "q5_1" else pytest.mark.slow)
        for format in row_formats()
        if isinstance(format, BlockFormat)
    ],
    ids=str,
)
def test_the_page_and_the_decoder_give_each_element_the_same_bits(format):
    def bits(reads):
        return {(at, p.part.name, p.word, bit) for at, p, _ in reads for bit in p.bits}

    worked = workings(subject_of(format).specimen(), range(format.block_size))
    decoder = bits(read for working in worked for read in working.reads)
    page = bits(block_reads(formula_of(format)))
    # A formula reads a table's whole index, though some of its bits may not move this element.
    assert decoder <= page if format.codebook else decoder == page
