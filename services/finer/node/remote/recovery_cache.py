"""What a site holds for the aggregator, which takes it back after a restore from an older backup."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from finer.node.storage.directory import NodeDirectory
from finer.runtime.wire import FileChunks
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard
from finer_core.files import write_atomic
from finer_core.records import Record


class _Ticket(Record):
    format: Literal[1] = 1
    round: int
    ticket: bytes


class _SignedCard(Record):
    format: Literal[1] = 1
    card: bytes
    signature: bytes


class RecoveryCache:
    """Keeps the newest ticket and signed model cards, in small files beside the models' weights.

    Nothing here is trusted: the aggregator verifies it all.
    """

    def __init__(self, home: NodeDirectory) -> None:
        self._home = home
        self._folder = home.models

    def keep_card(self, version: int, signed: pb.GetModelCardResponse) -> None:
        """Store a signed card, unless the same one is there."""
        record = _SignedCard(card=signed.card, signature=signed.signature)
        if _SignedCard.read_if_whole(self._card(version)) != record:
            write_atomic(self._card(version), record.encode())

    def newest_version(self) -> int:
        """Return the highest model version whose card is kept, or 0."""
        return max(self._versions(), default=0)

    def check_in(self, instruction: pb.Instruction) -> pb.Keepsakes:
        """Return what the site holds, for its answer to a check-in, and keep this ticket for the next."""
        charter, held = (
            self._home.identity.held_charter(),
            _Ticket.read_if_whole(self._folder / "ticket.json"),
        )
        if held is None or held.round < instruction.round:
            ticket = _Ticket(round=instruction.round, ticket=instruction.check_in.ticket)
            write_atomic(self._folder / "ticket.json", ticket.encode())
        same = charter.digest == instruction.check_in.charter_digest
        return pb.Keepsakes(
            ticket=held.ticket if held else b"",
            signed_charter=b"" if same else charter.signed,
            signed_annex=b"" if same else charter.signed_annex,
            models=self._models(),
        )

    def hand_back(self, instruction: pb.Instruction) -> pb.ReplyRequest | FileChunks:
        """Return the weights that the aggregator asks for, or a decline unless a check-in would list them."""
        version = instruction.hand_back.version
        listed = [held for held in self._models() if held.weights_bytes == instruction.upload_bytes > 0]
        if any(ModelCard.decode(held.card, place=self._folder).ref.version == version for held in listed):
            return FileChunks(self._weights(version))
        return pb.ReplyRequest(instruction_id=instruction.id, declined=pb.Declined(reason="not_held"))

    def _models(self) -> list[pb.HeldModel]:
        """List the newest model and its teacher; until its weights come, also its parent and that one's.

        Never the model that the site serves as such, which would show its gate's verdict.
        """
        newest = self.newest_version()
        for version in self._versions():
            if version != newest and not self._size(version):
                self._card(version).unlink()
        cards = [card] if (card := self._decoded(newest)) else []
        if card and card.parent and card.trained_types and not self._size(newest):
            cards += filter(None, [self._decoded(card.parent.version)])
        return [
            pb.HeldModel(card=signed.card, signature=signed.signature, weights_bytes=self._size(version))
            for version in sorted({ref.version for c in cards for ref in (c.ref, c.task.teacher) if ref})
            if (signed := _SignedCard.read_if_whole(self._card(version)))
        ]

    def _decoded(self, version: int) -> ModelCard | None:
        signed = _SignedCard.read_if_whole(self._card(version))
        with suppress(FinerError):
            return ModelCard.decode(signed.card, place=self._card(version)) if signed else None
        return None

    def _size(self, version: int) -> int:
        return self._weights(version).stat().st_size if self._weights(version).exists() else 0

    def _versions(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.card") if path.stem.isdecimal())

    def _card(self, version: int) -> Path:
        return self._folder / f"{version}.card"

    def _weights(self, version: int) -> Path:
        return self._folder / f"{version}.safetensors"
