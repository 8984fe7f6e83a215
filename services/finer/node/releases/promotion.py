"""Which release a node serves: the gate's offers, and the operator's promotions, pins and rollbacks.

The journal holds the decision, and the store's pointer follows it. So a damaged pointer can be mended.
"""

from typing import Literal

from finer.node.storage.directory import NodeDirectory
from finer.node.storage.serving_state import IncumbentComparison, ServingState
from finer.runtime import logs
from finer_core.errors import FinerError

HoldReason = Literal["pinned", "incumbent", "manual"]


class ReleaseManager:
    """Changes which release a node serves.

    Any process may use this while the learner runs. Each act is audited before it takes effect.
    """

    def __init__(self, home: NodeDirectory) -> None:
        self._home = home

    def hold(self, state: ServingState) -> HoldReason | None:
        """Return what keeps a release that passed the gate from being served, or None if nothing does."""
        if state.pinned:
            return "pinned"
        if state.serves_incumbent and not (state.current_comparison and state.current_comparison.won):
            return "incumbent"
        return "manual" if self._home.settings.gate.promotion == "manual" else None

    def offer(self, release: str) -> HoldReason | None:
        """Serve a release that passed the gate, or leave it waiting and say why."""
        with self._home.changing_serving_state() as state:
            if release != state.current:
                state = self._advance(state.replace(waiting=release))
        return self.hold(state) if state.waiting else None

    def record_comparison(self, comparison: IncumbentComparison) -> None:
        """Record a comparison with the incumbent, and serve the release if nothing holds it any more."""
        with self._home.changing_serving_state() as state:
            self._home.audit().append("incumbent_challenged", **comparison.model_dump())
            self._advance(state.replace(contest=comparison))

    def settle(self) -> None:
        """Catch up with a change of settings or of the types' names, a crash, or damage to the store."""
        with self._home.changing_serving_state() as state:
            self._home.releases.record_type_names(self._home.type_names)
            self._advance(state)

    def give_up(self, release: str) -> None:
        """Delete a release that is not being served, and stop waiting for it."""
        with self._home.changing_serving_state() as state:
            if release != state.current:
                self._commit(state.replace(waiting=None) if state.waiting == release else state)
                self._home.releases.discard(release)

    def promote(self, release: str | None, *, force: bool) -> None:
        """Serve a release at the operator's word: by default the one that waits.

        With `force` it may be one that the gate refused, and the default is the newest that was judged.
        """
        with self._home.changing_serving_state() as state:
            _check_unpinned(state)
            newest = self._home.journal.gate.last_report()
            release = release or (newest.release if force and newest else state.waiting)
            if release is None:
                raise FinerError("no release awaits promotion. `finer node releases` lists those kept.")
            refused = self._check(release, state, force=force)
            self._home.audit().append("release_promoted", release=release, by="operator", forced=refused)
            self._home.journal.gate.reinstate(release, overruled=refused)
            self._commit(state.serving(release).replace(waiting=None))

    def pin(self, release: str | None) -> None:
        """Serve a release, by default the current one, and keep it served whatever passes the gate."""
        with self._home.changing_serving_state() as state:
            if (release := release or state.current) is None:
                raise FinerError("no release is being served, so there is none to pin. Name one.")
            self._check(release, state, force=False)
            self._home.audit().append("release_pinned", release=release)
            if release in state.served[:-1] and not state.serves_incumbent:
                state = state.replace(waiting=state.waiting or state.current)
            self._commit(state.serving(release).replace(pinned=True))

    def unpin(self) -> None:
        """Take the pin away, and serve the waiting release if nothing else holds it."""
        with self._home.changing_serving_state() as state:
            if state.pinned:
                self._home.audit().append("release_unpinned", release=state.current)
            self._advance(state.replace(pinned=False))

    def roll_back(self, *, to: str | None, task: bool) -> None:
        """Serve an earlier release again: `to`, the last of the `task` before, or the previous one.

        It also pins, since the next model descends from the one that is left.
        """
        with self._home.changing_serving_state() as state:
            target = to or (self._before_task(state) if task else self._before(state))
            if target is None or target not in state.served[:-1]:
                raise FinerError(
                    "there is no such earlier release: this node has not served one, or has pruned it. "
                    "`finer node releases` lists those kept."
                )
            self._check(target, state, force=False)
            kept = state.served.index(target) + 1
            left = [*state.served[kept:], *filter(None, [state.waiting])]
            self._home.audit().append("rolled_back", release=target, left=left)
            self._home.journal.gate.withdraw_reports(left)
            self._commit(state.replace(served=state.served[:kept], waiting=None, pinned=True))

    def install_incumbent(self, release: str, comparison: IncumbentComparison | None) -> None:
        """Make a stored release the incumbent, and serve it.

        If the challenger has won already, the tagger never sees the incumbent.
        """
        with self._home.changing_serving_state() as state:
            _check_unpinned(state)
            outcome = comparison.model_dump() if comparison else None
            self._home.audit().append("incumbent_named", release=release, contest=outcome)
            named = state.serving(release).replace(incumbent=release, contest=comparison)
            if comparison and comparison.won and comparison.release == state.current:
                self._commit(named.serving(comparison.release))
            else:
                self._advance(named.replace(waiting=state.challenger))

    def _needed(self, state: ServingState) -> set[str]:
        """Return the releases that the gate, a rollback or a promotion may call for."""
        named = (state.current, state.waiting, state.incumbent)
        earlier = (self._before(state), self._before_task(state))
        return {
            *filter(None, (*named, *earlier)),
            *(baseline.release for baseline in self._home.journal.gate.baselines().values()),
        }

    def prune(self) -> None:
        """Delete the releases beyond the newest `learner.keep_releases`, except those still needed."""
        with self._home.changing_serving_state() as state:
            keep = self._home.settings.learner.keep_releases
            pruned = self._home.releases.prune(keep=keep, protect=self._needed(state))
            self._commit(state.replace(served=tuple(name for name in state.served if name not in pruned)))

    def _before(self, state: ServingState) -> str | None:
        return next((name for name in state.served[-2::-1] if name in self._home.releases), None)

    def _before_task(self, state: ServingState) -> str | None:
        """Return the last release served of an earlier task. An incumbent is of task 0."""
        gate = self._home.journal.gate
        tasks = [(name, r.task if (r := gate.report(name)) else 0) for name in state.served]
        earlier = [name for name, task in tasks if task < tasks[-1][1] and name in self._home.releases]
        return earlier[-1] if earlier else None

    def _check(self, release: str, state: ServingState, *, force: bool) -> bool:
        """Raise unless the release is whole and may be served. True if that takes force."""
        if release not in self._home.releases:
            raise FinerError(f"this node keeps no release {release}. `finer node releases` lists them.")
        report = self._home.journal.gate.report(release)
        refused = not (report and report.accepted) and release not in (*state.served, state.incumbent)
        if refused and not force:
            raise FinerError(
                f"release {release} has not passed the gate. `finer node promote {release} --force` serves "
                "it all the same, and makes its scores the bar for later models."
            )
        self._home.releases.get(release).verify()
        return refused

    def _advance(self, state: ServingState) -> ServingState:
        if (release := state.waiting) and not self.hold(state):
            self._home.releases.get(release).verify()
            self._home.audit().append("release_promoted", release=release, by="gate", forced=False)
            state = state.serving(release)
            logs.info("model promoted", release=release)
        self._commit(state)
        return state

    def _commit(self, state: ServingState) -> None:
        if state != self._home.journal.serving.state():
            self._home.journal.serving.record(state)
        pointer = self._home.releases.whole_pointer()
        if state.current and state.current != (pointer and pointer.version):
            self._home.releases.promote(state.current)


def _check_unpinned(state: ServingState) -> None:
    if state.pinned:
        raise FinerError(f"this node is pinned to {state.current}. Run `finer node pin --off` first.")
