"""The steward's folder. Its whole state is the newest charter and the key that signs the next one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from finer_core.errors import FinerError
from finer_core.files import locked, write_atomic
from finer_core.privacy.config import Budget, stricter
from finer_core.records import refusing
from finer_core.text.spans import Document
from finer_core.text.type_names import TypeNames
from finer_core.trust import certificates
from finer_core.trust.charter import (
    SUCCESSOR,
    BaseModelRef,
    Charter,
    Member,
    PrivacyFloor,
    SignedCharter,
    StewardKey,
)
from finer_core.trust.check_set import CheckSet
from finer_core.trust.keys import Keys
from finer_core.trust.members import Profile, Request
from finer_core.trust.type_changes import TypeChanges

DEFAULT_DAYS = 365
MAX_DAYS = 3 * 365
_MAX_ANNEX_BYTES = 1 << 20  # it shares a file, and a message, with the charter


class Steward:
    """Creates and amends the charter. Each change signs one new version, or raises and changes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.charter_file = folder / "charter.txt"
        self.check_set_file = folder / "check-set.txt"

    @classmethod
    def create(
        cls,
        folder: Path,
        *,
        name: str,
        types: Sequence[str],
        encoder: BaseModelRef,
        privacy: PrivacyFloor | None = None,
        days: int = DEFAULT_DAYS,
        allow_similar: bool = False,
    ) -> Self:
        """Make the steward's key and its successor, and sign a first charter, which has no members."""
        steward, first, second = cls(folder), Keys(), Keys()
        charter = _charter(
            name=name.strip(),
            version=1,
            history=(),
            expires=_expiry(days),
            steward_keys=(_steward_key(first, None), _steward_key(second, first)),
            members=(),
            types=_keys(TypeChanges(add=types, allow_similar=allow_similar).applied_to(TypeNames())),
            encoder=encoder,
            privacy=privacy or PrivacyFloor(),
        )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(folder / ".lock"):
            if steward.charter_file.exists() or any(folder.glob("steward-*.key")):
                raise FinerError(
                    f"{folder}: already holds a steward's files, which are kept. Choose another."
                )
            first.save(steward.key_file(1))
            second.save(steward.key_file(2))
            steward._write(SignedCharter.sign(charter, first.signing))
        return steward

    def key_file(self, generation: int) -> Path:
        """Return the path of the steward's nth key, counting from 1. The file need not be there."""
        return self.folder / f"steward-{generation}.key"

    def welcome(self, name: str) -> Path:
        """Write a member's welcome file: the newest charter, which holds its certificate."""
        path = self.folder / "welcome" / f"{name}.txt"
        write_atomic(path, self.current().file_content)
        return path

    def current(self) -> SignedCharter:
        """Read the newest charter, expired or not. Raises FinerError if the folder has none."""
        if not self.charter_file.exists():
            raise FinerError(f"{self.folder}: no charter here. Check --dir, or run `finer steward init`.")
        return SignedCharter.read(self.charter_file)

    def admit(self, requests: Sequence[Request]) -> Charter:
        """Add members. A request that was granted before only gets its welcome file again."""
        with self._amending() as (held, keys):
            members = {member.name: member for member in held.charter.members}
            for request in requests:
                if request.name not in members:
                    members[request.name] = _certified(keys, request)
                elif _profile(members[request.name]) != _profile(request):
                    raise FinerError(
                        f"{request.name} is already a member with other keys or hosts. If this request is "
                        "from that member, grant it with `finer steward renew`; if not, its sender needs "
                        "another name."
                    )
            return self._publish(held, keys, members=tuple(members.values()))

    def renew(
        self, requests: Sequence[Request] = (), *, days: int | None = None, new_signing_key: bool = False
    ) -> Charter:
        """Grant members' requests for new keys or hosts. Given `days`, or no request, move the expiry."""
        with self._amending() as (held, keys):
            old = held.charter
            members = {member.name: member for member in old.members}
            for request in requests:
                _check_renewal(_member(old, request.name), request, new_signing_key=new_signing_key)
                members[request.name] = _certified(keys, request)
            if days is None:
                expires = old.expires if requests else max(old.expires, _expiry(DEFAULT_DAYS))
            else:
                expires = _expiry(days)
            lasting = tuple(_lasting(keys, member, expires) for member in members.values())
            return self._publish(held, keys, members=lasting, expires=expires)

    def revoke(self, names: Sequence[str]) -> Charter:
        """Remove members by name. Raises FinerError, and removes none, if one is not a member."""
        with self._amending() as (held, keys):
            leaving = [_member(held.charter, name) for name in names]
            staying = tuple(member for member in held.charter.members if member not in leaving)
            return self._publish(held, keys, members=staying)

    def add_types(self, types: Sequence[str]) -> Charter:
        """Append types to the catalogue, skipping those that it already has."""
        return self.change_types(TypeChanges(add=types))

    def change_types(self, changes: TypeChanges) -> Charter:
        """Add, rename, retire or define types. The charter gains only keys, and its annex says the rest."""
        with self._amending() as (held, keys):
            names = changes.applied_to(held.type_names)
            if len(names.stated().encode()) > _MAX_ANNEX_BYTES:
                raise FinerError(
                    f"no charter was signed: the types' names and definitions would take over "
                    f"{_MAX_ANNEX_BYTES >> 20} MiB. Shorten the definitions."
                )
            return self._publish(held, keys, names, types=_keys(names))

    def tighten(
        self,
        *,
        dp: Budget | None = None,
        min_sites_per_type: int | None = None,
        enforce_type_floor: bool = False,
    ) -> Charter:
        """Raise the parts of the privacy floor that are given. Sites joined on it, so it never loosens."""
        with self._amending() as (held, keys):
            floor = held.charter.privacy
            raised = {
                "dp": dp or floor.dp,
                "min_sites_per_type": (annotators := min_sites_per_type or floor.min_sites_per_type),
                "enforce_type_floor": enforce_type_floor or floor.enforce_type_floor,
            }
            if annotators < floor.min_sites_per_type:
                raise FinerError(
                    f"the charter promises {floor.min_sites_per_type} sites for a type, and "
                    "--min-sites-per-type can only rise."
                )
            if dp and stricter(floor.dp, dp) != dp:
                raise FinerError(
                    f"the charter promises {floor.dp}, and that can only be tightened: a lower epsilon or "
                    "delta, or the patient as the unit."
                )
            with refusing("no charter was signed (", ")."):
                privacy = PrivacyFloor.model_validate(dict(floor) | raised)
            return self._publish(held, keys, privacy=privacy)

    def pin_check_set(self, documents: Sequence[Document]) -> CheckSet:
        """Sign a check set into `check_set_file`. One with no documents takes the pin away."""
        with self._amending() as (held, keys):
            check_set = CheckSet.of(documents, federation=held.charter.federation)
            write_atomic(self.check_set_file, check_set.signed_file(keys.signing))
            return check_set

    def rotate(self, successor_file: Path | None = None) -> Charter:
        """Hand over to the successor, which needs nothing from the present key, and name the next one."""
        self.current()
        with locked(self.folder / ".lock"):
            held = self.current()
            old = held.charter
            keys = self._load(old, old.generation + 1, successor_file)
            following = Keys()
            expires = old.expires if old.expires > _now() else _expiry(DEFAULT_DAYS)
            # Sites stop trusting the retired key's certificates; the aggregator's is the only one they see.
            members = tuple(
                _certified(keys, member) if member.role == "aggregator" else _lasting(keys, member, expires)
                for member in old.members
            )
            keys.save(self.key_file(old.generation + 1))
            following.save(self.key_file(old.generation + 2))
            lineage = (*old.steward_keys, _steward_key(following, keys))
            charter = self._publish(held, keys, steward_keys=lineage, members=members, expires=expires)
            self.key_file(old.generation).unlink(missing_ok=True)
            return charter

    @contextmanager
    def _amending(self) -> Iterator[tuple[SignedCharter, Keys]]:
        self.current()  # before the lock, which would make a mistyped folder
        with locked(self.folder / ".lock"):
            held = self.current()
            yield held, self._load(held.charter, held.charter.generation)

    def _load(self, charter: Charter, generation: int, path: Path | None = None) -> Keys:
        path = path or self.key_file(generation)
        keys = Keys.load(path)
        if keys.signing.public != charter.steward_keys[generation - 1].signing_key:
            raise FinerError(f"{path}: not key {generation} of this charter's steward. Fetch the right file.")
        return keys

    def _publish(
        self, held: SignedCharter, keys: Keys, names: TypeNames | None = None, **changes: Any
    ) -> Charter:
        """Sign the next version if anything changes. A change to the annex alone counts, to order annexes."""
        old, stated = held.charter, (names or held.type_names).stated()
        renamed = stated != held.type_names.stated()
        if renamed or any(getattr(old, field) != value for field, value in changes.items()):
            lineage = {"version": old.version + 1, "history": (*old.history, held.digest)}
            annexed = stated if stated.entries or held.annex else None
            held = SignedCharter.sign(_charter(**dict(old) | lineage | changes), keys.signing, annexed)
        held.charter.check_unexpired()
        self._write(held)
        return held.charter

    def _write(self, signed: SignedCharter) -> None:
        content = signed.file_content
        write_atomic(self.folder / "history" / f"charter-{signed.charter.version}.txt", content)
        write_atomic(self.charter_file, content)


def _charter(**fields: Any) -> Charter:
    try:
        return Charter(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        problem = f"{place}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        raise FinerError(f"no charter was signed ({problem}).") from None


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _expiry(days: int) -> datetime:
    if not 1 <= days <= MAX_DAYS:
        raise FinerError(f"a charter lasts from 1 to {MAX_DAYS} days. Choose --days in that range.")
    return _now() + timedelta(days=days)


def _keys(types: TypeNames) -> tuple[str, ...]:
    return tuple(entry.key for entry in types.entries)


def _steward_key(keys: Keys, predecessor: Keys | None) -> StewardKey:
    return StewardKey(
        signing_key=keys.signing.public,
        certificate=certificates.authority(keys, now=_now()),
        endorsement=predecessor.signing.sign(SUCCESSOR, keys.signing.public) if predecessor else b"",
    )


def _profile(member: Profile) -> dict[str, Any]:
    return {field: getattr(member, field) for field in Profile.model_fields}


def _certified(keys: Keys, member: Profile) -> Member:
    return Member(**_profile(member), certificate=certificates.issue(keys, member, now=_now()))


def _lasting(keys: Keys, member: Member, until: datetime) -> Member:
    return member if certificates.expiry(member.certificate) > until else _certified(keys, member)


def _check_renewal(member: Member, request: Request, *, new_signing_key: bool) -> None:
    if request.role != member.role:
        raise FinerError(f"{member.name} was admitted as {member.role}. Revoke it to change its role.")
    if request.signing_key != member.signing_key and not new_signing_key:
        raise FinerError(
            f"this request is not signed by the key on record for {member.name}, so anyone could have made "
            f"it. Confirm its fingerprint ({request.fingerprint}) with that member, then pass "
            "--new-signing-key."
        )


def _member(charter: Charter, name: str) -> Member:
    if member := charter.member(name):
        return member
    names = ", ".join(member.name for member in charter.members) or "none yet"
    raise FinerError(f"{name} is not a member (members: {names}). New ones go through `finer steward admit`.")
