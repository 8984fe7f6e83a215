"""The small text files that people pass around, readable whatever mail clients and editors did to them."""

import base64
import re
from pathlib import Path

from finer_core.decoding import decode
from finer_core.errors import FinerError

MAX_FILE_BYTES = 4 << 20

_BEGIN = re.compile(r"-----BEGIN FINER ([A-Z]{1,20})-----")


def read_text_file(path: Path) -> bytes:
    """Return the text of a small file, as UTF-8 without a BOM."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FinerError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its owner."
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise FinerError(f"{path}: over {MAX_FILE_BYTES >> 20} MiB, so not the right file. Check the path.")
    return decode(data, place=path).strip("\ufeff\x1a").encode()


def armour(kind: str, data: bytes) -> bytes:
    """Write `data` as base64 between two marker lines, as in PEM."""
    label = f"FINER {kind.upper()}".encode()
    return b"-----BEGIN %s-----\n%s-----END %s-----\n" % (label, base64.encodebytes(data), label)


def read_armoured(path: Path, kind: str) -> bytes:
    """Undo `armour`, ignoring text around the markers, white space and the `>` of quoted mail."""
    return read_with_annex(path, kind)[0]


def read_with_annex(path: Path, kind: str) -> tuple[bytes, bytes]:
    """Return what `read_armoured` does, and the file's block of the kind "`kind` annex", or no bytes.

    Release 0.1.0 knows only markers whose kind is one word, so it takes an annex for text around the file.
    """
    text = " ".join(read_text_file(path).decode().split())
    kinds = _BEGIN.findall(text)
    if not kinds:
        raise FinerError(f"{path}: not a FINER {kind} file. Check the path, or have it sent again.")
    if len(kinds) > 1:
        raise FinerError(f"{path}: holds {len(kinds)} FINER files in one. Save each on its own.")
    if kinds[0] != kind.upper():
        raise FinerError(f"{path}: this is a FINER {kinds[0].lower()}, and a {kind} is needed here.")
    annex = f"{kind} annex"
    has_annex = f"FINER {annex.upper()}" in text
    return _block(text, kind, path), _block(text, annex, path) if has_annex else b""


def _block(text: str, kind: str, path: Path) -> bytes:
    begin, finish = (f"-----{edge} FINER {kind.upper()}-----" for edge in ("BEGIN", "END"))
    body, end, _ = text.partition(begin)[2].partition(finish)
    damaged = FinerError(f"{path}: cut short or changed on its way. Have it sent again, as an attachment.")
    if not end:
        raise damaged
    try:
        return base64.b64decode(re.sub("[ >]", "", body), validate=True)
    except ValueError:
        raise damaged from None
