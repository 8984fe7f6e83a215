"""How often assertion, sections, codes and redaction are right, beside their peers."""

import csv
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.clinicalbench import corpora
from benchmarks.clinicalbench.setting import Figures, Setting, given
from finer.evaluation.clinical import score_clinical
from finer_core.clinical import scoring
from finer_core.clinical.annotation import NOBODY
from finer_core.clinical.findings import Assertion, Attributes, Concept
from finer_core.clinical.rules import NO_SITE, Site
from finer_core.clinical.vocabulary_table import read_rows
from finer_core.export.resolve import resolve_release
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import TagOptions, find_entities, finish_whole
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document, Entity

_ASSERTIONS = TagOptions(assertions=True)


def assertion(setting: Setting) -> Figures:
    notes = corpora.maccrobat(setting.corpora, tune=setting.tune)
    sentences = sum(bool(line.strip()) for note in notes for line in note.text.splitlines())

    def figures(counts: Mapping[str, Counts], seconds: float) -> Figures:
        scores = {name: round(each.f1, 1) for name, each in counts.items()}
        return scores | {"sentences_a_cpu_second": round(sentences / seconds)}

    tagged = [(note, given(note)) for note in notes]
    counts = score_clinical(tagged, _ASSERTIONS, NO_SITE).assertions or {}
    started = time.process_time()
    for note, found in tagged:
        finish_whole(note.text, found, _ASSERTIONS, NO_SITE, NOBODY)
    result = {"FINER": figures(counts, time.process_time() - started)}
    for name in ("negspacy", "medspacy"):
        if answer := setting.peer(name, [(n.text, [(s.start, s.end) for s in n.spans]) for n in notes]):
            answered = [
                (note, {s: Attributes(assertion=Assertion(v)) for s, v in zip(note.spans, said, strict=True)})
                for note, said in zip(notes, answer["said"], strict=True)
            ]
            result[name] = figures(scoring.score_assertions(answered), answer["cpu_seconds"])
    return result | {"sentences": sentences, "spans": {name: each.support for name, each in counts.items()}}


def sections(setting: Setting) -> Figures:
    """The section of the first word under each of ACI-Bench's headings, which are lines in capitals."""
    got: Counter[tuple[str, str | None]] = Counter()
    for path in sorted((setting.corpora / "aci-bench").glob("*.csv")):
        with path.open(newline="") as file:
            for text in (row["note"] for row in csv.DictReader(file)):
                under = list(re.finditer(r"(?m)^([A-Z][A-Z &]+):? *$(?=\s+(?![A-Z &]+:? *$)\W*(\w+))", text))
                entities = [Entity(*match.span(2), "WORD", 1.0) for match in under]
                options = TagOptions(assertions=True, redaction="mask")  # which keeps words in headings
                note = finish_whole(text, entities, options, NO_SITE, NOBODY)
                at = {e.start: a.section for e, a in zip(note.entities, note.attributes, strict=True)}
                got.update((match[1].strip(), at.get(match.start(2))) for match in under)
    return {f"{heading}: {section}": count for (heading, section), count in got.most_common()}


def codes(setting: Setting) -> Figures:
    """Accuracy at 1. A mention is unseen if no annotated one of its type has its words, in any case."""
    splits = ("Training", "Development", "Test")[: 3 - setting.tune]
    annotated, notes = (
        corpora.bc5cdr(setting.corpora, *splits[:-1]),
        corpora.bc5cdr(setting.corpora, splits[-1]),
    )
    seen = {(s.type, n.text[s.start : s.end].lower()) for n in annotated for s in n.spans}
    unseen = [
        replace(n, spans=tuple(s for s in n.spans if (s.type, n.text[s.start : s.end].lower()) not in seen))
        for n in notes
    ]
    result: Figures = {}
    for name, own in (("vocabulary alone", []), ("with annotated names", annotated)):
        with tempfile.TemporaryDirectory() as folder:
            site = Site.load(corpora.mesh_rules(setting.corpora, Path(folder), own), None)
            for part, scored in (("all", notes), ("unseen", unseen)):
                shares = score_clinical(
                    [(n, given(n)) for n in scored], TagOptions(concepts=True), site
                ).concepts
                result[f"FINER, {name}, {part}"] = _percentages(shares or {})
                result[f"spans, {part}"] = {type: share.spans for type, share in (shares or {}).items()}
            if setting.peer_python:
                nearest = _nearest(setting, Path(folder), notes)
                for part, scored in (("all", notes), ("unseen", unseen)):
                    answered = (
                        (n, {s: nearest[s.type, n.text[s.start : s.end]] for s in n.spans}) for n in scored
                    )
                    result[f"TF-IDF, {name}, {part}"] = _percentages(scoring.score_concepts(answered))
    return result


def _nearest(setting: Setting, folder: Path, notes: Sequence[Document]) -> dict[tuple[str, str], Attributes]:
    nearest = {}
    for type in ("Disease", "Chemical"):
        rows = (row for name in (f"{type}-own.csv", f"{type}.csv") for row in read_rows(folder / name))
        names = [(name, row.code) for row in rows for name in row.names]
        mentions = sorted({n.text[s.start : s.end] for n in notes for s in n.spans if s.type == type})
        found = setting.peer("tfidf", {"names": [name for name, _ in names], "mentions": mentions})
        for mention, index in zip(mentions, found, strict=True):
            nearest[type, mention] = Attributes(concepts=(Concept("", names[index][1], "", 1),))
    return nearest


def identifiers(setting: Setting) -> Figures:
    notes = corpora.asq_phi(setting.corpora, tune=setting.tune)
    texts = [note.text for note in notes]
    found = find_entities(load_engine(resolve_release(setting.model), EngineOptions()), texts)
    hidings = {
        f"FINER, {name}": score_clinical(tagged, TagOptions(identifiers=True), NO_SITE).hiding
        for name, tagged in (
            ("patterns", [(note, ()) for note in notes]),
            ("with the model", list(zip(notes, found, strict=True))),
        )
    }
    for name, spans in (setting.peer("presidio", texts) or {}).items():
        hidings[f"Presidio, {name}"] = scoring.score_hiding(
            zip(notes, map(_masked, texts, spans), strict=True)
        )
    return {
        name: _percentages({"all": hiding.overall, **hiding.per_type})
        | {
            "spans": hiding.overall.spans,
            "with_any_left": f"{hiding.notes_with_any_left} of {hiding.notes}",
            "clean_flagged": f"{hiding.clean_flagged} of {hiding.clean_notes}",
        }
        for name, hiding in hidings.items()
        if hiding
    }


def _masked(text: str, spans: Iterable[Sequence[int]]) -> str:
    hidden = {place for start, end in spans for place in range(start, end)}
    return "".join("*" if place in hidden else character for place, character in enumerate(text))


def _percentages(shares: Mapping[str, scoring.Share]) -> Figures:
    return {name: round(share.percent, 1) for name, share in shares.items()}
