"""Lets MkDocs build README.md, docs/ and spec/ where they lie, with the links that GitHub follows.

Any other file that a page links to is copied in, and a folder gets a list of its files.
"""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]


def pages() -> list[Path]:
    return [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/**/*.md")),
        *sorted(ROOT.glob("spec/**/*.md")),
    ]


@cache
def parsed(text: str) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(text)


def links(page: Path) -> Iterator[tuple[str, Path, str]]:
    """Each relative link or image: as it is written, its file and its anchor."""
    for block in parsed(page.read_text("utf-8")):
        for token in block.children or ():
            written = str(token.attrs.get("href") or token.attrs.get("src") or "")
            if written and not (url := urlsplit(written)).scheme:
                target = (page.parent / unquote(url.path)).resolve() if url.path else page
                yield written, target, unquote(url.fragment)


def _name(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


def _index(folder: Path) -> Path:
    return folder / "README.md"


def _listed(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file())


def _reachable() -> list[Path]:
    """The pages and all that they lead to. The list grows as it is walked."""
    found = pages()
    for path in found:
        if path.suffix == ".md":
            targets = [to for _, to, _ in links(path)] if path.exists() else _listed(path.parent)
            targets = [_index(to) if to.is_dir() else to for to in targets if to.exists()]
            found += [target for target in dict.fromkeys(targets) if target not in found]
    return found


def _section(folder: str, index: str) -> list[str]:
    """The pages of `folder`, in the order in which `index` last mentions them."""
    order = {target: place for place, (_, target, _) in enumerate(links(ROOT / index))}
    order[ROOT / index] = -1
    own = sorted((ROOT / folder).glob("*.md"))
    return [_name(page) for page in sorted(own, key=lambda page: order.get(page, len(own) ** 2))]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    found = [file for file in files if file.src_dir != config.docs_dir]  # the theme's
    for path in [*_reachable(), *(ROOT / name for name in config.extra_css)]:
        if path.exists():
            found.append(File(_name(path), str(ROOT), config.site_dir, config.use_directory_urls))
        else:
            items = "".join(f"- [{each.name}]({each.name})\n" for each in _listed(path.parent))
            text = f"# {_name(path.parent)}\n\n{items}"
            found.append(File.generated(config, _name(path), content=text))
    formats = [*_section("spec/formats", "spec/formats/README.md"), "spec/codebooks/README.md"]
    names = (file.src_uri for file in found if file.is_documentation_page())
    others = [name for name in names if ROOT / name not in pages()]
    config.nav = [
        "README.md",
        {"Manual": _section("docs", "README.md") + others},
        {"Specification": _section("spec", "spec/README.md")},
        {"Formats": formats},
    ]
    return Files(found)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """A link to a folder goes to its index."""
    path = ROOT / page.file.src_uri
    for written, target, _ in links(path) if path.exists() else ():
        if target.is_dir():
            index = os.path.relpath(_index(target), path.parent)
            markdown = markdown.replace(f"]({written})", f"]({index})")
    return markdown
