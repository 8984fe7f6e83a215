"""Synthetic notes with their entities in square brackets."""

import re

from finer_core.clinical.annotation import NOBODY
from finer_core.clinical.rules import NO_SITE, Site, load_rules
from finer_core.clinical.surrogates import SurrogateKey
from finer_core.inference.pipeline import TagOptions, finish_whole
from finer_core.text.spans import Entity

KEY = SurrogateKey(bytes(range(32)))
_MARK = re.compile(r"\[([^\[\]|]+)(?:\|([^\]]*))?\]")


def unmarked(marked):
    """Return the text of "a [fever|LABEL]", and each entity's start, end and label."""
    text, spans, read = "", [], 0
    for match in _MARK.finditer(marked):
        text += marked[read : match.start()]
        spans.append((len(text), len(text) + len(match[1]), match[2] or ""))
        text, read = text + match[1], match.end()
    return text + marked[read:], spans


def tagged(marked, site=NO_SITE, about=NOBODY, **options):
    """Run the clinical work as if a model had found the marked entities, with their labels as types."""
    text, spans = unmarked(marked)
    entities = [Entity(start, end, label or "PROBLEM", 0.9) for start, end, label in spans]
    return finish_whole(text, entities, TagOptions(**options), site, about)


def site_with(folder, rules, **files):
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / "rules.toml").write_text(rules)
    return Site(load_rules(folder / "rules.toml"), KEY)
