"""Turns a file's bytes into text. Unicode is read as such, and chardet guesses any other encoding."""

import codecs
import io
import logging
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO

from finer_core import limits
from finer_core.errors import FinerError

BOM = "\ufeff"
WINDOWS = "Windows-1252"

_REMEDY = "save it as UTF-8. Notes, maps and lists of ids also take --encoding."
_INPUT = "standard input"
_CHUNK = 1 << 16
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKED = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
_BINARY = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff")
_LATIN = ("cp1250", "cp1252", "cp1254", "mac-roman")
_OTHER_SCRIPTS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5hkscs")
_USUAL_SIGNS = "‘’“”•–—…°±µ²×½®™".encode(WINDOWS)
_PASSAGE = re.compile(rb"[\0-\x7f]{0,40}(?:[\x80-\xff]+[\0-\x7f]{0,40}){1,8}")
# An accent, a sign or a word in UTF-8. chardet would take a damaged UTF-8 file for a code page.
_UTF8 = re.compile(
    rb"(?<![\x80-\xff])(?:[\xc2\xc3\xce][\x80-\xbf]|(?:[\xe2\xef]|\xf0\x9f)[\x80-\xbf]{2}|"
    rb"(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){4,}+)++(?![\x80-\xff])"
)
# The first group is a string or a comment, which stays as it is.
_NO_BREAK_SPACE = re.compile(
    r"""(?s)("{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*)|\xa0"""
)
# A running node reads its settings again and again.
_warn_once = lru_cache(256)(logging.getLogger("finer").warning)


@dataclass(slots=True)
class Guesses:
    """Counts the files whose encoding was guessed, and keeps the first one's name, by encoding."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    def add(self, guess: str | None, place: object) -> None:
        """Count the file at `place`, unless there was no `guess`."""
        if guess:
            self.counts[guess] += 1
            self.first.setdefault(guess, str(place))

    def lines(self) -> list[str]:
        """Describe each guessed encoding in a line."""
        return [
            f"Guessed the encoding {name} for {self.first[name]}{f' and {n - 1:,} more' * (n > 1)}. "
            f"If that is wrong, {_REMEDY}"
            for name, n in self.counts.items()
        ]

    def warn(self) -> None:
        """Log the `lines`, which a command shows on standard error, with control characters spelt out."""
        for line in self.lines():
            _warn_once(repr(line)[1:-1])


def codec_named(name: str | None) -> str | None:
    """Return Python's name for the text encoding that `--encoding` was given, or refuse it."""
    try:
        return None if name is None else codecs.lookup(io.TextIOWrapper(io.BytesIO(), name).encoding).name
    except (LookupError, ValueError):
        raise FinerError(
            f"--encoding: there is no text encoding {name!r}. Give one such as windows-1250 or mac-roman."
        ) from None


def decode(data: bytes, *, place: object, encoding: str | None = None) -> str:
    """Return the text of a file, without its byte order mark and with its line ends untouched.

    A guessed encoding is logged with `place`.
    """
    codec, guessed = find_encoding(io.BytesIO(data), encoding, place=place)
    (guesses := Guesses()).add(codec if guessed else None, place)
    guesses.warn()
    return data.decode(codec).removeprefix(BOM)


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read and `decode` a file that is small enough to hold in memory."""
    with path.open("rb") as file:
        return decode(read_whole(file, place=path), place=path, encoding=encoding)


def read_toml_text(path: Path) -> str:
    """Read a TOML file, and mend the lone CRs and the no-break spaces between tokens that TOML refuses."""
    return _NO_BREAK_SPACE.sub(lambda match: match[1] or " ", re.sub(r"\r+\n?", "\n", read_text(path)))


def read_standard_input(encoding: str | None) -> str:
    """Read and `decode` standard input."""
    return decode(read_whole(sys.stdin.buffer, place=_INPUT), place=_INPUT, encoding=encoding)


def read_whole(file: IO[bytes], *, place: object) -> bytes:
    """Read a file to its end, and refuse one that is too large to hold in memory."""
    data = bytearray()
    while chunk := file.read(_CHUNK):
        data += chunk
        if len(data) > limits.WHOLE_FILE_BYTES:
            raise FinerError(f"{place}: larger than {limits.WHOLE_FILE_BYTES >> 20} MiB. Split it.")
    return bytes(data)


def find_encoding(file: IO[bytes], given: str | None, *, place: object) -> tuple[str, bool]:
    """Return a codec that decodes all of `file` and keeps its byte order mark, and whether it is a guess.

    `given` stands in for the guess. It does not apply to UTF-8 or to a file with a byte order mark.
    """
    head = file.read(4096)
    if head.startswith(_BINARY):
        raise FinerError(f"{place}: a binary file, not text. Export it as plain text in UTF-8.")
    marked = next((name for name in _MARKED if head.startswith(BOM.encode(name))), None)
    # chardet wants 16 bytes to tell UTF-16 and UTF-32 by their zeros.
    wide = next(iter(_scores(head * 8, None))) if head.count(0) > len(head) / 8 else None
    wide = wide if wide in _MARKED and wide != "utf-8" else None
    # ISO 2022 is written in ASCII's bytes, and so passes for UTF-8.
    if not (marked or wide or "2022" in (given or "")) and _first_bad_line(file, "utf-8") is None:
        return "utf-8", False
    codec = marked or given or wide or _code_page(file)
    if (line := _first_bad_line(file, codec)) is None:
        return codec, not (marked or given)
    raise FinerError(
        f"{place} line {line}: not text in {codec.upper() if codec in _MARKED else codec}. The file is "
        f"binary, is damaged, mixes encodings or is in another: {_REMEDY}"
    )


def _code_page(file: IO[bytes]) -> str:
    """Ask chardet, which scores only 16 KB, about the passages where each byte value first occurs."""
    file.seek(0)
    sample, seen = b" ", bytes(range(128))
    while chunk := file.read(_CHUNK) + file.readline(_CHUNK):
        if not chunk.isascii() and _UTF8.search(chunk):
            return "utf-8"
        for passage in _PASSAGE.findall(chunk) if chunk.translate(None, seen) else ():
            if new := passage.translate(None, seen):
                sample, seen = sample + passage, seen + bytes(set(new))
    # Other scripts have whole words outside ASCII.
    scores = _scores(sample, _LATIN + _OTHER_SCRIPTS if re.search(rb"[\x80-\xff]{3}", sample) else _LATIN)
    best = next(iter(scores))
    # Alone, chardet misreads 7% of Windows-1252 notes. So the fewer unusual characters the two read
    # differently, the greater the lead that it needs: twice the score for two, half as much again for three.
    windows, unusual = scores.get("cp1252", 0), (bytes([b]) for b in seen.translate(None, _USUAL_SIGNS))
    disputed = sum(b.decode(best, "replace") != b.decode(WINDOWS, "replace") for b in unusual)
    fits = "\ufffd" not in seen.decode(WINDOWS, "replace")
    if fits and (disputed - 1) * (scores[best] - windows) <= windows:
        return WINDOWS
    return best.replace("cp125", "Windows-125")


def _scores(sample: bytes, among: tuple[str, ...] | None) -> dict[str, float]:
    """Return chardet's guesses, the best first. Its import takes 0.1 s, which UTF-8 need not wait for."""
    import chardet

    ranked = chardet.detect_all(sample, ignore_threshold=True, include_encodings=among, compat_names=False)
    return {guess["encoding"] or "cp1252": guess["confidence"] for guess in ranked}


def _first_bad_line(file: IO[bytes], encoding: str) -> int | None:
    file.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        while chunk := file.read(_CHUNK):
            text = decoder.decode(chunk)
            # A stray NUL occurs in real notes; one character in ten does not.
            if text.count("\0") > max(8, len(text) / 10):
                return line
            line += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None
