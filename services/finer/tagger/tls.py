"""TLS for the tagger's callers, and the names in their certificates."""

import ssl
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc
from cryptography import x509

from finer.runtime import logs
from finer.tagger import metrics
from finer.tagger.settings import TaggerSettings
from finer_core.errors import FinerError

T = TypeVar("T")


def server_credentials(settings: TaggerSettings) -> grpc.ServerCredentials | None:
    """Return TLS credentials that reload when their files change, or None for plaintext.

    Settings that would protect less than they seem to are refused.
    """
    if settings.insecure:
        if settings.tls_cert or settings.tls_key or settings.client_ca or settings.allow:
            raise FinerError("--insecure cannot be combined with TLS files or an allow-list. Drop one side.")
        return None
    if not (settings.tls_cert and settings.tls_key):
        raise FinerError(
            "the tagger needs --tls-cert and --tls-key, or --insecure for plaintext on loopback (in "
            "node.toml: tls_cert and tls_key, or insecure = true, under [tagger])."
        )
    if settings.allow and not settings.client_ca:
        raise FinerError(
            "--allow names callers' certificates, so it needs --client-ca to check them against."
        )
    files = _Files(settings.tls_cert, settings.tls_key, settings.client_ca, _for_grpc)
    return grpc.dynamic_ssl_server_credentials(
        files.read(),
        files.renewed,  # type: ignore[arg-type]  # the stubs leave out None, which gRPC documents
        require_client_authentication=settings.client_ca is not None,
    )


def server_context(settings: TaggerSettings) -> ssl.SSLContext | None:
    """Return the same for HTTP, from settings that `server_credentials` has accepted."""
    if not (settings.tls_cert and settings.tls_key):
        return None
    files = _Files(settings.tls_cert, settings.tls_key, settings.client_ca, _for_http)
    first = current = files.read()

    def choose(connection: ssl.SSLObject, *_: object) -> None:
        nonlocal current
        connection.context = current = files.renewed() or current

    first.sni_callback = choose  # OpenSSL calls it in every handshake, with a name or without
    return first


def peer_names(certificate: Mapping[str, Any] | None) -> list[str]:
    """Return what `caller_names` does, from a verified certificate as `ssl` describes it."""
    subject = (pair for part in (certificate or {}).get("subject", ()) for pair in part)
    alternatives = (certificate or {}).get("subjectAltName", ())
    kinds = ("DNS", "URI", "email", "IP Address")
    return [value for key, value in subject if key == "commonName"][:1] + [
        v for k, v in alternatives if k in kinds
    ]


def caller_names(auth: Mapping[str, Iterable[bytes]]) -> list[str]:
    """Return the common name, then the alternative names, of the caller's verified certificate."""
    keys = ("x509_common_name", "x509_subject_alternative_name")
    return [name.decode(errors="replace") for key in keys for name in auth.get(key, ())]


def _for_grpc(
    _: ssl.SSLContext, key: Path, chain: bytes, roots: bytes | None
) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(key.read_bytes(), chain)], roots)


def _for_http(context: ssl.SSLContext, _: Path, __: bytes, roots: bytes | None) -> ssl.SSLContext:
    # A resumed session would skip the check against authorities that have since changed.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    if roots:
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=roots.decode("ascii", "ignore"))
    return context


class _Files(Generic[T]):
    """The server's TLS files, read again when they change, so that a renewal needs no restart."""

    def __init__(
        self,
        certificate: Path,
        key: Path,
        authorities: Path | None,
        make: Callable[[ssl.SSLContext, Path, bytes, bytes | None], T],
    ) -> None:
        self._make = make
        self._certificate, self._key, self._authorities = certificate, key, authorities
        self._seen = self._stamp()

    def read(self) -> T:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # gRPC would only say that it cannot listen, or accept the files and fail every handshake.
            context.load_cert_chain(self._certificate, self._key, password="")
        except OSError as error:
            cause = (
                "not a PEM certificate and its unencrypted key"
                if isinstance(error, ssl.SSLError)
                else error.strerror
            )
            raise FinerError(f"{self._certificate} and {self._key}: {cause}. Check both files.") from None
        chain, expiry = _certificates(self._certificate)
        if expiry < datetime.now(UTC):
            raise FinerError(f"{self._certificate}: expired on {expiry:%Y-%m-%d}. Renew it.")
        roots = _certificates(self._authorities)[0] if self._authorities else None
        metrics.CERTIFICATE_EXPIRY.set(expiry.timestamp())
        return self._make(context, self._key, chain, roots)

    def renewed(self) -> T | None:
        """Return the new configuration if the files changed and are usable.

        A server asks before each handshake. None keeps what it has.
        """
        if (stamp := self._stamp()) == self._seen:
            return None
        self._seen = stamp
        try:
            configuration = self.read()
        except (FinerError, OSError) as error:
            logs.failure("TLS files not reloaded", error)
            return None
        logs.info("TLS files reloaded")
        return configuration

    def _stamp(self) -> list[tuple[int, int]]:
        paths = filter(None, (self._certificate, self._key, self._authorities))
        try:
            return [(status.st_ino, status.st_ctime_ns) for status in map(Path.stat, paths)]
        except OSError:
            return []


def _certificates(path: Path) -> tuple[bytes, datetime]:
    """Return a PEM file's bytes, and when its first certificate expires."""
    pem = path.read_bytes()
    try:
        return pem, x509.load_pem_x509_certificates(pem)[0].not_valid_after_utc
    except ValueError:
        raise FinerError(f"{path}: holds no PEM certificate. Check the file.") from None
