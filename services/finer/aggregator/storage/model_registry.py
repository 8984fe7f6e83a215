"""The published models: cards in SQLite, weights in files."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from finer.runtime.database import Database
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard, ModelRef, decode_weights, write_weights
from finer_core.files import remove_partials
from finer_core.weights.model import Model

_LARGEST_VERSION = 2**63 - 1


class ModelRegistry:
    """A model exists once its card is committed, which happens only after its weights are on disk.

    Files are written and deleted only within a write transaction, so other processes may publish too.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder

    def is_empty(self) -> bool:
        with self._database.read() as rows:
            return rows.execute("SELECT 1 FROM models").fetchone() is None

    def latest(self) -> ModelCard:
        if not (cards := self._cards("ORDER BY version DESC LIMIT 1")):
            raise FinerError("there is no model yet. Start the aggregator with `finer aggregator run`.")
        return cards[0]

    def accepted(self) -> ModelCard:
        return self._cards("WHERE accepted OR version = 0 ORDER BY version DESC LIMIT 1")[0]

    def kept(self) -> list[ModelCard]:
        """The models whose weights are on disk, newest first."""
        versions = [int(path.stem) for path in self._folder.glob("*.safetensors") if path.stem.isdecimal()]
        return [card for version in sorted(versions, reverse=True) if (card := self.card(version))]

    def is_accepted(self, version: int) -> bool:
        return bool(self._cards("WHERE version = ? AND accepted", version))

    def of_round(self, round: int) -> ModelCard | None:
        """The model that a round published, if it got that far."""
        with self._database.read() as rows:
            for (data,) in rows.execute("SELECT card FROM models ORDER BY version DESC"):
                card = ModelCard.decode(data, place=self._database.path)
                if card.round <= round and not card.restores:
                    return card if card.round == round else None
        return None

    def published_at(self, version: int) -> float:
        with self._database.read() as rows:
            return float(
                rows.execute("SELECT published_at FROM models WHERE version = ?", (version,)).fetchone()[0]
            )

    def card(self, version: int) -> ModelCard | None:
        data = self.card_bytes(version)
        return ModelCard.decode(data, place=self._database.path) if data else None

    def card_bytes(self, version: int) -> bytes | None:
        with self._database.read() as rows:
            query = "SELECT card FROM models WHERE version = ?"
            row = rows.execute(query, (min(version, _LARGEST_VERSION),)).fetchone()
        return row["card"] if row else None

    def weights_path(self, version: int) -> Path:
        return self._folder / f"{version}.safetensors"

    def accept(self, ref: ModelRef) -> None:
        with self._database.write() as rows:
            rows.execute("UPDATE models SET accepted = 1 WHERE version = ?", (ref.version,))

    def unaccept(self, ref: ModelRef) -> None:
        with self._database.write() as rows:
            rows.execute("UPDATE models SET accepted = 0 WHERE version = ?", (ref.version,))

    def load(self, ref: ModelRef) -> Model:
        path, card = self.weights_path(ref.version), self.card(ref.version)
        if card is None or card.ref != ref or not path.exists():
            raise FinerError(f"{path}: missing. The next round takes it back from a site that holds it.")
        return decode_weights(card, path.read_bytes(), place=path)

    def is_whole(self, ref: ModelRef) -> bool:
        try:
            self.load(ref)
        except FinerError:
            return False
        return True

    def publish(self, card: ModelCard, model: Model, *, pausing_tasks: bool = False) -> None:
        """A rollback counts as accepted, so that no model that it withdraws can become a teacher."""
        with self._database.write() as rows:
            # The insert comes first, so that a version that exists is refused before its file is touched.
            self._insert(rows, card, pausing_tasks=pausing_tasks)
            write_weights(self.weights_path(card.ref.version), model)

    def recover_card(self, card: ModelCard, *, pausing_tasks: bool) -> None:
        """Record a card that was published after the backup. Its weights follow through `mend`."""
        with self._database.write() as rows:
            self._insert(rows, card, pausing_tasks=pausing_tasks)

    def restore_weights(self, card: ModelCard, model: Model) -> None:
        with self._database.write():
            write_weights(self.weights_path(card.ref.version), model)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Nothing is published or pruned within the block."""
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
        with self._database.read() as rows:
            found = rows.execute(f"SELECT card FROM models {clause}", parameters).fetchall()
        return [ModelCard.decode(row["card"], place=self._database.path) for row in found]
