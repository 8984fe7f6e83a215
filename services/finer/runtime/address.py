"""Parses and formats HOST:PORT addresses, as flags and settings give them."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator

from finer_core.errors import FinerError


def split_address(address: str, *, default_host: str = "127.0.0.1") -> tuple[str, int]:
    """Split HOST:PORT, [IPV6]:PORT or :PORT. An IPv6 host comes back without its brackets."""
    host, colon, port = address.strip().rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 65536) or "/" in host:
        raise FinerError(f"{address!r} is not an address. Write HOST:PORT, such as 127.0.0.1:50051.")
    return host.strip("[]") or default_host, int(port)


def join_address(host: str, port: int) -> str:
    """Return HOST:PORT, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback address. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked(address: str) -> str:
    try:
        split_address(address)
    except FinerError as error:
        raise ValueError(str(error)) from None
    return address.strip()


Address = Annotated[str, AfterValidator(_checked)]
