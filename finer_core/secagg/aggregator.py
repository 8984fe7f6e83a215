"""The aggregator's side of one secure sum."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from finer_core.secagg import messages, saved
from finer_core.secagg.aggregator_states import (
    Collecting,
    CollectingConfirmations,
    CollectingInputs,
    CollectingKeys,
    CollectingReveals,
    CollectingShares,
    Upload,
)
from finer_core.secagg.errors import ProtocolViolation, Reason, SumFailed
from finer_core.secagg.masks import Vector
from finer_core.secagg.parameters import SumParameters

_State = TypeVar("_State", bound=Collecting[Any])
_TAKEN_BY: dict[
    type, type[CollectingKeys | CollectingShares | CollectingConfirmations | CollectingReveals]
] = {
    messages.Advertisement: CollectingKeys,
    messages.DealtShares: CollectingShares,
    messages.Confirmation: CollectingConfirmations,
    messages.RevealedShares: CollectingReveals,
}


class AggregatorSum:
    """Collects the sites' messages for one attempt at a sum, and unmasks the total.

    Feed it the messages, and close each step when `waiting_for` is empty or its deadline passes. Closing
    drops the sites that have not answered.

    `ProtocolViolation` from `receive` or `add_input` concerns that one site, and the sum goes on. `SumFailed`
    ends the attempt. `site` is always the name that the transport authenticated.
    """

    def __init__(self, parameters: SumParameters) -> None:
        self.parameters = parameters
        # Who left and why. A site that left after its input was added is still one of the `survivors`.
        self.dropped: dict[str, Reason] = {}
        self._states: list[Collecting[Any]] = [CollectingKeys(parameters)]
        self._total: Vector | None = None
        self._failure: tuple[Reason, str, str | None] | None = None

    @property
    def step(self) -> str:
        """The `SiteSum` method whose replies are being collected."""
        return self._states[-1].step

    @property
    def waiting_for(self) -> frozenset[str]:
        """The sites in the current step that have neither answered nor been dropped."""
        state = self._states[-1]
        return frozenset(state.invited).difference(state.received, self.dropped)

    @property
    def survivors(self) -> tuple[str, ...]:
        """The sites whose inputs are in the total, once `close_inputs` has fixed them."""
        state = self._states[-1]
        return state.survivors.sites if isinstance(state, CollectingConfirmations | CollectingReveals) else ()

    @property
    def unmask_request(self) -> messages.UnmaskRequest:
        """The request from `close_confirmations`, to send again after `restore`."""
        return self._current(CollectingReveals).request

    def receive(self, site: str, message: messages.SiteMessage) -> None:
        """Check and keep a site's message for the current step. An exact repeat is ignored."""
        kind = _TAKEN_BY[type(message)]
        with self._guard():
            if not self._is_repeat(kind, site, message):
                with self._blaming(site):
                    state: Any = self._current(kind)
                    state.check(site, message)
                    state.received[site] = message

    def add_input(self, site: str, read: Callable[[], Iterable[bytes]]) -> None:
        """Add a stored upload. `read` gives its chunks, twice: to see that it is whole, then to add it."""
        upload = Upload(read)
        with self._guard():
            if not self._is_repeat(CollectingInputs, site, upload.digest):
                with self._blaming(site):
                    state = self._current(CollectingInputs)
                    state.add(site, upload)
                    state.received[site] = upload.digest

    def drop(self, site: str, reason: Reason = Reason.ABSENT) -> None:
        """Stop waiting for a site that has refused, restarted or been revoked."""
        if site in self.parameters.cohort:
            self.dropped.setdefault(site, reason)

    def close_keys(self) -> messages.KeyList:
        """End step 1, and return the key list for the sites that advertised."""
        with self._closing(CollectingKeys) as state:
            self._states.append(following := state.close())
            return following.roster.key_list

    def close_shares(self) -> dict[str, messages.ShareDelivery]:
        """End step 2, and return each dealing site's delivery of shares, by name."""
        with self._closing(CollectingShares) as state:
            self._states.append(following := state.close())
            return dict(following.deliveries)

    def close_inputs(self) -> messages.SurvivorSet:
        """End step 3, and return the survivor set for its members to sign."""
        with self._closing(CollectingInputs) as state:
            self._states.append(following := state.close())
            return following.survivors

    def close_confirmations(self) -> messages.UnmaskRequest:
        """End step 4, and return the request for shares.

        Call `save` before sending it: inputs that reach unmasking may not be summed again.
        """
        with self._closing(CollectingConfirmations) as state:
            self._states.append(following := state.close())
            return following.request

    def finish(self) -> Vector:
        """End step 5, and return the survivors' inputs, summed modulo 2^32."""
        if self._total is None:
            with self._closing(CollectingReveals) as state:
                self._total = state.close()
        return self._total

    def save(self, path: Path) -> None:
        """Write the sum to `path` for `restore`. Only between `close_confirmations` and `finish`."""
        if self._total is not None:
            raise ProtocolViolation(Reason.OUT_OF_ORDER, "a finished sum has no masked total to save")
        with self._guard():
            saved.save(path, self._current(CollectingReveals), self.dropped)

    @classmethod
    def restore(cls, path: Path) -> Self:
        """Load a sum that `save` wrote. Send `unmask_request` again, and the sites repeat their shares."""
        state, dropped = saved.load(path)
        restored = cls(state.roster.parameters)
        restored.dropped = dropped
        confirmations = CollectingConfirmations(
            state.roster, state.deliveries, state.survivors, state.masked_total
        )
        confirmations.received = {message.site: message for message in state.request.confirmations}
        restored._states = [confirmations, state]
        return restored

    def _current(self, kind: type[_State]) -> _State:
        state = self._states[-1]
        if not isinstance(state, kind):
            raise ProtocolViolation(Reason.OUT_OF_ORDER, f"the sum is at step {state.step}, not {kind.step}")
        return state

    def _is_repeat(self, kind: type[Collecting[Any]], site: str, message: object) -> bool:
        """Return whether this very message was taken before. Refuses one with no claim to be heard."""
        if site not in self.parameters.cohort:
            raise ProtocolViolation(Reason.UNLISTED_SITE, "the sender is not in this sum's cohort")
        for state in self._states:
            if isinstance(state, kind) and site in state.received:
                if state.received[site] != message:
                    raise ProtocolViolation(
                        Reason.CHANGED_MESSAGE, f"{site} changed its answer; the first stands", site
                    )
                return True
        if site in self.dropped:
            raise ProtocolViolation(
                Reason.LEFT_OUT, f"{site} is out of this sum ({self.dropped[site]})", site
            )
        return False

    @contextmanager
    def _blaming(self, site: str) -> Iterator[None]:
        try:
            yield
        except ProtocolViolation as violation:
            if not isinstance(violation, SumFailed):
                self.drop(site, violation.reason)
            raise

    @contextmanager
    def _closing(self, kind: type[_State]) -> Iterator[_State]:
        with self._guard():
            state = self._current(kind)
            for site in sorted(self.waiting_for):
                self.drop(site)
            if len(state.received) < self.parameters.threshold:
                gone = ", ".join(f"{site} ({reason})" for site, reason in self.dropped.items())
                raise SumFailed(
                    Reason.TOO_FEW_SITES,
                    f"{len(state.received)} sites answered at step {state.step}, and it takes "
                    f"{self.parameters.threshold}. Out of the sum: {gone}",
                )
            yield state

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._failure:
            raise SumFailed(*self._failure)
        try:
            yield
        except SumFailed as failure:
            self._failure = (failure.reason, failure.detail, failure.site)
            raise
