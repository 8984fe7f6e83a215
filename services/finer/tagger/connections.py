"""Callers' TCP connections, which gRPC does not expose.

gRPC says nothing of a message until all of it has arrived, and cannot take back one that it is sending. The
kernel knows how much has arrived, and can close the connection.
"""

import os
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import unquote

from finer.runtime import logs

_BYTES_RECEIVED = slice(128, 136)  # in Linux's struct tcp_info


@dataclass(eq=False)
class Connection:
    """One of gRPC's sockets. Once that is closed, or if it was not found, nothing arrives on it."""

    descriptor: int = -1
    inode: int = 0
    settled: int = 0  # about how much of what arrived has left gRPC's buffers
    exact: int = 0  # the last value of `settled` that was no estimate
    short_run: int = 0  # how many of its latest messages were short

    def is_open(self) -> bool:
        """Return whether the descriptor still is this connection's."""
        return _socket_inode(self.descriptor) == self.inode

    def arrived(self) -> int:
        """Return how many bytes the connection has received."""
        with suppress(OSError), self._borrowed() as borrowed:
            info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.stop)
            return int.from_bytes(info[_BYTES_RECEIVED], sys.byteorder)
        return 0

    def unread(self) -> int:
        """Return how many bytes have arrived and are not settled. An estimate that ran ahead is put right."""
        arrived = self.arrived()
        self.settled = min(self.settled, arrived)
        return arrived - self.settled

    def hang_up(self, cause: str) -> None:
        """Close the connection, which makes gRPC cancel all its calls and free their buffers."""
        with suppress(OSError), self._borrowed() as borrowed:
            host, port, *_ = borrowed.getpeername()
            borrowed.shutdown(socket.SHUT_RDWR)
            logs.warning("hung up", cause=cause, host=host, port=port)

    def address(self) -> tuple[str, int] | None:
        """Return the other end's host and port, or None if this is no connection over IP."""
        with suppress(OSError), self._borrowed() as borrowed:
            if borrowed.family in (socket.AF_INET, socket.AF_INET6):
                return _address(*borrowed.getpeername()[:2])
        return None

    @contextmanager
    def _borrowed(self) -> Iterator[socket.socket]:
        # A copy, checked once it is made: gRPC's threads may close the descriptor and reuse it at any time.
        copy = os.dup(self.descriptor)
        if _socket_inode(copy) != self.inode:
            os.close(copy)
            raise ConnectionResetError
        with socket.socket(fileno=copy) as borrowed:
            yield borrowed


class Connections:
    """Finds a caller's connection among this process's open files."""

    def __init__(self) -> None:
        self._by_address: dict[tuple[str, int], Connection] = {}

    def of(self, peer: str) -> Connection:
        """Return the connection of a peer as gRPC names it, such as `ipv4:10.0.0.7:41234`."""
        with suppress(OSError, ValueError):
            address = _peer_address(peer)
            if not ((known := self._by_address.get(address)) and known.is_open()):
                self._scan()
            return self._by_address.get(address) or Connection()
        return Connection()

    def _scan(self) -> None:
        known = {found.inode: (address, found) for address, found in self._by_address.items()}
        self._by_address = {}
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 (these are numbers)
            if (inode := _socket_inode(descriptor)) in known:
                self._by_address.update([known[inode]])
            elif inode and (address := (found := Connection(descriptor, inode)).address()):
                self._by_address[address] = found


def _socket_inode(descriptor: int) -> int | None:
    with suppress(OSError):
        status = os.fstat(descriptor)
        return status.st_ino if stat.S_ISSOCK(status.st_mode) else None
    return None


@lru_cache(1024)
def _peer_address(peer: str) -> tuple[str, int]:
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return _address(host.strip("[]"), int(port))


def _address(host: str, port: int) -> tuple[str, int]:
    parsed = ip_address(host.partition("%")[0])
    return str(getattr(parsed, "ipv4_mapped", None) or parsed), port
