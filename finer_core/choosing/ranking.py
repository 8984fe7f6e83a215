"""Orders notes by what annotating each would settle, for the words that an annotator must read."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from finer_core.choosing.doubts import Doubts

# Opening a note costs something too. Without that, a scrap of one odd word would beat every real note.
_WORDS_TO_OPEN = 20


def word_count(text: str) -> int:
    """Count the words between white space, which is what annotating a note costs."""
    return len(text.split())


def by_doubt(texts: Sequence[str], doubts: Sequence[Doubts], take: Callable[[int], bool]) -> Iterator[int]:
    """Yield the notes' positions, each time that with the most doubt for its length. `take` may refuse one.

    A word's doubt counts once, however often it occurs, and not at all once a note with that word is taken.
    So a note's worth only falls, and just the best needs working out again (Minoux's lazy greedy rule).
    """
    settled: set[int] = set()
    costs = [word_count(text) + _WORDS_TO_OPEN for text in texts]

    def rank(note: int) -> tuple[float, int]:
        unsettled = [word not in settled for word in doubts[note].words.tolist()]
        return -float(doubts[note].doubt.sum(where=unsettled or False)) / costs[note], note

    queue = sorted(map(rank, range(len(texts))))
    while queue:
        _, note = now = rank(heapq.heappop(queue)[1])
        if queue and now > queue[0]:
            heapq.heappush(queue, now)
        elif take(note):
            settled.update(doubts[note].words.tolist())
            yield note
