"""Asks a node's tagger whether it answers, and with which release, for `finer node status`."""

import socket
import ssl
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Literal

import grpc
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from finer.node.admin.running_tagger import tagger_settings_in_force
from finer.node.storage.directory import NodeDirectory
from finer.runtime.address import join_address, split_address
from finer.runtime.channels import TO_TAGGER
from finer.tagger.settings import TaggerSettings
from finer.v1 import tagging_pb2, tagging_pb2_grpc

State = Literal["serving", "no_model", "listening", "silent", "other_certificate", "not_asked"]

_SECONDS = 2
_ELSEWHERE = "A tagger that is deployed on its own is not seen from here."
_LINES: dict[State, str] = {
    "serving": "answers at {address} with {release}",
    "no_model": "answers at {address}, but has NO MODEL",
    "listening": "accepts connections at {address}. With client certificates required, only its metrics say "
    "what it serves, and they did not answer at tagger.metrics_listen.",
    "silent": f"does NOT answer at {{address}}. Start `finer node run`, or read its log. {_ELSEWHERE}",
    "other_certificate": "what answers at {address} does NOT have the certificate in tagger.tls_cert",
    "not_asked": "not asked. None runs on this folder, and node.toml gives it no fixed port, or neither a "
    f"readable certificate nor `insecure`. {_ELSEWHERE}",
}


def tagger_status(home: NodeDirectory) -> dict[str, Any]:
    """Ask the tagger, and return the `tagger` object of `node status --json`."""
    settings = tagger_settings_in_force(home)
    host, port = _local(settings.listen)
    state, release = _ask(settings, host, port)
    return {
        "state": state,
        "answers": None if state == "not_asked" else state in ("serving", "no_model", "listening"),
        "address": None if state == "not_asked" else join_address(host, port),
        "release": release,
    }


def tagger_line(tagger: dict[str, Any], *, promoted: str | None) -> str:
    """Lay out the result of `tagger_status` for the terminal."""
    other = ", which is NOT the promoted release" if tagger["release"] not in (None, promoted) else ""
    return f"Tagger: {_LINES[tagger['state']].format_map(tagger)}{other}"


def _ask(settings: TaggerSettings, host: str, port: int) -> tuple[State, str | None]:
    address = join_address(host, port)
    if port and settings.insecure:
        return _call(grpc.insecure_channel(address, TO_TAGGER))
    if not port or (chain := _chain(settings.tls_cert)) is None:
        return "not_asked", None
    own = x509.load_pem_x509_certificates(chain)[0]
    try:
        if _certificate_shown(host, port) != own:
            return "other_certificate", None
    except (OSError, ValueError):
        return "silent", None
    if settings.client_ca:  # the node holds no caller's certificate
        return _scrape(settings.metrics_listen)
    options = [*TO_TAGGER, *(("grpc.ssl_target_name_override", name) for name in _names(own)[:1])]
    return _call(grpc.secure_channel(address, grpc.ssl_channel_credentials(chain), options))


def _call(channel: grpc.Channel) -> tuple[State, str | None]:
    with channel, suppress(grpc.RpcError):
        # Health first, since a GetModel that finds no model would count among the tagger's errors.
        check = health_pb2_grpc.HealthStub(channel).Check  # type: ignore[attr-defined]  # the stubs lack it
        health = check(health_pb2.HealthCheckRequest(), timeout=_SECONDS)
        if health.status != health_pb2.HealthCheckResponse.SERVING:
            return "no_model", None
        stub = tagging_pb2_grpc.TaggingServiceStub(channel)
        return "serving", stub.GetModel(tagging_pb2.GetModelRequest(), timeout=_SECONDS).model_version
    return "silent", None


def _scrape(listen: str | None) -> tuple[State, str | None]:
    def get(path: str) -> tuple[int, str]:
        with closing(HTTPConnection(host, port, timeout=_SECONDS)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    host, port = _local(listen or ":0")
    with suppress(OSError, HTTPException, ValueError):
        families = {f.name: f for f in text_string_to_metric_families(get("/metrics")[1] if port else "")}
        if (model := families.get("finer_tagger_model_info")) is not None:
            if get("/healthz")[0] != 200:  # gRPC shakes hands even while the event loop is stalled
                return "silent", None
            return ("serving", model.samples[0].labels["version"]) if model.samples else ("no_model", None)
    return "listening", None


def _local(listen: str) -> tuple[str, int]:
    """Return where to reach, from this host, a server that listens on `listen`."""
    host, port = split_address(listen)
    return "127.0.0.1" if host in ("0.0.0.0", "::") else host, port


def _chain(path: Path | None) -> bytes | None:
    with suppress(OSError, ValueError):
        if path and x509.load_pem_x509_certificates(pem := path.read_bytes()):
            return pem
    return None


def _certificate_shown(host: str, port: int) -> x509.Certificate:
    """Shake hands and send nothing. The caller compares the certificate, so no authority is needed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with socket.create_connection((host, port), _SECONDS) as plain, context.wrap_socket(plain) as secure:
        return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")


def _names(certificate: x509.Certificate) -> list[str]:
    """Return host names and addresses that the certificate is valid for."""
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        hosts = [name.replace("*", "any") for name in names.get_values_for_type(x509.DNSName)]
        return hosts + [str(address) for address in names.get_values_for_type(x509.IPAddress)]
    return [str(name.value) for name in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
