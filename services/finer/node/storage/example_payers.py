"""Stops an import that would give a new privacy budget to a patient who already has one.

An id that looks like an earlier one is `example_ids`' concern. Here the id is wholly new, and either the text
gives the patient away, or the ledger has lost the names of some who paid. It is all settled before the import
commits, so training never has to leave out one patient's note because of another's.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from finer.node.storage.example_codec import NoteKeys
from finer.node.storage.example_sides import EVER_TRAINED
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer_core.corpus.ids import Verdict
from finer_core.errors import FinerError

LostRounds = Literal["charge", "spare"]
"""An operator's word on whether an import's units may have trained in rounds whose payers are unknown."""

COMMON_FROM = 3
"""A text that this many patients already have is a stock phrase, and tells none of them from another."""

Places = Callable[[Iterable[bytes]], str]
"""Says where in the import the patients with these keys first occur."""

_ARRIVALS = "SELECT content, patient FROM notes WHERE side = 'training' AND since = ?"
_IMPORTED = """
    SELECT DISTINCT notes.content, notes.patient FROM staged JOIN notes USING (content)
    WHERE side = 'training' AND coalesce(staged.patient = notes.patient, 1)"""
_REPEATS = f"""
    SELECT content, new.patient, holders.patient FROM ({_ARRIVALS}) AS new JOIN holders USING (content)
    WHERE new.patient IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM holders AS it WHERE it.content = new.content AND it.patient = new.patient)
    AND new.content NOT IN (SELECT content FROM holders GROUP BY content HAVING count(*) >= {COMMON_FROM})"""
_SHARED = """
    SELECT content FROM (SELECT * FROM holders UNION SELECT content, patient FROM staged)
    WHERE content IN (SELECT content FROM staged) GROUP BY content HAVING count(patient) > 1"""


@dataclass(frozen=True, slots=True)
class PayerCheck:
    """Checks one import against the ledger, with the operator's answers.

    Texts are compared only if `per_patient`, that is, if a budget is or has been kept for each patient.
    """

    ledger: PrivacyLedger
    per_patient: bool
    shared_text: Verdict | None = None
    lost_rounds: LostRounds | None = None

    def settle(
        self,
        connection: sqlite3.Connection,
        revision: int,
        places: Places,
        *,
        amended: Mapping[bytes, bytes],
        dry_run: bool,
    ) -> dict[str, int]:
        """Check the notes that the open transaction stored at `revision`, and count what was answered.

        `amended` maps former texts to their new ones, which take over what those have spent. The ledger is
        unchanged after a `dry_run`, and after the FinerError for an answer that is needed and was not given.
        """
        groups, repeats = self.ledger.groups(), self._repeats(connection, revision)
        if repeats and self.shared_text is None:
            raise FinerError(
                f"{places(repeats)}: a note has the very text of an earlier note with another patient's id, "
                "so one patient may be about to get a second privacy budget. Nothing was added. If the ids "
                "were changed, give the former ones, or forget those and pass --shared-text same. If they "
                "are different patients, pass --shared-text distinct."
            )
        renamed = _renamed(connection, repeats, groups, places) if self.shared_text == "same" else {}
        heirs = {content for former, content in amended.items() if former in groups}
        unknown = self._unknown(connection, {*groups, *renamed.values(), *heirs})
        answered = {"shared_text_judged": len(repeats), "charged_lost_rounds": len(unknown)}
        if dry_run:
            return answered
        if amended and groups:
            self.ledger.remember_texts()
        # Where several versions become one, it takes over from the one that has paid longest.
        renamed |= dict(sorted(amended.items(), key=lambda texts: groups.get(texts[0], 0)))
        if renamed:
            self.ledger.rename(renamed)
        if self.per_patient and self.shared_text == "distinct":
            self.ledger.call_common(content for (content,) in connection.execute(_SHARED))
        if unknown:
            self.ledger.charge_gap(unknown)
        return answered

    def _repeats(self, connection: sqlite3.Connection, revision: int) -> dict[bytes, set[bytes]]:
        """Return, for each patient who brings another's text into training, who had it before."""
        repeats: dict[bytes, set[bytes]] = defaultdict(set)
        if not self.per_patient:
            return repeats
        connection.execute(
            "CREATE TEMP TABLE holders (content, patient, PRIMARY KEY (content, patient)) WITHOUT ROWID"
        )
        connection.execute(
            f"INSERT OR IGNORE INTO holders SELECT content, patient FROM ({EVER_TRAINED}) "
            "WHERE patient IS NOT NULL AND since < ? AND content IN (SELECT content FROM staged)",
            (revision,),
        )
        connection.executemany(
            "INSERT OR IGNORE INTO holders SELECT content, ?2 FROM staged WHERE content = ?1 LIMIT 1",
            self.ledger.texts(),
        )
        common = self.ledger.common_texts()
        for content, patient, former in connection.execute(_REPEATS, (revision,)):
            if content not in common:
                repeats[patient].add(former)
        return repeats

    def _unknown(self, connection: sqlite3.Connection, known: Collection[bytes]) -> Sequence[NoteKeys]:
        """Return the imported notes that must pay for the rounds of the ledger's gap."""
        gap = self.ledger.gap()
        if gap is None or self.lost_rounds == "spare" or not (gap.enforced or self.lost_rounds):
            return []
        notes = [NoteKeys(*row) for row in connection.execute(_IMPORTED)]
        unknown = [note for note in notes if note.content not in known and note.patient not in known]
        if unknown and self.lost_rounds is None:
            raise FinerError(
                f"{self.ledger.path}: has lost track of who paid for some private rounds, and "
                f"{len(unknown):,} of these notes may have been in them. Nothing was added. If this node has "
                "had their patients before, pass --lost-rounds charge; if never, --lost-rounds spare. Once "
                "all earlier notes are back, `finer node reconcile --all-added` ends this question."
            )
        return unknown


def _renamed(
    connection: sqlite3.Connection,
    repeats: dict[bytes, set[bytes]],
    groups: dict[bytes, int],
    places: Places,
) -> dict[bytes, bytes]:
    """Map each former patient to the new one. Raises FinerError unless that leaves each with one budget."""
    renamed = {former: patient for patient, formers in repeats.items() for former in formers}
    query = f"SELECT patient FROM ({EVER_TRAINED})"
    stored = {patient for (patient,) in connection.execute(query)} if repeats else set()
    if kept := [patient for patient, formers in repeats.items() if formers & stored]:
        raise FinerError(
            f"{places(kept)}: the store still has this patient under the former id, and the two would each "
            "train. Nothing was added. Run `finer node forget` on the former ids, then repeat this."
        )
    if tangled := [
        patient
        for patient, (former, *more) in repeats.items()
        if more or renamed[former] != patient or patient in groups
    ]:
        raise FinerError(
            f"{places(tangled)}: the former and the new ids do not pair off one to one, or both have spent "
            "budget. Nothing was added. Give these patients their former ids, or leave them out."
        )
    return renamed
