"""One site's link to the aggregator, on loopback, which can be cut or slowed."""

import socket
import threading
import time
from contextlib import suppress
from typing import Literal

# `reset` closes connections and turns new ones away. `silent` passes nothing, and tells neither end.
State = Literal["open", "reset", "silent", "slow"]

_SLOW_BYTES, _SLOW_SECONDS = 4096, 0.08  # about 50 kB/s


class Relay:
    def __init__(self, port: int) -> None:
        self._port = port
        self._state: State = "open"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: set[socket.socket] = set()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def set(self, state: State) -> None:
        self._state = state
        if state == "reset":
            _shut(*self._sockets)

    def close(self) -> None:
        self.set("reset")
        _shut(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as far:
            self._sockets |= {near, far}
            if self._state != "reset":
                back = threading.Thread(target=self._pump, args=[far, near], daemon=True)
                back.start()
                self._pump(near, far)
                back.join()
            self._sockets -= {near, far}

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(_SLOW_BYTES if self._state == "slow" else 1 << 16):
                while self._state == "silent":
                    time.sleep(0.05)
                if self._state == "slow":
                    time.sleep(_SLOW_SECONDS)
                sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets: socket.socket) -> None:
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
