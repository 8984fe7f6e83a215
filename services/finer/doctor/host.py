"""Checks of the clock, the disk and the ports."""

import ctypes
import errno
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from finer.doctor.findings import Finding, fail, ok, warn
from finer.runtime.address import split_address

SET_CLOCK = "Turn on time synchronisation, as with `timedatectl set-ntp true`; for a container, on its host."

_TIME_ERROR = 5  # adjtimex(2): the clock is not synchronised
_LEAST_BYTES, _COMFORTABLE_BYTES = 64 << 20, 2 << 30
_LEAST_FILES = 1000


def clock() -> Iterator[Finding]:
    """Report the time, and warn if the kernel says that the clock is not synchronised."""
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    state = _clock_state()
    if state == _TIME_ERROR:
        yield warn("clock", f"it is {now} here, and nothing keeps the clock in step", SET_CLOCK)
    else:
        yield ok("clock", f"it is {now} here{'' if state is None else ', and the clock is synchronised'}")


def disk(folder: Path, *, round_bytes: int = 0) -> Iterator[Finding]:
    """Check the free space and inodes at `folder`. `round_bytes` is the room that one more round takes."""
    status = os.statvfs(folder)
    free, least = status.f_bavail * status.f_frsize, _LEAST_BYTES + round_bytes
    found = f"{folder} has {_size(free)} free"
    remedy = "Free some space, or make the volume larger. A full disk stops rounds, but not tagging."
    if free < least:
        yield fail("disk", f"{found}, and a round needs about {_size(least)}", remedy)
    elif status.f_files and status.f_favail < _LEAST_FILES:
        yield fail("disk", f"{folder} has room for only {status.f_favail} more files", remedy)
    elif free < max(_COMFORTABLE_BYTES, 3 * least):
        yield warn("disk", f"{found}, which a few models would fill", remedy)
    else:
        yield ok("disk", found)


def writable(folder: Path) -> Iterator[Finding]:
    """Yield a failure if no file can be made in `folder`, and otherwise nothing."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        remedy = "Run FINER as the folder's owner, on a volume that is mounted for writing."
        yield fail("disk", f"{folder} cannot be written to ({error.strerror})", remedy)


def ports(addresses: Mapping[str, str | None]) -> Iterator[Finding]:
    """Check that a service that is not running could listen at each setting's address."""
    for setting, address in addresses.items():
        if not address:
            continue
        host, port = split_address(address, default_host="0.0.0.0")
        try:
            family, kind, _, _, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            with socket.socket(family, kind) as trial:
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind(where)
        except OSError as error:
            found = f"{setting} is {address}, which cannot be used ({error.strerror})"
            if error.errno == errno.EADDRINUSE:
                yield warn("ports", found, "Unless FINER itself listens there, stop what does, or change it.")
            else:
                yield fail("ports", found, "Set it to one of this host's addresses, with a port above 1023.")
        else:
            yield ok("ports", f"{setting} is {address}, which is free")


def _clock_state() -> int | None:
    """Return adjtimex's state, or None if there is none. A `struct timex` of zeros asks, and sets nothing."""
    if sys.platform != "linux":
        return None
    state = int(ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)))
    return state if state >= 0 else None


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"
