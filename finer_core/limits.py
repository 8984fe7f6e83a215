"""Sizes past which input is refused. Each is far above any real export or federation."""

FILE_BYTES = 8 << 30
WHOLE_FILE_BYTES = 64 << 20
"""For a file that is held in memory: one note, as text or XML, or a map."""
LINE_CHARACTERS = 32_000_000
"""Also for a JSON record."""
XML_DEPTH = 100
NOTE_CHARACTERS = 2_000_000
LABEL_CHARACTERS = 100
LABELS = 2_000
ARCHIVE_FILES = 1_000_000
MAX_SITES = 1000
MAX_COUNT = (2**31 - 1) // MAX_SITES
"""For one site's count or weight, so that the sum over all sites fits in 31 bits."""


def expansion(archive_bytes: int) -> int:
    """Return the bytes that an archive may unpack to. Text shrinks 3 to 30 times, a bomb about 1,000."""
    return min(FILE_BYTES, max(WHOLE_FILE_BYTES, 200 * archive_bytes))
