"""What the folders of a node and of the aggregator have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from finer_core.errors import FinerError
from finer_core.files import write_atomic
from finer_core.text.type_names import TypeNames
from finer_core.trust.audit import AuditLog
from finer_core.trust.charter import Charter, CharterError, SignedCharter
from finer_core.trust.identity import Identity
from finer_core.trust.members import Role
from finer_core.weights.checkpoint import BaseCheckpoint, open_checkpoint

COMMANDS: dict[Role, str] = {"site": "node", "aggregator": "aggregator"}


def settings_file(folder: Path, role: Role) -> Path:
    """Return the path of node.toml or aggregator.toml in `folder`, as `role` says."""
    return folder / f"{COMMANDS[role]}.toml"


def create_member(folder: Path, *, name: str, role: Role, hosts: Sequence[str] = (), settings: bytes) -> None:
    """Make a member's private folder, with new keys and its settings file. Refuses one that is in use."""
    if folder.exists() and not all(map(is_vacant, folder.iterdir())):
        raise FinerError(f"{folder}: is not empty, and nothing in it was changed. Choose a new folder.")
    Identity.create(folder / "identity", name, role, hosts)
    folder.chmod(0o700)
    write_atomic(settings_file(folder, role), settings)


def is_vacant(path: Path) -> bool:
    """Return whether `path` is a lost+found or a folder without files.

    A new volume has a lost+found, and empty folders where other volumes are mounted.
    """
    return path.name == "lost+found" or (path.is_dir() and all(map(is_vacant, path.iterdir())))


class MemberDirectory:
    """A node's or the aggregator's folder, with its identity, settings file and audit log."""

    def __init__(self, folder: Path, role: Role) -> None:
        self.folder = folder
        self.settings_file = settings_file(folder, role)
        if not self.settings_file.exists():
            raise FinerError(
                f"{folder}: has no {self.settings_file.name}. Check --dir, or make the folder with "
                f"`finer {COMMANDS[role]} init`."
            )

    @cached_property
    def identity(self) -> Identity:
        """The member's keys, certificate and charter."""
        return Identity(self.folder / "identity")

    @property
    def charter(self) -> Charter:
        """The charter that this member holds, even if it has expired."""
        return self.identity.held_charter().charter

    @property
    def type_names(self) -> TypeNames:
        """The held charter's types, with the names, retirements and definitions of its annex."""
        return self.identity.held_charter().type_names

    def audit(self) -> AuditLog:
        """Return the member's audit log, whose entries its identity signs."""
        return AuditLog(self.folder / "audit.log", self.identity)

    def join(self, charter_file: Path, *, fingerprint: str | None) -> SignedCharter:
        """Install the charter in a file from the steward, and audit its acceptance or refusal."""
        with self._auditing_charter():
            return self.identity.join(charter_file, fingerprint=fingerprint)

    def accept_charter(self, signed: bytes, signed_annex: bytes = b"") -> None:
        """Install a charter that follows the held one, with any annex. Audit its acceptance or refusal."""
        with self._auditing_charter():
            self.identity.accept_charter(signed, signed_annex)

    def open_base_model(self, folder: Path | None) -> BaseCheckpoint:
        """Open the charter's base model, from `folder` (relative to this one) if given, else by its name.

        Raises FinerError if its files are not those that the charter pins.
        """
        charter = self.charter
        source = self.folder / folder if folder else charter.encoder.name
        base = open_checkpoint(source, pinned=charter.encoder.digest)
        if base.digest() != charter.encoder.digest:
            raise FinerError(
                f"{source}: its files are not those that the charter pins. Get the steward's copy of "
                f"{charter.encoder.name}, and name its folder as base_model in {self.settings_file}."
            )
        return base

    @contextmanager
    def _auditing_charter(self) -> Iterator[None]:
        before = self.identity.held_charter() if self.identity.joined else None
        try:
            yield
        except CharterError as error:
            self.audit().append("charter_refused", reason=error.reason)
            raise
        if (held := self.identity.held_charter()).digest != (before and before.digest):
            self.audit().append("charter_accepted", version=held.charter.version, digest=held.digest)
        if held.annex and held.annex != (before and before.annex):
            self.audit().append("annex_accepted", version=held.annex_version, digest=held.annex_digest)
