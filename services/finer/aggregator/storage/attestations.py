"""Each site's newest signed checkpoint, kept to be echoed at its next check-in."""

from finer.runtime.database import Database
from finer.v1 import federation_pb2 as pb


class AttestationStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def newest(self) -> dict[str, pb.Checkpoint]:
        with self._database.read() as rows:
            return {
                site: pb.Checkpoint(content=content, signature=signature)
                for site, content, signature in rows.execute("SELECT * FROM checkpoints")
            }

    def keep(self, site: str, checkpoint: pb.Checkpoint) -> None:
        with self._database.write() as rows:
            rows.execute(
                "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)",
                (site, checkpoint.content, checkpoint.signature),
            )
