"""Runs a release over unannotated notes, to choose among them and to pre-annotate them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from finer_core.choosing.doubts import Doubts, doubts
from finer_core.choosing.likeness import SeenTexts
from finer_core.choosing.ranking import by_doubt
from finer_core.choosing.request import Request, Strategy
from finer_core.corpus.writers.outgoing import Outgoing, suggested
from finer_core.errors import FinerError
from finer_core.inference.pipeline import find_entities
from finer_core.release.manifest import Release
from finer_core.release.names import ReleaseNames
from finer_core.text.spans import Document

if TYPE_CHECKING:
    from finer_core.inference.engine import Engine

_CHARACTERS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Choice:
    """The chosen notes with the model's spans, best first, and how they were come by."""

    notes: Sequence[Outgoing]
    types: frozenset[str]
    model_version: str
    by: Strategy
    read: int
    near_duplicates: int


def wanted_types(release: Release, asked: Sequence[str], *, also: Collection[str] = ()) -> frozenset[str]:
    """Return the present names of the types `asked` for, or else of all that the release has in use.

    It may lack the types that are in `also`.
    """
    names = ReleaseNames.read(release)
    present = {names.types.name(names.key(name)) if names.knows(name) else name for name in asked}
    known = sorted({*names.shown, *also})
    if unknown := present.difference(known):
        raise FinerError(f"--type: there is no type {min(unknown)!r}. Choose from {', '.join(known)}.")
    return frozenset(present or names.shown)


def _called(release: Release, types: Collection[str]) -> dict[str, str]:
    """Return the present name of each of the release's own types that is among `types`."""
    return {e.key: e.name for e in ReleaseNames.read(release).types.entries if e.name in types}


def choose(
    engine: "Engine",
    notes: Sequence[Document],
    annotated: Iterable[str],
    types: frozenset[str],
    request: Request,
    on_note: Callable[[], None] = lambda: None,
) -> Choice:
    """Choose from `notes`, which are in a random order, none that is nearly another or an `annotated` text.

    A model has no doubts about types that it lacks. If it lacks them all, the choice is random.
    """
    texts, seen, refused = [note.text for note in notes], SeenTexts(annotated), 0

    def take(note: int) -> bool:
        nonlocal refused
        refused += not (new := seen.add_if_new(texts[note]))
        return new

    rows = engine.release.labels.rows(_called(engine.release, types))
    by: Strategy = request.by if rows else "random"
    if by == "doubt":
        order = by_doubt(texts, list(_doubts(engine, notes, rows, on_note)), take)
    else:
        order = filter(take, range(len(notes)))
    chosen = list(pre_annotate(engine, (notes[n] for n in islice(order, request.count)), types))
    if not chosen:
        raise FinerError(
            f"each of the {len(notes):,} notes that were read is nearly the same as an annotated one. Add "
            "other notes, or raise --sample."
        )
    return Choice(chosen, types, engine.release.version, by, len(notes), refused)


def pre_annotate(engine: "Engine", notes: Iterable[Document], types: frozenset[str]) -> Iterator[Outgoing]:
    """Yield each note with what the model finds of `types`, as suggestions."""
    called = _called(engine.release, types)
    for group in _groups(notes):
        for note, found in zip(group, find_entities(engine, [note.text for note in group]), strict=True):
            renamed = (e._replace(type=called[e.type]) for e in found if e.type in called)
            yield suggested(note, renamed, types, engine.release.version)


def _doubts(
    engine: "Engine", notes: Iterable[Document], rows: Sequence[int], on_note: Callable[[], None]
) -> Iterator[Doubts]:
    for group in _groups(notes):
        windows = [engine.windower.split(note.text) for note in group]
        logits = engine.logits([window for each in windows for window in each])
        engine.processor.check(logits)
        remaining = iter(logits)
        for note, each in zip(group, windows, strict=True):
            yield doubts(note.text, each, list(islice(remaining, len(each))), rows)
            on_note()


def _groups(notes: Iterable[Document]) -> Iterator[list[Document]]:
    """Yield the notes in groups that fill the model's batches, and keep its logits small."""
    group, size = list[Document](), 0
    for note in notes:
        group.append(note)
        if (size := size + len(note.text)) >= _CHARACTERS_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group
