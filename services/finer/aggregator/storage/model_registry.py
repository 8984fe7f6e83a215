"""The published models: cards in SQLite, weights in files."""

import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from finer.aggregator.storage.flags import Flags
from finer.runtime.database import Database
from finer_core.errors import FinerError
from finer_core.federation.change import encode_change
from finer_core.federation.narrow import Steps
from finer_core.federation.published import ModelCard, ModelRef, decode_weights, write_weights
from finer_core.files import remove_partials, write_atomic
from finer_core.weights.model import Model

_LARGEST_VERSION = 2**63 - 1


class ModelRegistry:
    """Stores every published model's card, and the weights of those that are still needed.

    A model exists once its card is committed, which happens only after its weights are on disk. Files are
    written and deleted only within a write transaction, so other processes may publish too.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder

    def is_empty(self) -> bool:
        """Return whether even model 0 has yet to be published."""
        return not self._database.rows("SELECT 1 FROM models LIMIT 1")

    def latest(self) -> ModelCard:
        """Return the newest model's card, or raise FinerError if there is none."""
        if not (cards := self._cards("ORDER BY version DESC LIMIT 1")):
            raise FinerError("there is no model yet. Start the aggregator with `finer aggregator run`.")
        return cards[0]

    def accepted(self) -> ModelCard:
        """Return the card of the newest model that the sites accepted, or else of model 0."""
        return self._cards("WHERE accepted OR version = 0 ORDER BY version DESC LIMIT 1")[0]

    def kept(self) -> list[ModelCard]:
        """Return the cards of the models whose weights are on disk, newest first."""
        versions = [int(path.stem) for path in self._folder.glob("*.safetensors") if path.stem.isdecimal()]
        return [card for version in sorted(versions, reverse=True) if (card := self.card(version))]

    def with_digests(self, digests: Collection[str]) -> list[ModelCard]:
        """Return the cards of the models that have any of these digests, oldest first."""
        return [card for card in self._cards("ORDER BY version") if card.ref.digest in digests]

    def is_accepted(self, version: int) -> bool:
        """Return whether a version is marked as accepted. An unknown one is not."""
        return bool(self._cards("WHERE version = ? AND accepted", version))

    def of_round(self, round: int) -> ModelCard | None:
        """Return the card that a round published, or None if it did not get that far."""
        with self._database.read() as rows:
            for (data,) in rows.execute("SELECT card FROM models ORDER BY version DESC"):
                card = ModelCard.decode(data, place=self._database.path)
                if card.round <= round and not card.restores:
                    return card if card.round == round else None
        return None

    def published_at(self, version: int) -> float:
        """Return when an existing version was recorded here, in seconds since 1970."""
        return float(self._database.value("SELECT published_at FROM models WHERE version = ?", version))

    def card(self, version: int) -> ModelCard | None:
        """Return a version's card, or None if there is no such version."""
        query = "SELECT card FROM models WHERE version = ?"
        data = self._database.value(query, min(version, _LARGEST_VERSION))
        return ModelCard.decode(data, place=self._database.path) if data else None

    def weights_path(self, version: int) -> Path:
        """Return where a version's weights belong. The file may have been pruned."""
        return self._folder / f"{version}.safetensors"

    def change_path(self, version: int) -> Path:
        """Return where a version's change from its parent belongs. Only the newest 16-bit sum's is kept."""
        return self._folder / f"{version}.change"

    def too_light(self) -> bool:
        """Return whether the last update's sites weighed too little for a 16-bit sum."""
        return "too_light" in Flags(self._database)

    def record_too_light(self, too_light: bool) -> None:
        """Record what `too_light` returns from now on."""
        flags = Flags(self._database)
        flags.add("too_light") if too_light else flags.discard("too_light")

    def accept(self, ref: ModelRef) -> None:
        """Mark a model as accepted by the sites, so that it can become a teacher."""
        self._database.execute("UPDATE models SET accepted = 1 WHERE version = ?", ref.version)

    def unaccept(self, ref: ModelRef) -> None:
        """Remove a model's accepted mark, so that no new task takes it as its teacher."""
        self._database.execute("UPDATE models SET accepted = 0 WHERE version = ?", ref.version)

    def load(self, ref: ModelRef) -> Model:
        """Read a model's weights. Raises FinerError if they are missing or do not match its card."""
        path, card = self.weights_path(ref.version), self.card(ref.version)
        if card is None or card.ref != ref or not path.exists():
            raise FinerError(f"{path}: missing. The next round takes it back from a site that holds it.")
        return decode_weights(card, path.read_bytes(), place=path)

    def is_whole(self, ref: ModelRef) -> bool:
        """Return whether a model's weights are on disk and match its card. This reads the whole file."""
        try:
            self.load(ref)
        except FinerError:
            return False
        return True

    def publish(
        self,
        card: ModelCard,
        model: Model,
        *,
        steps: Mapping[str, Steps] | None = None,
        pausing_tasks: bool = False,
    ) -> None:
        """Store a model's weights and card. Raises FinerError if its version exists already.

        A rollback counts as accepted, so that no model that it withdraws can become a teacher.
        `pausing_tasks` raises the `tasks_paused` flag in the same transaction. `steps` are stored as the
        model's change, in place of any earlier model's.
        """
        with self._database.write() as rows:
            # The insert comes first, so that a version that exists is refused before its file is touched.
            self._insert(rows, card, pausing_tasks=pausing_tasks)
            write_weights(self.weights_path(card.ref.version), model)
            for path in self._folder.glob("*.change"):
                path.unlink()
            if steps:
                change = b"".join(encode_change(model, steps))
                write_atomic(self.change_path(card.ref.version), change, private=True)

    def recover_card(self, card: ModelCard, *, pausing_tasks: bool) -> None:
        """Record a card that was published after the backup. Its weights follow by `restore_weights`."""
        with self._database.write() as rows:
            self._insert(rows, card, pausing_tasks=pausing_tasks)

    def restore_weights(self, card: ModelCard, model: Model) -> None:
        """Write the weights of a card that is recorded already, in place of any damaged file."""
        with self.frozen():
            write_weights(self.weights_path(card.ref.version), model)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold the write lock, so that nobody else publishes or prunes within the block."""
        with self._database.write():
            yield

    def prune(self, *, keep: int) -> None:
        """Delete the weights of all but the newest `keep` models, the next teacher, and their teachers."""
        with self.frozen():
            cards = [self.accepted(), *self._cards("ORDER BY version DESC LIMIT ?", keep)]
            needed = {ref.version for card in cards for ref in (card.ref, card.task.teacher) if ref}
            for path in set(self._folder.glob("*.safetensors")) - set(map(self.weights_path, needed)):
                path.unlink()
            remove_partials(self._folder)

    def _insert(self, rows: sqlite3.Connection, card: ModelCard, *, pausing_tasks: bool) -> None:
        insert = "INSERT OR IGNORE INTO models (version, card, accepted, published_at) VALUES (?, ?, ?, ?)"
        values = (card.ref.version, card.encode(), card.restores is not None, time.time())
        if not rows.execute(insert, values).rowcount:
            raise FinerError(f"another model {card.ref.version} was published meanwhile. Try again.")
        withdraw = "UPDATE models SET accepted = 0 WHERE version BETWEEN ? AND ?"
        rows.executemany(withdraw, card.withdrawn)
        if pausing_tasks:
            rows.execute("INSERT OR IGNORE INTO flags VALUES ('tasks_paused')")

    def _cards(self, clause: str, *parameters: int) -> list[ModelCard]:
        found = self._database.rows(f"SELECT card FROM models {clause}", *parameters)
        return [ModelCard.decode(row["card"], place=self._database.path) for row in found]
