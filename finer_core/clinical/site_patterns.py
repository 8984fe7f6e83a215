"""A site's own patterns, run by RE2 so that none can hang the tagger."""

from collections.abc import Iterator

MOST_BYTES = 1024
"""The longest match. RE2 is linear for one search, and this bound keeps it so for all of a note's."""


class SitePattern:
    """A pattern whose group `entity`, or else whose whole match, is an entity."""

    def __init__(self, pattern: str) -> None:
        import re2  # the base install lacks it

        options = re2.Options()
        options.log_errors = False
        try:
            self._compiled = re2.compile(pattern.encode(), options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace").partition(":")[0]  # the rest quotes the pattern
            raise ValueError(
                f"not an RE2 pattern ({cause}); RE2 has no look-around or back-references"
            ) from None
        if self._compiled.fullmatch(b""):
            raise ValueError("the pattern matches an empty text")
        self._group = self._compiled.groupindex.get(b"entity", 0)

    def spans(self, text: str, encoded: bytes) -> Iterator[tuple[int, int]]:
        """Yield its matches in code points, given the text and its UTF-8."""
        at = read = characters = 0
        while at < len(encoded):
            match = self._compiled.search(encoded, at, min(at + 2 * MOST_BYTES, len(encoded)))
            if match is None or match.start() > at + MOST_BYTES:  # the search's end may have cut it short
                at = match.start() if match else at + MOST_BYTES
                continue
            at, (start, end) = max(match.end(), match.start() + 1), match.span(self._group)
            if start < end:
                first = characters + _characters(encoded[read:start])
                read, characters = end, first + _characters(encoded[start:end])
                if text[first:characters].strip():
                    yield first, characters


_CONTINUATIONS = bytes(range(0x80, 0xC0))


def _characters(encoded: bytes) -> int:
    return len(encoded.translate(None, _CONTINUATIONS))
