"""What a node serves, and what its operator has switched on."""

from typing import Literal, Self

from finer_core.records import Record


class Contest(Record):
    """A release against the incumbent, on the incumbent's types, at one revision of the hold-out."""

    release: str
    incumbent: str
    revision: int
    mentions: int
    f1: float
    incumbent_f1: float
    behind_on: tuple[str, ...]  # types that the release lacks, or on which it fails the gate's rule
    won: bool


class Controls(Record):
    format: Literal[1] = 1
    served: tuple[str, ...] = ()  # oldest first, without those that were rolled back
    waiting: str | None = None  # the newest release that passed the gate, until it is served
    pinned: bool = False
    paused: bool = False
    incumbent: str | None = None
    contest: Contest | None = None

    @property
    def current(self) -> str | None:
        return self.served[-1] if self.served else None

    @property
    def defended(self) -> bool:
        """Whether the incumbent is being served."""
        return self.incumbent is not None and self.current == self.incumbent

    @property
    def challenger(self) -> str | None:
        """The release that would be served if there were no incumbent."""
        return self.waiting or (None if self.defended else self.current)

    @property
    def current_contest(self) -> Contest | None:
        contest = self.contest
        fits = contest and (contest.release, contest.incumbent) == (self.waiting, self.incumbent)
        return contest if fits and self.defended else None

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def serving(self, release: str) -> Self:
        served = (*(name for name in self.served if name != release), release)
        return self.but(served=served, waiting=None if self.waiting == release else self.waiting)
