"""Keeping what is generated in `spec/` true: `python -m qref.teach.spec_pages spec`.

A format's page needs a title, "## The idea" and "## Arithmetic". The rest is added here.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from qref.errors import QrefError
from qref.formats import Format, LayerFormat, RowFormat, codebooks, layer_formats, row_formats
from qref.teach import mistakes
from qref.teach.pages.diagrams import block_diagram, layer_diagram
from qref.teach.pages.examples import block_example, layer_example
from qref.teach.pages.formula import Formula
from qref.teach.pages.markdown import table, with_generated
from qref.teach.pages.operation_diagrams import OPERATION_DIAGRAMS
from qref.teach.pages.pitfalls import OPERATION_PAGES, format_mistakes, operation_mistakes
from qref.teach.pages.tables import family_tables, index_table, layer_index_table, layout_table


def format_pages() -> dict[str, list[Format]]:
    """The formats on each page of `spec/formats/`. Close families share one."""
    pages: dict[str, list[Format]] = defaultdict(list)
    for row_format in sorted(row_formats(), key=str):
        pages[row_format.page].append(row_format)
    for layer_format in layer_formats():
        pages[layer_format.page].append(layer_format)
    return pages


def format_page(path: Path, formats: Sequence[Format]) -> str:
    """The page at `path`, with its layouts, worked examples and mistakes as they should be."""
    if not path.exists():
        raise QrefError(f"write {path}, with the sections '## The idea' and '## Arithmetic'")
    page, layouts, examples = path.read_text("utf-8"), [], {}
    families = defaultdict(list)
    for format in formats:
        if isinstance(format, LayerFormat):
            families[format.family].append(format)
        elif isinstance(format, RowFormat):
            formula = Formula(format, page, path.parent)
            layouts += [layout_table(format), block_diagram(formula)]
            examples[format.name] = block_example(formula)
    for family, members in families.items():
        layouts.append(family_tables(members))
        if not members[0].rotates:  # an element of such a weight is made from a whole tile
            formula = Formula(members[0], page, path.parent)
            layouts.append(layer_diagram(formula))
            examples[family] = layer_example(formula)
    is_shared = len(examples) > 1
    worked = (f"### Example of `{name}`\n\n" * is_shared + text for name, text in examples.items())
    page = with_generated(page, "Layout", "\n\n".join(filter(None, layouts)))
    page = with_generated(page, "Worked example", "\n\n".join(worked))
    return with_generated(page, "How people get it wrong", format_mistakes(formats))


def _operation_page(path: Path) -> str:
    page = path.read_text("utf-8")
    if path.stem in OPERATION_DIAGRAMS:
        page = with_generated(page, "Layout", OPERATION_DIAGRAMS[path.stem]())
    return with_generated(page, "How people get it wrong", operation_mistakes(path.stem))


def _codebooks(spec: Path) -> Iterator[tuple[Path, str]]:
    """Copies of the package's tables, and their index."""
    pages = {page.stem: page.read_text("utf-8") for page in sorted(spec.glob("formats/*.md"))}
    rows = []
    for source in sorted(Path(codebooks.__file__).parent.glob("*.txt")):
        text = source.read_text("utf-8")
        yield spec / "codebooks" / source.name, text
        comment, *entries = text.splitlines()
        users = (name for name, page in pages.items() if f"codebooks/{source.name}" in page)
        rows.append((
            f"[{source.name}]({source.name})",
            f"{len(entries)} × {len(entries[0].split())}",
            comment.removeprefix("# ").replace("NOTICE", "[NOTICE](../../NOTICE)"),
            ", ".join(f"[{name}](../formats/{name}.md)" for name in users),
        ))  # fmt: skip
    index = table(("File", "Lines × numbers", "Contents and origin", "Used by"), rows)
    yield _index(spec / "codebooks" / "README.md", index)


def _index(path: Path, text: str) -> tuple[Path, str]:
    return path, with_generated(path.read_text("utf-8"), "Index", text)


def _fresh(spec: Path) -> Iterator[tuple[Path, str]]:
    """Each file's right text. Codebooks come first, since the formulas read them."""
    yield from _codebooks(spec)
    yield spec / "mistakes.md", mistakes.page()
    index = f"{index_table(row_formats())}\n\n{layer_index_table(layer_formats())}"
    yield _index(spec / "formats" / "README.md", index)
    for name in OPERATION_PAGES:
        path = spec / f"{name}.md"
        yield path, _operation_page(path)
    for name, formats in format_pages().items():
        path = spec / "formats" / f"{name}.md"
        yield path, format_page(path, formats)


def stale_pages(spec: Path) -> Iterator[tuple[Path, str]]:
    """Each file that is out of date, with its right text."""
    for path, text in _fresh(spec):
        if not path.exists() or path.read_text("utf-8") != text:
            yield path, text


def refresh(spec: Path) -> None:
    for path, text in stale_pages(spec):
        path.write_text(text, "utf-8")
        print(f"Refreshed {path}")


if __name__ == "__main__":
    try:
        refresh(Path(sys.argv[1]))
    except QrefError as error:
        sys.exit(str(error))
