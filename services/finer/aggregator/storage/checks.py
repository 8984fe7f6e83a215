"""The steward's check set, and what models have found in it."""

import json
from collections.abc import Collection

from finer.runtime.database import TableStore
from finer_core.federation.pairing import Found
from finer_core.text.spans import Span
from finer_core.trust.check_set import CheckSet


class CheckStore(TableStore):
    """Stores the check set in force, with each model's spans in it by the model's digest."""

    def check_set(self) -> CheckSet | None:
        """Return the check set, or None if none is pinned."""
        data = self._database.value("SELECT content FROM check_set")
        return None if data is None else CheckSet.decode(data, place=self._database.path)

    def pin(self, check_set: CheckSet) -> None:
        """Replace the check set. One with no texts leaves none."""
        with self._database.write() as rows:
            rows.execute("DELETE FROM check_set")
            if check_set.texts:
                rows.execute("INSERT INTO check_set VALUES (?, ?)", (check_set.digest, check_set.encode()))

    def found(self, check_set: CheckSet) -> dict[str, Found]:
        """Return what each model that is still needed found in this check set."""
        rows = self._database.rows(
            "SELECT model, found FROM check_spans WHERE check_set = ?", check_set.digest
        )
        return {model: [[Span(*s) for s in text] for text in json.loads(found)] for model, found in rows}

    def record(self, check_set: CheckSet, model: str, found: Found) -> None:
        """Store what a model found."""
        spans = json.dumps([[(span.start, span.end, span.type) for span in text] for text in found])
        self._database.execute("REPLACE INTO check_spans VALUES (?, ?, ?)", model, check_set.digest, spans)

    def keep_only(self, models: Collection[str]) -> None:
        """Delete the spans of all other models."""
        query = "DELETE FROM check_spans WHERE model NOT IN (SELECT value FROM json_each(?))"
        self._database.execute(query, json.dumps(list(models)))
