"""Each site's newest privacy attestation, kept to be echoed at its next check-in."""

from finer.runtime.database import Database
from finer.v1 import federation_pb2 as pb


class AttestationStore:
    """Holds one privacy attestation for each site, in the `checkpoints` table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def newest(self) -> dict[str, pb.Checkpoint]:
        """Return the last attestation that each site left, by site."""
        with self._database.read() as rows:
            return {
                site: pb.Checkpoint(content=content, signature=signature)
                for site, content, signature in rows.execute("SELECT * FROM checkpoints")
            }

    def keep(self, site: str, attestation: pb.Checkpoint) -> None:
        """Replace a site's attestation. The caller must have verified its signature."""
        with self._database.write() as rows:
            rows.execute(
                "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)",
                (site, attestation.content, attestation.signature),
            )
