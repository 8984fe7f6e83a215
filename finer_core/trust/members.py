"""A member's public profile, and the self-signed request in which it sends that to the steward."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from finer_core.errors import FinerError
from finer_core.records import Record
from finer_core.trust.armor import armour, read_armoured
from finer_core.trust.keys import fingerprint, tls_key_bytes, tls_public_key
from finer_core.trust.signatures import PublicKey, Signer, verify

Role = Literal["site", "aggregator"]

SIGNATURE_BYTES = 64

_REQUEST = "request"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_HOST = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*(?![0-9]+$)[a-z0-9_-]{1,63}")


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("use up to 63 ASCII letters, digits, dots, hyphens or underscores, such as st-marys")
    return name


def _host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        host = host.lower().removesuffix(".")
    if not _HOST.fullmatch(host):
        raise ValueError("give an ASCII host name or an IP address, without a port or a scheme")
    return host


def _tls_key(key: bytes) -> bytes:
    return tls_key_bytes(tls_public_key(key))


class Profile(Record):
    """A member's name, role and public keys. Only the aggregator has `hosts`, which sites dial."""

    name: Annotated[str, AfterValidator(_name)]
    role: Role
    hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = Field(max_length=32)
    signing_key: PublicKey
    tls_key: Annotated[bytes, AfterValidator(_tls_key)]

    @model_validator(mode="after")
    def _only_the_aggregator_listens(self) -> Self:
        if bool(self.hosts) != (self.role == "aggregator"):
            raise ValueError(
                "an aggregator needs the host names or addresses that sites dial; a site has none"
            )
        return self


class Request(Profile):
    """A profile that its member sends to the steward, to join or to renew its keys or hosts."""

    format: Literal[1] = 1

    @property
    def fingerprint(self) -> str:
        """A short hash for the steward to compare with the sender, by another channel than the file took."""
        return fingerprint(self.encode())

    def file_content(self, signer: Signer) -> bytes:
        """Return the request as armoured text, signed with the member's own key."""
        body = self.encode()
        return armour(_REQUEST, signer.sign(_REQUEST, body) + body)


def read_request(path: Path) -> Request:
    """Read a request file. Raises FinerError unless it is signed by the key that it names."""
    signed = read_armoured(path, _REQUEST)
    signature, body = signed[:SIGNATURE_BYTES], signed[SIGNATURE_BYTES:]
    request = Request.decode(body, place=path)
    if not verify(request.signing_key, _REQUEST, body, signature):
        raise FinerError(f"{path}: changed since it was made, as its signature shows. Have it sent again.")
    return request
