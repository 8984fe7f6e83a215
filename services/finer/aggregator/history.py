"""The published models: cards in SQLite, weights in files."""

import time
from pathlib import Path

from finer.runtime.database import Database
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard, ModelRef, decode_weights, write_weights
from finer_core.files import remove_partials
from finer_core.weights.model import Model


class ModelHistory:
    """A model exists once its card is committed, which happens only after its weights are on disk."""

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder

    def is_empty(self) -> bool:
        with self._database.read() as rows:
            return rows.execute("SELECT 1 FROM models").fetchone() is None

    def latest(self) -> ModelCard:
        return self._first("ORDER BY version DESC")

    def accepted(self) -> ModelCard:
        return self._first("WHERE accepted OR version = 0 ORDER BY version DESC")

    def published_at(self, version: int) -> float:
        with self._database.read() as rows:
            return float(
                rows.execute("SELECT published_at FROM models WHERE version = ?", (version,)).fetchone()[0]
            )

    def card_bytes(self, version: int) -> bytes | None:
        with self._database.read() as rows:
            row = rows.execute("SELECT card FROM models WHERE version = ?", (version,)).fetchone()
        return row["card"] if row else None

    def weights_path(self, version: int) -> Path:
        return self._folder / f"{version}.safetensors"

    def accept(self, ref: ModelRef) -> None:
        with self._database.write() as rows:
            rows.execute("UPDATE models SET accepted = 1 WHERE version = ?", (ref.version,))

    def load(self, ref: ModelRef) -> Model:
        path = self.weights_path(ref.version)
        if not path.exists():
            raise FinerError(
                f"{path}: missing. Restore it from a backup, or copy it from a site's models folder."
            )
        return decode_weights(self._first("WHERE version = ?", ref.version), path.read_bytes(), place=path)

    def publish(self, card: ModelCard, model: Model) -> None:
        with self._database.write() as rows:
            # The insert comes first, so that a version that exists is refused before its file is touched.
            rows.execute(
                "INSERT INTO models (version, card, published_at) VALUES (?, ?, ?)",
                (card.ref.version, card.encode(), time.time()),
            )
            write_weights(self.weights_path(card.ref.version), model)

    def prune(self, *, keep: int) -> None:
        """Delete the weights of all but the newest `keep` models, the teacher and the next teacher."""
        latest = self.latest()
        needed = {self.accepted().ref.version, *range(latest.ref.version - keep + 1, latest.ref.version + 1)}
        if latest.task.teacher:
            needed.add(latest.task.teacher.version)
        for path in set(self._folder.glob("*.safetensors")) - set(map(self.weights_path, needed)):
            path.unlink()
        remove_partials(self._folder)

    def _first(self, clause: str, *parameters: int) -> ModelCard:
        with self._database.read() as rows:
            row = rows.execute(f"SELECT card FROM models {clause} LIMIT 1", parameters).fetchone()
        if row is None:
            raise FinerError("there is no model yet. Start the aggregator with `finer aggregator run`.")
        return ModelCard.decode(row["card"], place=self._database.path)
