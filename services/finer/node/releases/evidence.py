"""What a node's releases find in its own notes."""

from collections.abc import Sequence

from finer.node.storage.directory import NodeDirectory
from finer_core.federation.gate import Side, sample_others
from finer_core.federation.pairing import Found
from finer_core.inference.engine import Engine
from finer_core.inference.loading import load_engine
from finer_core.inference.pipeline import find_entities
from finer_core.text.scoring import Counts, score
from finer_core.text.spans import Document

Findings = dict[tuple[str, int], Found]
"""Entities by release and hash of the notes' texts. They hold offsets, and no text."""


class SiteEvidence:
    """Tags a node's notes with its stored releases, each once. Keep one only while it is in use.

    What it finds goes into `known`, which may outlast it.
    """

    def __init__(self, home: NodeDirectory, known: Findings | None = None) -> None:
        self._home = home
        self._known = {} if known is None else known
        self._loaded: Engine | None = None
        self._notes: dict[Side, Sequence[Document]]
        while True:  # until no import or withdrawal has come between the two readings
            self.revision = home.examples.revision()
            holdout = home.examples.holdout()
            # A site that has retired its training notes can still see what models find in its hold-out.
            self._notes = {"holdout": holdout, "others": sample_others(home.examples.training() or holdout)}
            if home.examples.revision() == self.revision:
                break
        self._hashes = {side: hash(tuple(note.text for note in notes)) for side, notes in self._notes.items()}
        for release, texts in list(self._known):
            if texts not in self._hashes.values() or release not in home.releases:
                del self._known[release, texts]

    def notes(self, side: Side) -> Sequence[Document]:
        """Return the hold-out, or a sample of the training notes."""
        return self._notes[side]

    def found(self, release: str, side: Side) -> Found:
        """Return a release's entities in those notes. Raises FinerError if it is gone or damaged."""
        if (key := (release, self._hashes[side])) not in self._known:
            if self._loaded is None or self._loaded.release.version != release:
                self._loaded = None  # so that two are never in memory together
                # The tagger's own options, so that this is the device and precision that would be served.
                self._loaded = load_engine(self._home.releases.get(release), self._home.settings.tagger)
            self._known[key] = find_entities(self._loaded, [note.text for note in self._notes[side]])
        return self._known[key]

    def scores(self, release: str) -> dict[str, Counts]:
        """Return a release's counts on the hold-out, for each of its types that has a mention there."""
        scores = score(zip(self._notes["holdout"], self.found(release, "holdout"), strict=True))
        types = self._home.releases.get(release).types
        return {name: counts for name, counts in scores.only(types).per_type.items() if counts.support}
