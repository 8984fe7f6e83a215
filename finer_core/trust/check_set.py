"""The check set: public annotated text, signed by the steward, on which the aggregator tries each model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from finer_core.errors import FinerError
from finer_core.records import Record, sha256_hex
from finer_core.text.spans import Document, Span
from finer_core.trust.armor import MAX_FILE_BYTES, armour, read_armoured
from finer_core.trust.charter import Charter
from finer_core.trust.members import SIGNATURE_BYTES
from finer_core.trust.signatures import Signer, verify

MAX_CHARACTERS = 500_000

_KIND, _DOMAIN = "checkset", "check set"


class _Text(Record):
    text: str
    spans: tuple[tuple[int, int, str], ...]
    types: tuple[str, ...]


class CheckSet(Record):
    """Annotated texts without their ids. One with no texts takes the pin away.

    It is not part of the charter, which nodes of release 0.1.0 must be able to read.
    """

    format: Literal[1] = 1
    federation: str
    texts: tuple[_Text, ...]

    @classmethod
    def of(cls, documents: Sequence[Document], *, federation: str) -> Self:
        """Make a check set of these documents."""
        texts = (
            _Text(
                text=d.text,
                spans=tuple((s.start, s.end, s.type) for s in d.spans),
                types=tuple(sorted(d.types)),
            )
            for d in documents
        )
        return cls(federation=federation, texts=tuple(texts))

    @classmethod
    def read_signed(cls, path: Path, charter: Charter) -> Self:
        """Read a check set's file. Raises FinerError unless this charter's steward signed it."""
        signed = read_armoured(path, _KIND)
        signature, body = signed[:SIGNATURE_BYTES], signed[SIGNATURE_BYTES:]
        if not verify(charter.steward_keys[-2].signing_key, _DOMAIN, body, signature):
            raise FinerError(
                f"{path}: not signed by the key that signed the charter in force. Install the steward's "
                "newest charter, or ask for `finer steward check-set` to be run again."
            )
        return cls.decode(body, place=path)

    @property
    def digest(self) -> str:
        """The hex SHA-256 of the check set, by which people compare it."""
        return sha256_hex(self.encode())

    @property
    def documents(self) -> list[Document]:
        """The texts as documents, with no ids."""
        return [
            Document("", t.text, tuple(Span(*s) for s in t.spans), frozenset(t.types)) for t in self.texts
        ]

    def signed_file(self, steward: Signer) -> bytes:
        """Return the content of the file that `read_signed` takes. Raises FinerError if it is too large."""
        body = self.encode()
        if len(content := armour(_KIND, steward.sign(_DOMAIN, body) + body)) > MAX_FILE_BYTES:
            raise FinerError(f"the check set would take over {MAX_FILE_BYTES >> 20} MiB. Choose fewer texts.")
        return content
