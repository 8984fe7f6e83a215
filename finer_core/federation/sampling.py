"""Which of a site's notes a round without a budget reads."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

from finer_core.text.spans import Document

DEFAULT_ROUND_WORDS = 100_000
_TURNS_OF_A_NEW_TYPE = 3


def count_words(documents: Iterable[Document]) -> int:
    """Count the words of `documents`, as white space divides them."""
    return sum(len(document.text.split()) for document in documents)


def round_notes(
    annotated: Sequence[Document],
    unannotated: Iterable[Document],
    *,
    taught: Collection[str],
    max_words: int,
    seed: int,
) -> list[Document]:
    """Choose about `max_words` of `annotated`, or all if that is 0, and add some of `unannotated`.

    Under a teacher that knows the types `taught`, each word of a note that covers another type is matched by
    an unannotated one. Those are taken from the front, so give them in a random order.
    """
    chosen = list(annotated)
    if max_words and count_words(chosen) > max_words:
        chosen = _bounded(chosen, taught, max_words, random.Random(seed))
    new = (note for note in chosen if taught and not note.types.issubset(taught))
    return [*chosen, *_up_to(unannotated, count_words(new))]


def _bounded(
    notes: list[Document], taught: Collection[str], words: int, rng: random.Random
) -> list[Document]:
    """Give half of the words to the types in turns, new and rare ones first, and the rest to chance."""
    rng.shuffle(notes)
    mentioning: dict[str, list[Document]] = defaultdict(list)
    for note in notes:
        for name in {span.type for span in note.spans}:
            mentioning[name].append(note)
    order = sorted(mentioning, key=lambda name: (name in taught, len(mentioning[name]), name))
    queues = [(iter(mentioning[name]), 1 if name in taught else _TURNS_OF_A_NEW_TYPE) for name in order]

    def in_turns() -> Iterator[Document]:
        while turn := [note for queue, turns in queues for note in islice(queue, turns)]:
            yield from turn

    first = list(_up_to(_once(in_turns()), words // 2))
    return list(_up_to(_once(chain(first, notes)), words))


def _once(notes: Iterable[Document]) -> Iterator[Document]:
    seen: set[int] = set()
    for note in notes:
        if id(note) not in seen:
            seen.add(id(note))
            yield note


def _up_to(notes: Iterable[Document], words: int) -> Iterator[Document]:
    """Yield notes until they hold `words`, and take none beyond those from `notes`."""
    remaining = iter(notes)
    while words > 0 and (note := next(remaining, None)):
        words -= count_words([note])
        yield note
