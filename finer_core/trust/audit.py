"""The audit log: one JSON line an act, each signed and holding the hash of the line before."""

import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from finer_core.errors import FinerError
from finer_core.files import locked, write_atomic
from finer_core.records import Record, canonical, sha256_hex
from finer_core.trust.signatures import Signer, verify

MAX_LINE_BYTES = 1 << 18

_DOMAIN = "audit entry"
_BOM = b"\xef\xbb\xbf"


class AuditEntry(Record):
    """One act in an audit log. `number` counts from 1, and `previous` is the hash of the entry before."""

    format: Literal[1] = 1
    number: int
    previous: str
    time: str
    event: str
    fields: dict[str, Any]
    nonce: str = ""  # random, or whoever is given a head could guess the entry from its hash


@dataclass(frozen=True)
class Head:
    """A log's number of entries, and the hash of its last.

    One noted elsewhere later shows whether the log was cut back or rewritten.
    """

    entries: int = 0
    digest: str = "0" * 64


@dataclass(frozen=True)
class _Line:
    entry: AuditEntry
    body: bytes
    signature: bytes

    @property
    def head(self) -> Head:
        """The head of a log that ends with this line."""
        return Head(self.entry.number, sha256_hex(self.body))


class AuditLog:
    """Appends signed entries to a member's log, from any number of threads and processes.

    Fields are JSON values, and never note text.
    """

    def __init__(self, path: Path, key: Signer) -> None:
        self.path = path
        self._key = key
        self._lock = path.with_name(f".{path.name}.lock")

    def append(self, event: str, /, **fields: object) -> Head:
        """Sign and append an entry, and return the new head once the entry is on the disk."""
        with locked(self._lock):
            if not self.path.exists():
                write_atomic(self.path, b"", private=True)
            head, end, torn = self._tail()
            data = b""
            if torn:
                head, data = self._line(head, "audit_write_interrupted", {"bytes_dropped": len(torn)})
            head, line = self._line(head, event, fields)
            with self.path.open("r+b") as file:
                file.seek(max(end - 1, 0))
                start = b"" if file.read(1 if end else 0) in (b"", b"\n") else b"\n"
                if torn:
                    file.truncate(end)
                file.write(start + data + line)
                file.flush()
                os.fsync(file.fileno())
            return head

    def head(self) -> Head:
        """Return the head from the last whole entry, without verifying the chain."""
        with locked(self._lock):
            return self._tail()[0] if self.path.exists() else Head()

    def _line(self, head: Head, event: str, fields: dict[str, Any]) -> tuple[Head, bytes]:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        # Through JSON first, so that what is signed is what a reader gets back (keys become strings).
        plain = json.loads(canonical(fields))
        entry = AuditEntry(
            number=head.entries + 1,
            previous=head.digest,
            time=time,
            event=event,
            fields=plain,
            nonce=secrets.token_hex(16),
        )
        body = entry.encode()
        line = b'{"entry":%s,"signature":"%s"}\n' % (body, self._key.sign(_DOMAIN, body).hex().encode())
        if len(line) > MAX_LINE_BYTES:
            raise FinerError(f"{self.path}: the entry for {event} is over {MAX_LINE_BYTES} bytes.")
        return Head(entry.number, sha256_hex(body)), line

    def _tail(self) -> tuple[Head, int, bytes]:
        """Return the head, the offset at which its entry ends, and what a killed writer left after it."""
        with self.path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 2 * MAX_LINE_BYTES, 0))
            whole, _, rest = file.read().rpartition(b"\n")
        if last := _parse(rest):
            return last.head, size, b""
        if not whole.strip() and size < MAX_LINE_BYTES:
            return Head(), size - len(rest), rest
        if last := _parse(whole.rstrip().rpartition(b"\n")[2]):
            return last.head, size - len(rest), rest
        raise FinerError(
            f"{self.path}: its last entry is damaged, so nothing can be recorded. Run `finer audit verify`, "
            "keep the file as evidence under another name, and a new log will start."
        )


def read_verified(path: Path, public_key: bytes) -> Iterator[tuple[AuditEntry, Head]]:
    """Yield every entry with the head that it makes. Raises FinerError at the first that breaks the chain."""
    head = Head()
    with path.open("rb") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 8), b""), start=1):
            line = _parse(text)
            if line is None:
                # A last line with no end is being written now, or its writer was killed before it returned.
                if not text.strip() or (not text.endswith(b"\n") and len(text) < MAX_LINE_BYTES):
                    continue
                problem = "is not an audit entry as FINER writes them"
            elif not verify(public_key, _DOMAIN, line.body, line.signature):
                problem = "was changed, or signed with another key"
            elif Head(line.entry.number - 1, line.entry.previous) != head:
                problem = "does not follow the line before: entries were removed, added or moved"
            else:
                head = line.head
                yield line.entry, head
                continue
            raise FinerError(
                f"{path} line {number}: {problem}. The {head.entries} entries before it are intact. Keep the "
                "file as it is, and compare it with a backup."
            )


def _parse(text: bytes) -> _Line | None:
    text = text.removeprefix(_BOM).strip()
    try:
        outer = json.loads(text)
        # Only the canonical form is taken, or a repeated key could show a reader what was never signed.
        if canonical(outer) != text or sorted(outer) != ["entry", "signature"]:
            return None
        body = canonical(outer["entry"])
        return _Line(AuditEntry.decode(body, place="entry"), body, bytes.fromhex(outer["signature"]))
    except (ValueError, TypeError, RecursionError, FinerError):
        return None
