"""Metrics that are read from the aggregator's folder at each scrape, and so outlast a restart."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from finer.aggregator.metrics import PREFIX
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime.archive import last_backup
from finer_core.errors import FinerError
from finer_core.trust.certificates import expiry


class FolderMetrics(Collector):
    """A Prometheus collector for the disk, the backup, the charter, the sites and the running round."""

    def __init__(self, home: AggregatorDirectory, last_seen: Mapping[str, float]) -> None:
        self._home = home
        self._last_seen = last_seen

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauges, without those of rounds if the database cannot be read."""
        folder, charter = self._home.folder, self._home.charter
        yield _gauge("disk_free_bytes", "Free space for the folder.", shutil.disk_usage(folder).free)
        yield _gauge("last_backup_timestamp_seconds", "The last backup, or 0 for none.", last_backup(folder))
        yield _gauge("charter_sites", "Sites in the charter.", len(charter.sites))
        yield _gauge("charter_expiry_timestamp_seconds", "When it expires.", charter.expires.timestamp())
        expiries = {member.name: expiry(member.certificate).timestamp() for member in charter.members}
        yield _by("member", "certificate_expiry_timestamp_seconds", "When it expires.", expiries)
        seen = {site: self._last_seen[site] for site in charter.sites if site in self._last_seen}
        yield _by("site", "site_last_seen_timestamp_seconds", "When a site last called.", seen)
        with suppress(FinerError):  # on a full disk SQLite cannot even read, and the rest matters most then
            yield from self._round_gauges(list(charter.sites))

    def _round_gauges(self, sites: list[str]) -> Iterator[GaugeMetricFamily]:
        store, paused = self._home.rounds, "tasks_paused" in self._home.flags
        round = store.unfinished()
        started, waiting = (round.started_at or 0, round.waiting_for) if round else (0, [])
        yield _gauge("tasks_paused", "1 from a rollback until the operator resumes.", paused)
        yield _gauge("consecutive_failed_rounds", "Failed rounds in a row.", store.failures_in_a_row())
        refusals = self._home.polls.refusals_in_a_row()
        yield _gauge("consecutive_refused_models", "Models withdrawn since sites accepted one.", refusals)
        yield _gauge("round_started_timestamp_seconds", "When the running round began, or 0.", started)
        yield _gauge("waiting_sites", "Sites whose answer the current step still needs.", len(waiting))
        yield _by("site", "site_waiting", "1 if the step waits for it.", {s: s in waiting for s in sites})


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, value=float(value))


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(PREFIX + name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family
