"""A member's identity folder: its private keys, its request, and the charter that pins its steward."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from finer_core.errors import FinerError
from finer_core.files import atomic_path, locked, write_atomic
from finer_core.records import refusing
from finer_core.trust.charter import Charter, CharterError, Member, SignedCharter
from finer_core.trust.keys import Keys, private_pem
from finer_core.trust.members import Request, Role, read_request

_REQUEST = "request.txt"
_CHARTER = "charter.txt"


@dataclass(frozen=True)
class TlsMaterial:
    """A member's trusted roots, certificate and private key, in PEM as gRPC's credentials take them."""

    root_certificates: bytes
    certificate: bytes
    private_key: bytes = field(repr=False)


class Identity:
    """A member's keys and charter, read from its identity folder.

    It follows the folder, so a charter that another process installs is in force at the next call.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.request_file = folder / _REQUEST
        if not self.request_file.exists():
            raise FinerError(
                f"{folder}: no identity here. Check --dir, or make one with `finer node init` or "
                "`finer aggregator init`."
            )
        self.request = read_request(self.request_file)
        self.name = self.request.name
        self.role = self.request.role
        self.command = "node" if self.role == "site" else "aggregator"  # the group of `finer` that runs it
        self.public_key = self.request.signing_key
        self._held: tuple[bytes, SignedCharter] | None = None

    @classmethod
    def create(cls, folder: Path, name: str, role: Role, hosts: Sequence[str] = ()) -> Self:
        """Make new keys and a request to join. Raises FinerError unless `folder` is absent or empty."""
        if folder.exists() and any(folder.iterdir()):
            raise FinerError(f"{folder}: already holds an identity, which is kept. Choose another folder.")
        keys = Keys()
        request = _request(keys, name, role, hosts)
        with atomic_path(folder) as partial:
            partial.mkdir(mode=0o700)
            _save(partial, keys, request)
        return cls(folder)

    def renew(self, hosts: Sequence[str] | None = None) -> None:
        """Write a request for a new TLS key, and any new hosts. The old key serves until it is granted."""
        keys = Keys(signing=self._keys.signing)
        request = _request(keys, self.name, self.role, self.request.hosts if hosts is None else hosts)
        _save(self.folder, keys, request)
        self.request = request

    def sign(self, domain: str, data: bytes) -> bytes:
        """Sign `data` for the purpose `domain` with the member's Ed25519 key."""
        return self._keys.signing.sign(domain, data)

    @property
    def joined(self) -> bool:
        """Whether the folder holds a charter, in force or not."""
        return (self.folder / _CHARTER).exists()

    def join(self, welcome_file: Path, *, fingerprint: str | None = None) -> SignedCharter:
        """Pin the steward of a charter that lists this member; later, take that steward's newer charter.

        Unless the steward's `fingerprint` is given, show the result's for the operator to confirm.
        """
        offered = SignedCharter.read(welcome_file)
        actual = offered.charter.fingerprint
        if fingerprint is not None and _digits(fingerprint) != _digits(actual):
            raise CharterError(
                "foreign",
                f"{welcome_file}: its steward's fingerprint is {actual}, not the one given. Check both "
                "with the steward, and do not use this file if they still differ.",
            )
        if not _key_file(self.folder, self._entry(offered.charter).tls_key).exists():
            raise FinerError(
                f"{welcome_file}: certifies a TLS key that {self.folder} does not hold. {self._ask}"
            )
        self._store(offered, may_pin=True)
        return offered

    def accept_charter(self, signed: bytes, signed_annex: bytes = b"") -> bool:
        """Take a newer charter or annex from the pinned steward. False if both are held already."""
        offered = SignedCharter.parse(signed, signed_annex, place="the offered charter")
        return self._store(offered, may_pin=False)

    def charter(self) -> SignedCharter:
        """Return the charter in force. Raises CharterError if it has expired or omits this member."""
        held = self.held_charter()
        held.charter.check_unexpired()
        self._entry(held.charter)
        return held

    def held_charter(self) -> SignedCharter:
        """Return the newest charter seen, in force or not: for showing status and fetching its renewal."""
        path = self.folder / _CHARTER
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise FinerError(
                f"{self.name} has not joined a federation. Send {self.request_file} to the steward, and give "
                f"the welcome file that comes back to `finer {self.command} join`."
            ) from None
        held = self._held
        if held is None or held[0] != content:
            held = self._held = (content, SignedCharter.read(path))
        return held[1]

    def tls(self) -> TlsMaterial:
        """Return the TLS credentials under the held charter.

        They change with some charters; compare with the last result to know when to reload them.
        """
        charter = self.held_charter().charter
        entry = self._entry(charter)
        # The aggregator checks each caller against the charter, so it can honour certificates from
        # retired keys. A site has only the handshake to go by, so it cannot.
        authorities = charter.steward_keys if self.role == "aggregator" else charter.steward_keys[-2:]
        return TlsMaterial(
            root_certificates="".join(key.certificate for key in authorities).encode(),
            certificate=entry.certificate.encode(),
            private_key=private_pem(Keys.load(_key_file(self.folder, entry.tls_key)).tls),
        )

    @cached_property
    def _keys(self) -> Keys:
        return Keys.load(_key_file(self.folder, self.request.tls_key))

    @property
    def _ask(self) -> str:
        return f"Send {self.request_file} to the steward, and join with the welcome file made from it."

    def _entry(self, charter: Charter) -> Member:
        entry = charter.member(self.name)
        if entry is None or (entry.signing_key, entry.role) != (self.public_key, self.role):
            raise CharterError(
                "not_a_member",
                f"version {charter.version} of the charter does not list {self.name} with the keys in "
                f"{self.folder}: it was revoked, replaced or never admitted. {self._ask}",
            )
        return entry

    def _store(self, offered: SignedCharter, *, may_pin: bool) -> bool:
        with locked(self.folder / ".lock"):
            held = self.held_charter() if self.joined or not may_pin else None
            if held:
                offered.check_follows(held)
                offered = offered.with_newest_annex(held)
            offered.charter.check_unexpired()
            if held == offered:
                return False
            write_atomic(self.folder / _CHARTER, offered.file_content)
            return True


def _request(keys: Keys, name: str, role: Role, hosts: Sequence[str]) -> Request:
    public = {"signing_key": keys.signing.public, "tls_key": keys.tls_public}
    with refusing("cannot make this identity (", ")."):
        return Request(name=name, role=role, hosts=tuple(hosts), **public)


def _save(folder: Path, keys: Keys, request: Request) -> None:
    keys.save(_key_file(folder, keys.tls_public))
    write_atomic(folder / _REQUEST, request.file_content(keys.signing))


def _key_file(folder: Path, tls_key: bytes) -> Path:
    return folder / f"private-{tls_key[1:9].hex()}.key"


def _digits(fingerprint: str) -> str:
    return "".join(filter(str.isalnum, fingerprint.lower()))
