"""What the sites made of each model."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from finer.runtime.database import TableStore
from finer_core.federation.poll import Tally
from finer_core.federation.published import ModelCard
from finer_core.federation.standing import Standing
from finer_core.text.scoring import Counts


@dataclass(frozen=True)
class Poll:
    """The totals of the newest poll about a model, and the standing that they gave it."""

    version: int
    standing: Standing
    sites: int
    accepted: int
    rejected: int
    holdout: Mapping[str, Counts]

    @property
    def abstained(self) -> int:
        """The sites that could not tell, or withhold their verdict."""
        return self.sites - self.accepted - self.rejected


class PollStore(TableStore):
    """Stores one `Poll` for each model that was polled."""

    def record(self, card: ModelCard, tally: Tally, standing: Standing) -> None:
        """Store a poll about a model, in place of an earlier one."""
        holdout = json.dumps({name: astuple(counts) for name, counts in tally.holdout.items()})
        model = (card.ref.version, card.ref.digest, card.restores is not None)
        votes = (standing, tally.sites, tally.accepted, tally.rejected)
        self._database.execute("REPLACE INTO polls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *model, *votes, holdout)

    def about(self, version: int) -> Poll | None:
        """Return the poll about a model, or None if there has been none."""
        return next(iter(self._polls("WHERE version = ?", version)), None)

    def newest(self) -> Poll | None:
        """Return the poll about the newest model that has had one."""
        return next(iter(self._polls("ORDER BY version DESC LIMIT 1")), None)

    def refusals(self, count: int) -> list[Poll]:
        """Return the polls of the last `count` models that were refused or outvoted, newest first."""
        clause = (
            "WHERE standing IN ('refused', 'on_trial', 'suspect', 'outvoted') ORDER BY version DESC LIMIT ?"
        )
        return self._polls(clause, count)

    def refusals_in_a_row(self) -> int:
        """Count the models that were withdrawn since sites last accepted a newly trained one."""
        last = "SELECT max(version) FROM polls WHERE standing = 'accepted' AND NOT restores"
        query = f"SELECT count(*) FROM polls WHERE standing = 'refused' AND version > coalesce(({last}), -1)"
        return int(self._database.value(query))

    def is_verified(self, card: ModelCard) -> bool:
        """Return whether sites that could tell have accepted these weights, under any version."""
        query = "SELECT 1 FROM polls WHERE digest = ? AND standing = 'accepted'"
        return bool(self._database.rows(query, card.ref.digest))

    def _polls(self, clause: str, *parameters: int) -> list[Poll]:
        query = f"SELECT version, standing, sites, accepted, rejected, holdout FROM polls {clause}"
        return [
            Poll(
                version,
                standing,
                sites,
                yes,
                no,
                {name: Counts(*c) for name, c in json.loads(counts).items()},
            )
            for version, standing, sites, yes, no, counts in self._database.rows(query, *parameters)
        ]
