"""What holds for the manual as a whole: its links, its table of pages, and its generated page."""

import os
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from finer.cli.main import build
from scripts import commands
from tests.manual.page import DOCS

ROOT = DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


@cache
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


def code(page):
    """The page's code blocks and code spans, a line at a time."""
    tokens = [each for token in parse(page) for each in (token, *(token.children or ()))]
    texts = [token.content for token in tokens if token.type in ("fence", "code_inline")]
    return [line for text in texts for line in text.replace("\\\n", "").splitlines()]


def unknown_words(line):
    """The commands and flags in a call of `finer` that the command line lacks."""
    words = line.split()
    command = typer.main.get_command(build(words[0]))
    while words and hasattr(command, "commands") and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if (name := words.pop(0)) not in command.commands:
            return [name]
        command = command.commands[name]
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return [flag for flag in re.findall(r"(?<![\w-])--[a-z-]+", line) if flag not in {*flags, "--help"}]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_flag_that_a_page_shows_exists(page):
    call = re.compile(r"(?:^\s*|\$ |\| |bin/)finer ([a-z][^|;&]*)")
    calls = {found for line in code(page) for found in call.findall(line)}
    calls.discard("signature 1")  # trust.md's prefix of signed bytes

    assert {line: words for line in calls if (words := unknown_words(line))} == {}


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.path for link in links(ROOT / "README.md")}

    assert set(DOCS.rglob("*.md")) - linked == set()


def test_the_command_reference_is_current_whatever_the_terminal_and_settings():
    environment = os.environ | {"COLUMNS": "30", "FORCE_COLOR": "1", "FINER_DIR": "elsewhere"}
    command = [sys.executable, ROOT / "scripts/commands.py", "--check"]

    checked = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert checked.returncode == 0, checked.stderr


def test_the_command_reference_has_a_table_for_each_help_panel():
    app = typer.Typer(add_completion=False)
    for name, panel in (("init", "Set up"), ("add", "Data"), ("join", "Set up"), ("run", None)):
        app.command(name, help="Help.", rich_help_panel=panel)(lambda: None)

    page = commands.generate(app)

    first_cells = re.findall(r"^\| \[?`?([\w ]+\w)", page, re.MULTILINE)
    assert first_cells == ["Command", "run", "Set up", "init", "join", "Data", "add"]
