"""Bytes to text, however the file was saved: UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a BOM."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from finer_core import limits
from finer_core.errors import FinerError

BOM = "\ufeff"
WINDOWS = "cp1252"

_CHUNK = 1 << 16
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKED = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
# Accents or punctuation in UTF-8, or a whole word outside ASCII, as in Cyrillic or Japanese code pages.
_NOT_WINDOWS = re.compile(
    rb"[\xc2\xc3\xce][\x80-\xbf]|\xe2[\x80-\x89][\x80-\xbf]|(?:[\xc0-\xff][\x80-\xbf]{0,3}){5}"
)
_BINARY = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff")
# CR CR LF is what a second conversion to Windows line ends leaves. U+2028 and its kin end no line of a file.
_LINE_END = re.compile(r"\r\r\n|\r\n|\r|\n")


def decode(data: bytes, *, place: object) -> str:
    """The text of a file, without its byte order mark and with its line ends untouched.

    `place` names the file in the error raised when the bytes are not text, or their encoding is in doubt.
    """
    return data.decode(detect_encoding(io.BytesIO(data), place=place)).removeprefix(BOM)


def read_text(path: Path) -> str:
    """Read and `decode` a file that is small enough to hold in memory."""
    with path.open("rb") as file:
        return decode(read_whole(file, place=path), place=path)


def read_whole(file: IO[bytes], *, place: object) -> bytes:
    data = bytearray()
    while chunk := file.read(_CHUNK):
        data += chunk
        if len(data) > limits.WHOLE_FILE_BYTES:
            raise FinerError(f"{place}: larger than {limits.WHOLE_FILE_BYTES >> 20} MiB. Split it.")
    return bytes(data)


def detect_encoding(file: IO[bytes], *, place: object) -> str:
    """Name a codec that decodes all of `file`, and leaves a byte order mark in the text."""
    head = file.read(4096)
    if head.startswith(_BINARY):
        raise FinerError(f"{place}: a binary file, not text. Export it as plain text in UTF-8.")
    evident = next((name for name in _MARKED if head.startswith(BOM.encode(name))), None) or _unmarked(head)
    line = _first_bad_line(file, evident or "utf-8")
    if line is None:
        return evident or "utf-8"
    if evident is None and _first_bad_line(file, WINDOWS) is None:
        file.seek(0)
        if not any(map(_NOT_WINDOWS.search, iter(partial(file.read, _CHUNK), b""))):
            return WINDOWS
    raise FinerError(
        f"{place} line {line}: not text in UTF-8, UTF-16 or Windows-1252. The file is binary, is damaged, "
        "mixes encodings or uses another code page. Save it again as UTF-8."
    )


def split_lines(file: IO[bytes], encoding: str, *, place: object) -> Iterator[str]:
    """Yield each line without its end. A BOM may open any line, since people join files with `cat`."""
    pieces: list[str] = []
    waiting = ""
    for chunk in codecs.iterdecode(iter(partial(file.read, _CHUNK), b""), encoding):
        chunk = waiting + chunk
        # The LF that completes a final CR may be in the next chunk.
        cut = max(len(chunk.rstrip("\r")), len(chunk) - 2)
        chunk, waiting = chunk[:cut], chunk[cut:]
        *whole, rest = _LINE_END.split(chunk)
        if whole:
            whole[0] = "".join([*pieces, whole[0]])
            pieces.clear()
            yield from (line.lstrip(BOM) for line in whole)
        pieces.append(rest)
        if sum(map(len, pieces)) > limits.LINE_CHARACTERS:
            raise FinerError(
                f"{place}: a line is longer than {limits.LINE_CHARACTERS:,} characters. "
                "Write one record to a line."
            )
    # DOS programs end a file with Ctrl-Z.
    if last := "".join(pieces).lstrip(BOM).removesuffix("\x1a"):
        yield last


def _unmarked(head: bytes) -> str | None:
    """UTF-16 without a mark shows by the zero byte in each ASCII character."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 8, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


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
    return None
