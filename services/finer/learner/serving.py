"""Which release a node serves: the gate's offers, and the operator's promotions, pins and rollbacks.

The journal holds the decision, and the store's pointer follows it. So a damaged pointer can be mended.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from finer.learner.controls import Contest, Controls
from finer.learner.home import NodeHome
from finer.runtime import logs
from finer_core.errors import FinerError
from finer_core.files import locked

Hold = Literal["pinned", "incumbent", "manual"]


class Serving:
    """Any process may use this while the learner runs. Each act is audited before it takes effect."""

    def __init__(self, home: NodeHome) -> None:
        self._home = home
        self._journal = home.journal()
        self._releases = home.releases()

    def hold(self, controls: Controls) -> Hold | None:
        """What keeps a release that passed the gate from being served."""
        if controls.pinned:
            return "pinned"
        if controls.defended and not (controls.current_contest and controls.current_contest.won):
            return "incumbent"
        return "manual" if self._home.settings.gate.promotion == "manual" else None

    def offer(self, release: str) -> Hold | None:
        """Serve a release that passed the gate, or leave it waiting and say why."""
        with self._deciding() as controls:
            if release != controls.current:
                controls = self._advance(controls.but(waiting=release))
        return self.hold(controls) if controls.waiting else None

    def record_contest(self, contest: Contest) -> None:
        with self._deciding() as controls:
            self._home.audit().append("incumbent_challenged", **contest.model_dump())
            self._advance(controls.but(contest=contest))

    def settle(self) -> None:
        """Catch up with a change of settings, a crash, or damage to the pointer."""
        with self._deciding() as controls:
            self._advance(controls)

    def give_up(self, release: str) -> None:
        """Delete a release that is not being served, and stop waiting for it."""
        with self._deciding() as controls:
            if release != controls.current:
                self._commit(controls.but(waiting=None) if controls.waiting == release else controls)
                self._releases.discard(release)

    def promote(self, release: str | None, *, force: bool) -> None:
        with self._deciding() as controls:
            _check_unpinned(controls)
            newest = self._journal.last_report()
            release = release or (newest.release if force and newest else controls.waiting)
            if release is None:
                raise FinerError("no release awaits promotion. `finer node releases` lists those kept.")
            refused = self._check(release, controls, force=force)
            self._home.audit().append("release_promoted", release=release, by="operator", forced=refused)
            self._journal.reinstate(release, overruled=refused)
            self._commit(controls.serving(release).but(waiting=None))

    def pin(self, release: str | None) -> None:
        with self._deciding() as controls:
            if (release := release or controls.current) is None:
                raise FinerError("no release is being served, so there is none to pin. Name one.")
            self._check(release, controls, force=False)
            self._home.audit().append("release_pinned", release=release)
            if release in controls.served[:-1] and not controls.defended:
                controls = controls.but(waiting=controls.waiting or controls.current)
            self._commit(controls.serving(release).but(pinned=True))

    def unpin(self) -> None:
        with self._deciding() as controls:
            if controls.pinned:
                self._home.audit().append("release_unpinned", release=controls.current)
            self._advance(controls.but(pinned=False))

    def roll_back(self, *, to: str | None, task: bool) -> None:
        """Also pins, since the next model descends from the one that is left."""
        with self._deciding() as controls:
            target = to or (self._before_task(controls) if task else self._before(controls))
            if target is None or target not in controls.served[:-1]:
                raise FinerError(
                    "there is no such earlier release: this node has not served one, or has pruned it. "
                    "`finer node releases` lists those kept."
                )
            self._check(target, controls, force=False)
            kept = controls.served.index(target) + 1
            left = [*controls.served[kept:], *filter(None, [controls.waiting])]
            self._home.audit().append("rolled_back", release=target, left=left)
            self._journal.withdraw_reports(left)
            self._commit(controls.but(served=controls.served[:kept], waiting=None, pinned=True))

    def install_incumbent(self, release: str, contest: Contest | None) -> None:
        """If the challenger has won already, the tagger never sees the incumbent."""
        with self._deciding() as controls:
            _check_unpinned(controls)
            outcome = contest.model_dump() if contest else None
            self._home.audit().append("incumbent_named", release=release, contest=outcome)
            named = controls.serving(release).but(incumbent=release, contest=contest)
            if contest and contest.won and contest.release == controls.current:
                self._commit(named.serving(contest.release))
            else:
                self._advance(named.but(waiting=controls.challenger))

    def pause(self, paused: bool) -> None:
        with self._deciding() as controls:
            if paused != controls.paused:
                self._home.audit().append("paused" if paused else "resumed")
                self._journal.record_controls(controls.but(paused=paused))

    def needed(self, controls: Controls) -> set[str]:
        """The releases that the gate, a rollback or a promotion may call for."""
        named = (controls.current, controls.waiting, controls.incumbent)
        earlier = (self._before(controls), self._before_task(controls))
        return {*filter(None, (*named, *earlier)), *(best.release for best in self._journal.best().values())}

    def prune(self) -> None:
        with self._deciding() as controls:
            keep = self._home.settings.learner.keep_releases
            pruned = self._releases.prune(keep=keep, protect=self.needed(controls))
            self._commit(controls.but(served=tuple(name for name in controls.served if name not in pruned)))

    def _before(self, controls: Controls) -> str | None:
        return next((name for name in controls.served[-2::-1] if name in self._releases), None)

    def _before_task(self, controls: Controls) -> str | None:
        """The last release served of an earlier task. An incumbent is of task 0."""
        tasks = [(name, r.task if (r := self._journal.report(name)) else 0) for name in controls.served]
        earlier = [name for name, task in tasks if task < tasks[-1][1] and name in self._releases]
        return earlier[-1] if earlier else None

    def _check(self, release: str, controls: Controls, *, force: bool) -> bool:
        """Raise unless the release is whole and may be served. True if that takes force."""
        if release not in self._releases:
            raise FinerError(f"this node keeps no release {release}. `finer node releases` lists them.")
        report = self._journal.report(release)
        refused = not (report and report.accepted) and release not in (*controls.served, controls.incumbent)
        if refused and not force:
            raise FinerError(
                f"release {release} has not passed the gate. `finer node promote {release} --force` serves "
                "it all the same, and makes its scores the bar for later models."
            )
        self._releases.get(release).verify()
        return refused

    def _advance(self, controls: Controls) -> Controls:
        if (release := controls.waiting) and not self.hold(controls):
            self._releases.get(release).verify()
            self._home.audit().append("release_promoted", release=release, by="gate", forced=False)
            controls = controls.serving(release)
            logs.info("model promoted", release=release)
        self._commit(controls)
        return controls

    def _commit(self, controls: Controls) -> None:
        if controls != self._journal.controls():
            self._journal.record_controls(controls)
        pointer = None
        with suppress(FinerError):
            pointer = self._releases.pointer()
        if controls.current and controls.current != (pointer and pointer.version):
            self._releases.promote(controls.current)

    @contextmanager
    def _deciding(self) -> Iterator[Controls]:
        with locked(self._home.folder / ".serving.lock"):
            yield self._journal.controls()


def _check_unpinned(controls: Controls) -> None:
    if controls.pinned:
        raise FinerError(f"this node is pinned to {controls.current}. Run `finer node pin --off` first.")
