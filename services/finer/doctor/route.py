"""Checks of the way from a site to the aggregator, a stage at a time, so that a failure names its stage."""

import socket
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import grpc

from finer.doctor.findings import Finding, fail, from_error, ok, warn
from finer.doctor.host import SET_CLOCK
from finer.node.remote.client import open_channel
from finer.runtime.address import join_address, split_address
from finer.v1 import federation_pb2 as pb
from finer.v1.federation_pb2_grpc import FederationServiceStub
from finer_core.errors import FinerError
from finer_core.trust.charter import SignedCharter
from finer_core.trust.identity import Identity

_SECONDS = 10
_SKEW_NOTICED, _SKEW_FATAL = 60, 86_400  # a new certificate is dated a day back


def connect(address: str, *, proxy: str = "") -> Finding:
    """Check that the first hop, the proxy if there is one, takes a TCP connection."""
    url = urlsplit(proxy)
    host, port = (url.hostname or "", url.port or 0) if proxy else split_address(address)
    who = f"the {'proxy' if proxy else 'aggregator'} at {join_address(host, port)}"
    try:
        socket.create_connection((host, port), timeout=_SECONDS).close()
    except (socket.gaierror, UnicodeError):
        return fail(
            "route", f"the name of {who} is not known here", "Check its spelling, and this host's DNS."
        )
    except ConnectionRefusedError:
        remedy = "Check the port, that it is running, and that it listens on more than loopback."
        return fail("route", f"{who} refuses connections", remedy)
    except OSError as error:
        remedy = f"Allow outbound TCP to port {port} in the firewall, or set proxy in node.toml."
        return fail("route", f"{who} cannot be reached ({error.strerror or 'timed out'})", remedy)
    return ok("route", f"{who} takes connections")


def call(identity: Identity, address: str, *, proxy: str) -> Iterator[Finding]:
    """Ask for the charter, as the learner does. Nothing is stored, and no round is disturbed."""
    held = identity.held_charter()
    try:
        with open_channel(address, identity.tls(), proxy=proxy) as channel:
            stub = FederationServiceStub(channel)
            stub.GetCharter(pb.GetCharterRequest(), timeout=_SECONDS)  # so that the handshake is not timed
            sent = time.time()
            answer = stub.GetCharter(pb.GetCharterRequest(), timeout=_SECONDS)
            received = time.time()
    except grpc.RpcError as error:
        yield _refusal(error, held, address, proxy=proxy)
        return
    yield ok("route", f"the aggregator accepts this site; a call takes {1000 * (received - sent):.0f} ms")
    if answer.time_unix_ms:
        yield skew((sent + received) / 2 - answer.time_unix_ms / 1000)
    try:
        SignedCharter.parse(answer.signed_charter, place="the aggregator's charter").check_follows(held)
    except FinerError as error:
        remedy = "Have its operator install the steward's newest, with `finer aggregator charter`."
        yield fail("charter", f"this site refuses the aggregator's: {from_error('', error).found}", remedy)


def skew(seconds: float) -> Finding:
    """Judge a clock that is `seconds` ahead of the aggregator's: warn from a minute, and fail from a day."""
    if abs(seconds) < _SKEW_NOTICED:
        return ok("clock", f"it is within {_SKEW_NOTICED} seconds of the aggregator's")
    found = f"it is {abs(seconds):,.0f} seconds {'ahead of' if seconds > 0 else 'behind'} the aggregator's"
    return (warn if abs(seconds) < _SKEW_FATAL else fail)("clock", found, f"{SET_CLOCK} Check both hosts.")


def _refusal(error: grpc.RpcError, held: SignedCharter, address: str, *, proxy: str) -> Finding:
    details = error.details() or ""
    if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        remedy = (
            "Ask its operator to install the steward's newest charter, and the steward if it lists this site."
        )
        return fail("route", f"the aggregator turns this site away: {details.partition('. ')[0]}", remedy)
    host = split_address(address)[0].lower().removesuffix(".")
    if (aggregator := held.charter.aggregator) and host not in aggregator.hosts:
        remedy = (
            f"Use one of those in node.toml, or have its operator run `finer aggregator renew --host {host}`."
        )
        names = ", ".join(aggregator.hosts)
        return fail("route", f"the aggregator's certificate is for {names}, and not for {host}", remedy)
    remedy = "Check the port, both clocks, and that no firewall opens TLS on the way: it must pass untouched."
    if proxy:
        remedy = f"Check the proxy's login, and that it allows CONNECT to {address}. {remedy}"
    return fail("route", f"no mutual TLS with {address} ({details})", remedy)
