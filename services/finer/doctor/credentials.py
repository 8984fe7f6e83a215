"""Checks of a member's keys, charter and certificates."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from finer.doctor.findings import Finding, expiring, fail, from_error, ok, warn
from finer.doctor.host import SET_CLOCK
from finer.node.storage.directory import NodeDirectory
from finer.runtime.address import is_loopback, split_address
from finer.tagger.settings import TaggerSettings
from finer.tagger.tls import server_credentials
from finer_core.errors import FinerError
from finer_core.trust.identity import Identity
from finer_core.trust.signatures import verify

_TRIAL = "doctor's trial"


def keys(identity: Identity) -> Iterator[Finding]:
    """Check that the member's private key matches its public one, and is not open to other users."""
    if not verify(identity.public_key, _TRIAL, b"", identity.sign(_TRIAL, b"")):
        remedy = f"Restore {identity.folder} from this member's backup."
        yield fail("keys", f"the private key in {identity.folder} is not {identity.name}'s", remedy)
        return
    yield ok("keys", f"{identity.name}'s private keys load")
    for path in sorted(identity.folder.glob("private-*.key")):
        yield from _private(path)


def sealing(home: NodeDirectory) -> Iterator[Finding]:
    """Check that the sealing key loads, opens any examples, and is not open to other users."""
    path = home.sealer.key_file
    if (home.folder / "examples.sqlite").exists():  # opening would make it
        home.examples.revision()
        yield ok("keys", f"{path} opens the examples")
    else:
        yield ok("keys", f"{path} loads; there are no examples yet")
    yield from _private(path)


def charter(identity: Identity) -> Iterator[Finding]:
    """Check the held charter's expiry, and that it lists enough sites for a round."""
    held = identity.held_charter().charter
    remedy = "The steward runs `finer steward renew`, and the aggregator's operator installs the result."
    yield expiring("charter", f"version {held.version} of {held.name}'s charter", held.expires, remedy)
    if len(held.sites) < (fewest := held.privacy.max_colluders + 2):
        remedy = "Ask the steward to admit more. A node learns of them when it next reaches the aggregator."
        yield warn("charter", f"a round needs {fewest} sites, and this version has {len(held.sites)}", remedy)


def certificate(identity: Identity) -> Iterator[Finding]:
    """Check that the member's certificate has begun, and is not about to expire."""
    own = x509.load_pem_x509_certificate(identity.tls().certificate)
    if own.not_valid_before_utc > datetime.now(UTC):
        found = f"it is before {own.not_valid_before_utc:%Y-%m-%d}, when the certificate begins"
        yield fail("clock", found, SET_CLOCK)
    remedy = f"Run `finer {identity.command} renew`, and send the request to the steward."
    yield expiring("certificate", f"{identity.name}'s certificate", own.not_valid_after_utc, remedy)


def tagger(settings: TaggerSettings) -> Iterator[Finding]:
    """Check the tagger's TLS files and their expiry, or that its plaintext stays on loopback."""
    if not (settings.insecure or settings.tls_cert or settings.tls_key):
        remedy = "Set tls_cert and tls_key under [tagger] in node.toml, unless the tagger is run on its own."
        yield warn("tagger", "it has no TLS files, so only the learner can start", remedy)
        return
    try:
        server_credentials(settings)
    except FinerError as error:
        yield from_error("tagger", error)
        return
    if settings.tls_cert and settings.tls_key:
        when = x509.load_pem_x509_certificates(settings.tls_cert.read_bytes())[0].not_valid_after_utc
        yield expiring("tagger", str(settings.tls_cert), when, "Replace it. The tagger needs no restart.")
        yield from _private(settings.tls_key)
    elif exposed := [each for each in settings.addresses if not is_loopback(split_address(each)[0])]:
        remedy = "Set tls_cert and tls_key under [tagger] in node.toml, and remove insecure."
        yield warn("tagger", f"notes cross the network in plaintext, to {' and '.join(exposed)}", remedy)
    else:
        yield ok("tagger", "it serves plaintext, on loopback only")


def site(settings: TaggerSettings) -> Iterator[Finding]:
    """Check that the site's rules and surrogate key load, and that others cannot read the key."""
    from finer_core.clinical.rules import Site

    loaded = Site.load(settings.rules, settings.surrogate_key)
    yield ok("rules", f"the rules have the hash {loaded.rules.hash}")
    if settings.surrogate_key:
        yield from _private(settings.surrogate_key)


def _private(path: Path) -> Iterator[Finding]:
    """Warn of a key that is open to every user. A group may read it, as a container's secrets need."""
    if path.stat().st_mode & 0o006:
        yield warn("keys", f"{path} is open to every user of this host", f"Run `chmod o= {path}`.")
