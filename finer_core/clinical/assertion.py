"""Gives each entity its certainty, time, subject and section, from the cues in its clause."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from finer_core.clinical.clauses import Clause, find_clauses
from finer_core.clinical.cues import AXES, ENDS, Language, Meaning
from finer_core.clinical.findings import Assertion, Cue, Find
from finer_core.clinical.phrases import Tokens
from finer_core.clinical.reading import Match, Reading
from finer_core.clinical.sections import ALLERGIES, DEFAULTS, find_sections

# Tokens that may lie between a cue, or the last entity that it governed, and the next entity.
_REACH = {"certainty": 9, "time": 20, "subject": 30, "allergen": 6}
_NEAR, _BACK, _LISTED = 4, 6, 3
_USUAL = ("present", "current", "patient")
_OPENING = frozenset("(:-=[")


class Assessed(NamedTuple):
    """An entity's assertion and section, and whether it is only a part of a heading."""

    assertion: Assertion
    section: str | None
    in_heading: bool


class _Said(NamedTuple):
    role: str
    first: int
    stop: int


@dataclass(slots=True)
class _Open:
    """A cue whose scope is open."""

    said: _Said
    until: int  # the last token at which an entity may start
    once: bool = False
    used: bool = False  # it has governed an entity, or a comma or a conjunction has followed it


def assess(tokens: Tokens, entities: Sequence[Find], language: Language) -> list[Assessed]:
    """Assess each entity. They are in the order of their starts."""
    note = Reading(tokens, entities, language)
    sections = find_sections(note)
    scopes = _Scopes(note)
    for clause in find_clauses(note, sections):
        scopes.read(clause)
    firsts, answers = [section.first for section in sections], []
    for (first, stop), axes in zip(note.extents, scopes.said, strict=True):
        kind, in_heading = None, False
        if at := bisect_right(firsts, first):
            heading, end, kind = sections[at - 1]
            in_heading = first < stop <= end
            if default := DEFAULTS.get(kind or ""):
                axes.setdefault(default[0], _Said(default[1], heading, end))
        roles = {axis: said.role for axis, said in axes.items() if axis != "allergen"}
        cues = {
            Cue(tokens.starts[s.first], tokens.ends[s.stop - 1])
            for s in axes.values()
            if s.role not in _USUAL
        }
        section = ALLERGIES if "allergen" in axes else kind
        answers.append(Assessed(Assertion(**roles, cues=tuple(sorted(cues))), section, in_heading))
    return answers


class _Scopes:
    """Reads clauses from left to right, and records in `said` the cue on each axis of each entity."""

    def __init__(self, note: Reading) -> None:
        self._note, self._language = note, note.language
        self.said: list[dict[str, _Said]] = [{} for _ in note.extents]
        self._lead: dict[str, _Open] = {}  # what was open at the colon that began a list

    def read(self, clause: Clause) -> None:
        note, self._stop = self._note, clause.stop
        lead = self._lead.items() if clause.item else ()
        self._open = {axis: _Open(each.said, clause.first + _REACH[axis]) for axis, each in lead}
        self._seen: list[int] = []  # the entities since the last word that ends a scope
        outer, free = list[dict[str, _Open]](), 0
        for index in range(clause.first, clause.stop):
            if cue := note.cues.get(index):
                self._cue(index, cue)
                free = cue.stop
            for number in note.starting.get(index, ()):
                self._entity(number, index)
            if index < free or note.inside[index]:
                continue
            if (word := note.words[index]) == "," or word in self._language.conjunctions:
                for each in self._open.values():
                    each.used = True
                    if (
                        index <= each.until and not each.once
                    ):  # a list goes on, though its items be no entities
                        each.until = max(each.until, index + _LISTED)
            elif word == "for" and note.covered[index - 1]:  # "declined a statin for hyperlipidemia"
                self._open = {a: e for a, e in self._open.items() if e.said.role != "absent"}
            elif word == "(":
                outer.append(dict(self._open))
            elif word == ")" and outer:
                self._open = {
                    a: replace(e, until=max(e.until, index + _LISTED)) for a, e in outer.pop().items()
                }
            elif word == ":":
                self._colon(index, after_cue=index == free)
        if clause.first < clause.stop and note.words[clause.stop - 1] == ":":
            self._lead = self._open
        elif not clause.item:
            self._lead = {}

    def _entity(self, number: int, index: int) -> None:
        self._seen.append(number)
        for axis, each in list(self._open.items()):
            if index <= each.until:
                self.said[number][axis] = each.said
                each.until, each.used = max(each.until, self._note.extents[number][1] + _REACH[axis]), True
            if each.once:
                del self._open[axis]

    def _colon(self, index: int, *, after_cue: bool) -> None:
        """End the scopes that a new label ends. The others go on into the list that the colon begins."""
        label = not after_cue and self._note.tokens.written(max(index - 1, 0))[0].isupper()
        for axis, each in list(self._open.items()):
            if axis == "certainty" and not after_cue and (each.used or label):
                del self._open[axis]
            else:
                each.until = max(each.until, index + _REACH[axis])

    def _cue(self, first: int, cue: Match) -> None:
        if ENDS in cue.meanings:
            self._seen.clear()
            self._open = {
                a: e for a, e in self._open.items() if a == "subject" or e.said.role == "hypothetical"
            }
        for role in dict.fromkeys(m.role for m in cue.meanings if m.role in AXES):
            positions = {m.position for m in cue.meanings if m.role == role}
            self._apply(_Said(role, first, cue.stop), positions)

    def _apply(self, said: _Said, positions: set[str]) -> None:
        axis, note = AXES[said.role], self._note
        if said.role == "other" and not self._language.informant.isdisjoint(self._lead_in(said.first)):
            return
        held = self._open.get(axis)
        if held and said.first <= held.until and self._outranks(held, said, positions):
            held.until = max(held.until, said.stop + _NEAR)
            return
        if "suffix" in positions and self._back(said, reach=note.word(said.first - 1) == "-"):
            return
        if "around" in positions:
            self._back(said, reach=1)
        elif "beside" in positions:
            if self._follows_its_entity(said) and (
                self._back(said, reach=_BACK) or self._closes(said) or self._is_predicate(said)
            ):
                return
        elif "after" in positions:
            either = not positions.isdisjoint(("before", "near"))
            backward = not either or self._closes(said) or self._is_predicate(said)
            if backward and (self._back(said, reach=_BACK) or axis not in ("subject", "allergen")):
                return
        if positions - {"after", "suffix"}:
            reach = _NEAR if "near" in positions else _REACH[axis]
            once = "prefix" in positions
            self._open[axis] = _Open(said, said.stop + (note.word(said.stop) == "-" if once else reach), once)

    def _lead_in(self, first: int) -> list[str]:
        """Return the words before a relative that may mark an informant, as in "by his mother"."""
        return [self._note.word(first - 1), self._note.word(first - 2)][
            : 1 + self._note.word(first - 1).isalpha()
        ]

    def _outranks(self, held: _Open, said: _Said, positions: set[str]) -> bool:
        """Return whether an open cue takes in a later one: "no sign to suggest", "if you have"."""
        if held.said.role == "hypothetical":
            return "after" not in positions or said.role == "current"
        if AXES[said.role] != "certainty" or held.used or held.once or "beside" in positions:
            return False
        if said.role == "present" and said.first - held.said.stop >= _LISTED:
            return False
        return held.said.role != "present" and (said.role != "absent" or "after" in positions)

    def _closes(self, said: _Said) -> bool:
        """Return whether nothing that the cue could govern follows it."""
        note, word = self._note, self._note.word(said.stop)
        if said.stop >= self._stop or word in ",.;)" or word in self._language.joiners:
            return True
        return any(note.word(note.extents[number][1]) == ":" for number in note.starting.get(said.stop, ()))

    def _is_predicate(self, said: _Said) -> bool:
        """Return whether a cue follows "was" or the like, with no entity ahead that it could govern."""
        ahead = self._note.covered[said.stop : min(self._stop, said.stop + _BACK)]
        copula = self._note.word(said.first - 1) in self._language.copulas
        return copula and self._note.word(said.first - 2) != "there" and not any(ahead)

    def _follows_its_entity(self, said: _Said) -> bool:
        """Return whether a mark such as "neg" is for the entity before it, which has no mark of its own."""
        if self._closes(said) or self._is_predicate(said):
            return True
        if not self._seen:
            return False
        first, stop = self._note.extents[self._seen[-1]]
        own = self.said[self._seen[-1]].get("certainty")
        beside = said.first - stop <= (self._note.word(stop) in _OPENING)
        leading = not self._note.tokens.gap(said.stop) and bool(self._note.tokens.gap(said.first))
        return beside and not leading and not (own and own.stop == first and own.role != "possible")

    def _back(self, said: _Said, *, reach: int) -> bool:
        """Apply a cue to the entity before it, and to those listed with that one. Return whether it could."""
        note, language, axis = self._note, self._language, AXES[said.role]
        if not self._seen:
            return False
        first, stop = note.extents[self._seen[-1]]
        if said.first - stop > reach:
            return False
        gap = note.words[stop : said.first]
        if "," in gap or not language.conjunctions.isdisjoint(gap) or self._is_broken(stop, said):
            return False
        if axis == "subject" and not (gap and (gap[0] in _OPENING or gap[0] in language.locating)):
            return False
        if axis == "allergen" and gap:
            return False
        own = self.said[self._seen[-1]].get(axis)
        if said.role == "present" and own and own.role != "present" and note.word(first - 1) != ",":
            return True  # "no rash present", unlike "no fever, rash present"
        self.said[self._seen[-1]][axis] = said
        singular = not language.singular.isdisjoint(note.words[stop : said.stop])
        listed = False
        for number in reversed(self._seen[:-1] if axis != "time" and said.role != "present" else ()):
            between = note.words[note.extents[number][1] : min(first, note.extents[number][1] + _LISTED + 1)]
            joined = not language.alternatives.isdisjoint(between) or "/" in between
            joined |= not singular and not language.conjunctions.isdisjoint(between)
            own = self.said[number].get(axis)
            if len(between) > _LISTED or (own and own.first > note.extents[number][0]):
                break
            if between and not (joined or (listed and "," in between)):
                break
            self.said[number][axis], first, listed = said, note.extents[number][0], listed or joined
        del self._seen[:-1]
        return True

    def _is_broken(self, start: int, said: _Said) -> bool:
        """Return whether a cue on the way back keeps `said` from its entity: "pain began 2 years ago"."""
        cues = (self._note.cues.get(n) for n in range(start, said.first))
        blocking = Meaning("current", "before") if AXES[said.role] == "time" else None
        return any(blocking in cue.meanings for cue in cues if cue)
