"""A federation on loopback, driven only through the commands that a real deployment uses."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, TypeVar

from finer.runtime.children import Child, finer_command, start_child, stop_children
from finer_core.errors import FinerError
from finer_core.inference.host import usable_cores

AGGREGATOR = "aggregator"

T = TypeVar("T")


class Cluster:
    """A steward, an aggregator and nodes on this host, each run as a `finer` command.

    Each member has a folder and a log under `folder`. `addresses` maps a name to where it listens.
    """

    def __init__(self, folder: Path, *, patience: float = 300) -> None:
        self.folder = folder
        self._patience = patience  # seconds for one wait
        self.steward = folder / "steward"
        self.addresses: dict[str, dict[str, str]] = {}
        self.processes: dict[str, Child] = {}
        self._reserved = ExitStack()

    def found(self, types: Sequence[str], *, encoder: str, settings: Mapping[str, object]) -> None:
        """Make the charter, and the aggregator's folder.

        A type needs only two annotators, so that four hospitals can each annotate half of the types.
        """
        flags = ["--min-sites-per-type", "2", *(part for name in types for part in ("--type", name))]
        flags.append("--allow-similar")  # a corpus's labels are no slips
        finer("steward", "init", "--dir", self.steward, "--name", "Demo", "--encoder", encoder, *flags)
        listen, metrics = self._free_address(), self._free_address()
        self.addresses[AGGREGATOR] = {"federation": listen, "metrics": metrics}
        settings = {"metrics_listen": metrics, **settings}
        self.command(AGGREGATOR, "init", "--host", "127.0.0.1", "--listen", listen, *_assignments(settings))

    def make_node(
        self, name: str, *, settings: Mapping[str, object], tagger_port: int = 0, http_port: int = 0
    ) -> None:
        """Make a node's folder, with free ports. Its plaintext tagger gets the given ones if they are free.

        It serves HTTP only if it is given a port for that.
        """
        addresses = self.addresses[name] = {
            "tagger": self._free_address(tagger_port),
            "learner_metrics": self._free_address(),
            "tagger_metrics": self._free_address(),
        }
        settings = {
            "learner.metrics_listen": addresses["learner_metrics"],
            "tagger.listen": addresses["tagger"],
            "tagger.metrics_listen": addresses["tagger_metrics"],
            "tagger.insecure": True,
            **settings,
        }
        if http_port:
            settings["tagger.http_listen"] = addresses["http"] = self._free_address(http_port)
        aggregator = self.addresses[AGGREGATOR]["federation"]
        self.command(name, "init", "--name", name, "--aggregator", aggregator, *_assignments(settings))

    def admit(self, names: Sequence[str]) -> None:
        """Have the steward admit these members, and each of them join with its welcome file."""
        requests = [self.folder / name / "identity" / "request.txt" for name in names]
        finer("steward", "admit", "--dir", self.steward, *requests)
        each(lambda name: self.command(name, "join", self.steward / "welcome" / f"{name}.txt"), names)

    def install_charter(self) -> None:
        """Give the aggregator the steward's newest charter, which the nodes then fetch from it."""
        self.command(AGGREGATOR, "charter", self.steward / "charter.txt")

    def start(self, name: str, *flags: str) -> None:
        """Start a member's `run` command as a child process that appends to its log."""
        self._reserved.close()
        with self.log(name).open("ab") as log:
            self.processes[name] = start_child([*self._prefix(name, "run"), *flags], output=log)

    def stop(self) -> None:
        """Stop every member, and kill any that takes over 20 seconds."""
        self._reserved.close()
        stop_children(self.processes.values(), seconds=20)

    def command(self, name: str, command: str, *arguments: object) -> str:
        """Run a `finer node` or `finer aggregator` command on a member's folder, and return its output."""
        return finer(*self._prefix(name, command), *arguments)

    def status(self, name: str) -> Any:
        """Return a member's `status --json`, parsed."""
        return json.loads(self.command(name, "status", "--json"))

    def log(self, name: str) -> Path:
        """Return the path of the file that takes a member's output."""
        return self.folder / f"{name}.log"

    def wait_until(self, name: str, what: str, condition: Callable[[], object]) -> None:
        """Wait until `condition` is true. Raises FinerError if the member ends or patience runs out first.

        `what` says in the error what the member failed to do, such as "start".
        """
        deadline = time.monotonic() + self._patience
        while not condition():
            ended = self.processes[name].poll() is not None
            if ended or time.monotonic() > deadline:
                how = "ended before it could" if ended else f"took over {self._patience:.0f} seconds to"
                raise FinerError(f"{name} {how} {what}. See {self.log(name)}.")
            time.sleep(0.3)

    def wait_for_aggregator(self) -> None:
        """Wait until the aggregator serves its metrics."""
        address = self.addresses[AGGREGATOR]["metrics"]
        self.wait_until(AGGREGATOR, "start", lambda: scrape(address))

    def wait_for_gauge(self, site: str, gauge: str, value: int) -> None:
        """Wait until a learner's gauge has `value`. Scraping costs far less than its status command."""
        address, name = self.addresses[site]["learner_metrics"], f"finer_learner_{gauge}"
        self.wait_until(site, f"reach {gauge} {value}", lambda: scrape(address).get(name) == value)

    def _prefix(self, name: str, command: str) -> list[object]:
        return ["aggregator" if name == AGGREGATOR else "node", command, "--dir", self.folder / name]

    def _free_address(self, preferred: int = 0) -> str:
        """Reserve a loopback port until something starts, so that no two members are given the same one."""
        try:
            held = socket.create_server(("127.0.0.1", preferred))
        except OSError:
            held = socket.create_server(("127.0.0.1", 0))
        return f"127.0.0.1:{self._reserved.enter_context(held).getsockname()[1]}"


def finer(*arguments: object) -> str:
    """Run a command to its end, and return what it printed."""
    done = subprocess.run(finer_command(arguments), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        said = (done.stdout.strip() or done.stderr.strip()).removeprefix("finer: ")
        raise FinerError(f"`finer {arguments[0]} {arguments[1]}` failed: {said}")
    return done.stdout


def each(action: Callable[[str], T], names: Iterable[str]) -> list[T]:
    """Call `action` on every name in parallel, a thread to a core, and return the results in order."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(action, names))


def _assignments(settings: Mapping[str, object]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]


def scrape(address: str) -> dict[str, float]:
    """Return the samples at a metrics address, as they are written there; none if nothing answers yet."""
    try:
        with closing(HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
    except (OSError, HTTPException):
        return {}
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}
