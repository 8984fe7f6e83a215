"""A node's gate, for a release that `finer train` has made."""

from collections.abc import Sequence

from finer.alone.notes import Notes
from finer_core.federation.gate import Bar, GateRules, Judgement, Side, judge, sample_others
from finer_core.federation.pairing import Found
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.release.manifest import Release
from finer_core.release.store import ReleaseStore
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document


class _Evidence:
    def __init__(self, releases: Sequence[Release], notes: Notes, options: EngineOptions) -> None:
        self._notes = {"holdout": notes.holdout, "others": sample_others(notes.training)}
        self._found: dict[tuple[str, str], Found] = {}
        for release in releases:
            engine = load_engine(release, options)
            for side, some in self._notes.items():
                self._found[release.version, side] = find_entities(engine, [note.text for note in some])

    def notes(self, side: Side) -> Sequence[Document]:
        return self._notes[side]

    def found(self, release: str, side: Side) -> Found:
        return self._found[release, side]


def gate(store: ReleaseStore, release: Release, notes: Notes, options: EngineOptions) -> Judgement:
    """Judge `release` with the store's promoted release as every type's bar."""
    served = store.current()
    bars = {name: Bar(served.version, Counts()) for name in served.types} if served else {}
    evidence = _Evidence([release, *filter(None, [served])], notes, options)
    return judge(release.version, release.types, bars, evidence, GateRules())
