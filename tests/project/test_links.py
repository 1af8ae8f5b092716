"""Every relative link in the README, the changelog and docs/ leads to a file, and to an anchor that it has."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def inline_tokens(page):
    return [child for token in tokens_of(page) for child in token.children or ()]


def links(page):
    return [link for token in inline_tokens(page) if (link := token.attrs.get("href") or token.attrs.get("src"))]


def anchors(page):
    """Those of `<a id>`, and those that GitHub makes of headings."""
    html = "".join(token.content for token in inline_tokens(page) if token.type == "html_inline")
    found, seen = set(re.findall(r'<a id="([^"]+)"', html)), Counter()
    for opening, inline in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in inline.children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


def broken_links(page):
    return [link for link in links(page) if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_the_index_lists_every_page():
    assert {page.name for page in (ROOT / "docs").glob("*.md")} - set(links(ROOT / "docs/README.md")) == {"README.md"}


def test_missing_files_and_anchors_are_found(tmp_path):
    (tmp_path / "b.md").write_text('# A pod\'s `--at`\n## Twice\n## Twice\n<a id="hold"></a>hold\n```\n# Code\n```\n')
    (page := tmp_path / "a.md").write_text(
        "# Here\n[.](b.md#a-pods---at) [.](b.md#twice-1) [.](b.md#hold) [.](#here) `[.](code.md)`\n"
        "[.](c.md) ![.](c.png) [.](#twice)\n\n| a |\n|---|\n| [.](b.md#code) |\n"
    )
    assert broken_links(page) == ["c.md", "c.png", "#twice", "b.md#code"]
