"""What holds for the manual as a whole: its links, its table of pages, and its generated page."""

import os
import re
import subprocess
import sys
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.manual.page import DOCS

ROOT = DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    return [urlsplit(target) for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens, seen = parse(page), Counter()
    for heading in (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open"):
        words = "".join(child.content for child in heading.children)
        anchor = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or unquote(link.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert [link.geturl() for link in links(page) if not link.scheme and not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.path for link in links(ROOT / "README.md")}

    assert set(DOCS.rglob("*.md")) - linked == set()


def test_the_command_reference_is_current_whatever_the_terminal_and_settings():
    environment = os.environ | {"COLUMNS": "30", "FORCE_COLOR": "1", "FINER_DIR": "elsewhere"}
    command = [sys.executable, ROOT / "scripts/commands.py", "--check"]

    checked = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert checked.returncode == 0, checked.stderr
