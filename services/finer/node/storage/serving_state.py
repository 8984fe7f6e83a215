"""What a node serves, and what its operator has switched on."""

from typing import Literal, Self

from finer.runtime.database import TableStore
from finer_core.records import Record


class IncumbentComparison(Record):
    """A release's score against the incumbent's, on the incumbent's types, at one hold-out revision."""

    release: str
    incumbent: str
    revision: int
    mentions: int
    f1: float
    incumbent_f1: float
    behind_on: tuple[str, ...]  # types that the release lacks, or on which it fails the gate's rule
    won: bool


class ServingState(Record):
    """The releases that are served and waiting, with the operator's pin, pause and incumbent."""

    format: Literal[1] = 1
    served: tuple[str, ...] = ()  # oldest first, without those that were rolled back
    waiting: str | None = None  # the newest release that passed the gate, until it is served
    pinned: bool = False
    paused: bool = False
    incumbent: str | None = None
    contest: IncumbentComparison | None = None

    @property
    def current(self) -> str | None:
        """The release being served, or None before the first."""
        return self.served[-1] if self.served else None

    @property
    def serves_incumbent(self) -> bool:
        """Whether the incumbent is being served."""
        return self.incumbent is not None and self.current == self.incumbent

    @property
    def challenger(self) -> str | None:
        """The release that would be served if there were no incumbent."""
        return self.waiting or (None if self.serves_incumbent else self.current)

    @property
    def current_comparison(self) -> IncumbentComparison | None:
        """The waiting release's comparison with the incumbent, if there is one and the incumbent serves."""
        last = self.contest
        fits = last and (last.release, last.incumbent) == (self.waiting, self.incumbent)
        return last if fits and self.serves_incumbent else None

    def replace(self, **changes: object) -> Self:
        """Return a copy with these fields changed, without validating them."""
        return self.model_copy(update=changes)

    def serving(self, release: str) -> Self:
        """Return a copy in which `release` is being served, and no longer waits."""
        served = (*(name for name in self.served if name != release), release)
        return self.replace(served=served, waiting=None if self.waiting == release else self.waiting)


class ServingStateStore(TableStore):
    """Stores the node's one `ServingState`."""

    def state(self) -> ServingState:
        """Return the stored state, or an empty one if none was recorded."""
        data = self._database.value("SELECT controls FROM controls")
        return ServingState() if data is None else ServingState.decode(data, place=self._database.path)

    def record(self, state: ServingState) -> None:
        """Replace the stored state. Call it within `NodeDirectory.changing_serving_state`."""
        self._database.execute("REPLACE INTO controls VALUES (1, ?)", state.encode())
