"""The secure sum's messages to and from protobuf, whose messages mirror them field for field."""

import dataclasses
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message

PROTOCOL = 1
CHUNK_BYTES = 1 << 18  # a transfer that breaks loses the piece that is under way
MAX_MESSAGE_BYTES = 4 << 20
LISTEN_SECONDS = 20
# Reasons for declining that are no fault: the site has nothing to train on, or has chosen not to now.
SITTING_OUT = ("no_examples", "no_budget", "paused", "outside_hours")
# For each step, the field of a reply that answers it. `mask` and `hand_back` are answered by an upload.
ANSWERS = {
    "check_in": "presence",
    "prepare": "ready",
    "advertise": "advertisement",
    "deal": "dealt",
    "confirm": "confirmation",
    "unmask": "revealed",
}

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class FileChunks:
    """A file in pieces that fit a message. It can be read again, for a second try."""

    path: Path

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def to_wire(message: Any) -> Any:
    """Return a secure-sum message's fields, as a protobuf constructor takes them for a sub-message."""
    return dataclasses.asdict(message)


def from_wire(kind: type[T], message: Message) -> T:
    """Build the secure-sum dataclass `kind` from the protobuf message that mirrors it."""
    fields = {}
    for name, annotation in typing.get_type_hints(kind).items():
        value = getattr(message, name)
        if typing.get_origin(annotation) is tuple:
            item = typing.get_args(annotation)[0]
            value = tuple(from_wire(item, part) if isinstance(part, Message) else part for part in value)
        fields[name] = value
    return kind(**fields)
