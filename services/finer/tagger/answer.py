"""A request's work on either side of the model. It touches nothing else, so a worker can do it."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from finer.tagger.request import Request
from finer_core.clinical.rules import Site
from finer_core.inference.pipeline import Finisher, Part, TaggedNote, slices
from finer_core.inference.processor import Processor
from finer_core.text.decode import Logits

Outcome = Literal["tagged", "too_long", "model_failed"]


class Served(NamedTuple):
    """What answers a request: a model version, and the site's rules if they apply."""

    version: str
    rules_hash: str | None
    site: Site


class Writer(Protocol):
    """Encodes one response for a transport, as its notes are answered."""

    def add(self, share: TaggedNote) -> None:
        """Take the next share of the note being answered."""

    def end_note(self, id: str, outcome: Outcome, error: str) -> None:
        """End the note's result. With an error, its shares are left out."""

    def finish(self) -> bytes:
        """Return the response."""


MakeWriter = Callable[[Request, Served], Writer]


class Progress(NamedTuple):
    """What a slice came to: the notes that ended in it, their entities' types, and at last the response."""

    outcomes: dict[Outcome, int]
    entities: dict[str, int]
    response: bytes | None


class Answer:
    """Cuts a request into slices for the model, and writes the response from their logits."""

    def __init__(
        self,
        processor: Processor,
        site: Site,
        request: Request,
        writer: MakeWriter,
        rules_hash: str | None,
        longest: int,
    ) -> None:
        texts, size = [text or "" for text in request.texts], [0]
        self._request, self._longest = request, longest
        self._writer = writer(request, Served(processor.release.version, rules_hash, site))
        self._size, self._slices = size, slices(processor, texts, lambda: size[0])
        self._finisher = Finisher(processor, texts, request.options, site, request.about)
        self._ahead: deque[list[Part]] = deque()
        self._found: list[str] = []  # the type of each entity in the note being answered

    def cut(self, tokens: int) -> tuple[list[bytes], bool]:
        """Return the tokens of each window in a next slice of about this size, and whether it is the last."""
        self._size[0] = tokens
        self._ahead.append(parts := next(self._slices))
        return [window.tokens for part in parts for window in part.windows], _ends(parts)

    def respond(self, logits: Sequence[Logits | None]) -> Progress:
        """Take the logits of the oldest slice that has had none."""
        parts, outcomes, entities = self._ahead.popleft(), dict[Outcome, int](), Counter[str]()
        for part, share in zip(parts, self._finisher.feed(parts, logits), strict=True):
            self._writer.add(share)
            self._found += [entity.type for entity in share.found]
            if part.last:
                outcome = self._end_note(part.note, share.error)
                outcomes[outcome] = outcomes.get(outcome, 0) + 1
                entities.update(self._found if outcome == "tagged" else ())
                self._found.clear()
        return Progress(outcomes, dict(entities), self._writer.finish() if _ends(parts) else None)

    def _end_note(self, note: int, error: str) -> Outcome:
        outcome: Outcome = "model_failed" if error else "tagged"
        if self._request.texts[note] is None:
            outcome, error = "too_long", f"the note is over {self._longest:,} characters. Send it in parts."
        self._writer.end_note(self._request.ids[note], outcome, error)
        return outcome


def _ends(parts: list[Part]) -> bool:
    """Return whether a slice is its request's last. Every other stops inside a note."""
    return not parts or parts[-1].last
