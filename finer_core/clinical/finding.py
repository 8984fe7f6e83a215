"""Adds what rules find to the model's entities, and settles where finds overlap."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import get_args

import regex

from finer_core.clinical.findings import Find, Source
from finer_core.clinical.identifiers import find_identifiers
from finer_core.clinical.known import find_again, find_known
from finer_core.clinical.phrases import LETTER, Tokens
from finer_core.clinical.rules import Rules, bare_name
from finer_core.text.spans import Known

_RANKS = {source: rank for rank, source in enumerate(get_args(Source))}
_IN_TOKEN = rf"(?:{LETTER}|\d|(?<=\p{{L}})['’\xad-](?=\p{{L}}))"
_TOKEN_END = regex.compile(rf"(?<={LETTER}|\d){_IN_TOKEN}*+", regex.V1)
_TOKEN_START = regex.compile(rf"(?r){_IN_TOKEN}*+", regex.V1)


def all_finds(
    tokens: Tokens, modelled: Sequence[Find], known: Sequence[Known], rules: Rules, *, identifiers: bool
) -> list[Find]:
    """Return the model's finds and the rules', less those on an allow list. They may overlap."""
    text, finds = tokens.text, list(modelled)
    encoded = text.encode() if rules.patterns else b""
    finds += [Find(*span, type) for type, pattern in rules.patterns for span in pattern.spans(text, encoded)]
    finds += [
        Find(tokens.starts[first], tokens.ends[stop - 1], types[0], source="term")
        for first, stop, types in rules.terms.every(tokens.words)
    ]
    if identifiers:
        finds = _not_allowed(tokens, [*finds, *find_identifiers(text)], rules)
        names = {find[:2]: find for find in finds if rules.kind(find.type) == "name"}
        finds += [again for again in find_again(tokens, names.values()) if again[:2] not in names]
    finds = _not_allowed(tokens, finds, rules)
    are_names = (
        (rules.kind(type) or ("number" if any(map(str.isdigit, text)) else "name")) == "name"
        for type, text in known
    )
    return [*finds, *find_known(tokens, zip(known, are_names, strict=True))] if known else finds


def _not_allowed(tokens: Tokens, finds: list[Find], rules: Rules) -> list[Find]:
    """Leave out each find that lies within a phrase that is allowed for its type."""
    spans: dict[str, list[tuple[int, int]]] = {}
    for first, stop, types in rules.allowed.every(tokens.words):
        for name in types:
            spans.setdefault(name, []).append((tokens.starts[first], tokens.ends[stop - 1]))
    starts = {type: [start for start, _ in each] for type, each in spans.items()}
    reach = {type: [0, *accumulate((end for _, end in each), max)] for type, each in spans.items()}
    return [
        f
        for f in finds
        if (type := bare_name(f.type)) not in spans
        or reach[type][bisect_right(starts[type], f.start)] < f.end
    ]


def _precedence(find: Find) -> tuple[int, int]:
    return find.start - find.end, _RANKS[find.source]


def without_overlaps(finds: Iterable[Find], length: int, *, fixed: Sequence[Find] = ()) -> list[Find]:
    """Return, in order, `fixed` and the longest finds that fit around them. Given spans may overlap."""
    taken, kept = bytearray(length), list(fixed)  # 1 under the model's finds, and 2 under any other
    for find in fixed:
        taken[find.start : find.end] = b"\2" * (find.end - find.start)
    for find in sorted(finds, key=_precedence):
        under, mark = taken[find.start : find.end], 1 if find.source == "model" else 2
        if 2 not in under and (mark == 1 or 1 not in under):
            taken[find.start : find.end] = bytes([mark]) * len(under)
            kept.append(find)
    return sorted(kept)


def joined(text: str, finds: Iterable[Find]) -> list[Find]:
    """Widen finds to whole tokens, and join those that overlap under the longest one's type."""
    groups: list[tuple[int, int, Find]] = []
    for find in sorted(finds, key=lambda find: find.start):
        start, end, best = find.start, find.end, find
        before = groups[-1][1] if groups else 0
        if (
            start > before
            and text[start].isalnum()
            and (token := _TOKEN_START.match(text, before, start + 1))
        ):
            start = min(start, token.start())
        if end > before and (token := _TOKEN_END.match(text, end)):
            end = token.end()
        if start < before:
            start, last, other = groups.pop()
            end, best = max(end, last), min(other, find, key=_precedence)
        groups.append((start, end, best))
    return [best._replace(start=start, end=end) for start, end, best in groups]
