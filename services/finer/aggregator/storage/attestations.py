"""Each site's newest privacy attestation, kept to be echoed at its next check-in."""

from finer.runtime.database import TableStore
from finer.v1 import federation_pb2 as pb


class AttestationStore(TableStore):
    """Holds one privacy attestation for each site, in the `checkpoints` table."""

    def newest(self) -> dict[str, pb.Checkpoint]:
        """Return the last attestation that each site left, by site."""
        rows = self._database.rows("SELECT * FROM checkpoints")
        return {site: pb.Checkpoint(content=content, signature=signed) for site, content, signed in rows}

    def keep(self, site: str, attestation: pb.Checkpoint) -> None:
        """Replace a site's attestation. The caller must have verified its signature."""
        query = "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)"
        self._database.execute(query, site, attestation.content, attestation.signature)
