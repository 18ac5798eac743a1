"""The pages link only to what exists, and build as a site."""

import re
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest

from docs.mkdocs_hooks import ROOT, links, pages, parsed


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for opening, inline in pairwise(parsed(page.read_text("utf-8"))):
        if opening.type == "heading_open":
            words = "".join(token.content for token in inline.children).lower()
            slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    for written, target, anchor in links(page):
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            yield written


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}" for page in pages() for link in broken_links(page)
    ]
    assert not broken, "\n".join(broken)


def test_a_missing_file_image_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    right = "# A `b`'s c\n\n# A bs c\n\n[1](#a-bs-c) [2](page.md#a-bs-c-1) `[3](code.md)`"
    page.write_text(f"{right} [4](#a) ![5](gone.svg)\n\n| x |\n|---|\n| [6](gone.md) |\n", "utf-8")
    assert list(broken_links(page)) == ["#a", "gone.svg", "gone.md"]


@pytest.mark.slow
def test_the_site_builds_strictly_and_holds_the_codebooks(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    page = (tmp_path / "spec/formats/iq3_s.html").read_text("utf-8")
    assert "<table>" in page and 'href="../codebooks/iq3_s.txt"' in page
    for codebook in ROOT.glob("src/qref/formats/codebooks/*.txt"):
        assert (tmp_path / "spec/codebooks" / codebook.name).read_bytes() == codebook.read_bytes()
    assert (tmp_path / "index.html").exists() and (tmp_path / "docs/checking.html").exists()
