"""Keeps the release store whole and small: damaged releases are built again, and old ones pruned."""

import time

from finer.learner import metrics
from finer.learner.gatekeeper import Gatekeeper
from finer.learner.home import NodeHome
from finer.learner.link import Unreachable
from finer.learner.models import Models
from finer.learner.serving import Serving
from finer.runtime import logs
from finer.runtime.failures import describe
from finer_core.errors import FinerError, StorageError

_DAY = 86_400


class Upkeep:
    def __init__(self, home: NodeHome, models: Models, gatekeeper: Gatekeeper) -> None:
        self._home = home
        self._models = models
        self._gatekeeper = gatekeeper
        self._journal = home.journal()
        self._releases = home.releases()
        self._serving = Serving(home)
        self._verified: dict[str, tuple[object, float]] = {}

    def tend(self) -> None:
        """Files are hashed when they change, and once a day. One failure stops no other mend."""
        controls, verified, failures = self._journal.controls(), {}, []
        for name in {*self._releases.names(), *filter(None, (controls.waiting, controls.current))}:
            stamp = (self._releases.stamp(name), time.time() // _DAY)
            if self._verified.get(name) == stamp or self._releases.is_intact(name):
                verified[name] = stamp
                continue
            try:
                self._rebuild(name, served=name == controls.current)
            except (FinerError, OSError) as error:
                failures.append(error)
        self._verified = verified
        self._serving.settle()
        self._serving.prune()
        if failures:
            raise failures[0]

    def _rebuild(self, name: str, *, served: bool) -> None:
        try:
            if (report := self._journal.report(name)) is None:
                raise FinerError("the gate has no record of it")
            model = self._models.recover(report.card)
        except (Unreachable, StorageError):
            raise
        except FinerError as error:
            if served:
                raise FinerError(
                    f"release {name} is being served, is damaged, and cannot be built again ({error}). Run "
                    "`finer node rollback`, or `finer node incumbent` again if it is the incumbent."
                ) from None
            logs.warning("damaged release deleted", release=name, error=describe(error))
            self._serving.give_up(name)
            return
        self._gatekeeper.export(report.card, model)
        self._home.audit().append("release_rebuilt", release=name)
        logs.warning("damaged release built again", release=name)
        metrics.REBUILT.inc()
