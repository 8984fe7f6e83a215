"""Keeps the release store whole and small: damaged releases are built again, and old ones pruned."""

import time

from finer.node import metrics
from finer.node.releases.gate import Gate
from finer.node.releases.promotion import ReleaseManager
from finer.node.remote.client import AggregatorUnreachable
from finer.node.remote.model_cache import ModelCache
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer.runtime.failures import describe
from finer_core.errors import FinerError, StorageError

_DAY = 86_400


class ReleaseMaintenance:
    """Looks after the release store between the steps of rounds."""

    def __init__(self, home: NodeDirectory, models: ModelCache, gate: Gate) -> None:
        self._home = home
        self._models = models
        self._gate = gate
        self._manager = ReleaseManager(home)
        self._verified: dict[str, tuple[object, float]] = {}

    def repair_and_prune(self) -> None:
        """Build damaged releases again, mend the store's pointer, and delete old releases.

        Files are hashed when they change, and once a day. One failure stops no other repair: the first is
        raised at the end.
        """
        state, verified, failures = self._home.journal.serving.state(), {}, []
        for name in {*self._home.releases.names(), *filter(None, (state.waiting, state.current))}:
            stamp = (self._home.releases.stamp(name), time.time() // _DAY)
            if self._verified.get(name) == stamp or self._home.releases.is_intact(name):
                verified[name] = stamp
                continue
            try:
                self._rebuild(name, served=name == state.current)
            except (FinerError, OSError) as error:
                failures.append(error)
        self._verified = verified
        self._manager.settle()
        self._manager.prune()
        if failures:
            raise failures[0]

    def _rebuild(self, name: str, *, served: bool) -> None:
        try:
            if (report := self._home.journal.gate.report(name)) is None:
                raise FinerError("the gate has no record of it")
            model = self._models.recover(report.card)
        except (AggregatorUnreachable, StorageError):
            raise
        except FinerError as error:
            if served:
                raise FinerError(
                    f"release {name} is being served, is damaged, and cannot be built again ({error}). Run "
                    "`finer node rollback`, or `finer node incumbent` again if it is the incumbent."
                ) from None
            logs.warning("damaged release deleted", release=name, error=describe(error))
            self._manager.give_up(name)
            return
        self._gate.export(report.card, model)
        self._home.audit().append("release_rebuilt", release=name)
        logs.warning("damaged release built again", release=name)
        metrics.REBUILT.inc()
