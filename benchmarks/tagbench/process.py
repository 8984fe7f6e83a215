"""A real `finer serve` on loopback, for the benchmark and the tests."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families

T = TypeVar("T")


@dataclass
class Tagger:
    process: subprocess.Popen[bytes]
    log: Path

    @cached_property
    def address(self) -> str:
        return str(self.wait_for(lambda: self.events("listening"))[0]["address"])

    @cached_property
    def http_address(self) -> str:
        return str(self.wait_for(lambda: self.events("listening over HTTP"))[0]["address"])

    def events(self, event: str) -> list[dict[str, Any]]:
        lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{event}"' in line]

    def wait_for(self, condition: Callable[[], T], seconds: float = 180) -> T:
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the tagger ended or stalled:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.02)
        return value

    @cached_property
    def _metrics_url(self) -> str:
        return f"http://{self.events('serving metrics')[0]['address']}/metrics"

    def metrics_page(self) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self._metrics_url) as page:
            return str(page.read().decode())

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of finer_tagger_`name` that have these labels."""
        families = text_string_to_metric_families(self.metrics_page())
        samples = [s for family in families for s in family.samples if s.name == f"finer_tagger_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def memory_mb(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def workers(self) -> list[int]:
        """The ids of its child processes."""
        return [child.pid for child in psutil.Process(self.process.pid).children()]

    def cpu_seconds(self) -> list[float]:
        """The CPU time of the server's own process, and of each of its workers."""
        return [sum(psutil.Process(pid).cpu_times()[:2]) for pid in (self.process.pid, *self.workers())]

    def reset_peak_memory(self) -> None:
        """Make VmHWM start again from the present size."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")


@contextmanager
def running_tagger(
    model: object, *flags: object, program: Sequence[str] = ("-m", "finer"), env: Mapping[str, str] = {}
) -> Iterator[Tagger]:
    """Yield once it listens."""
    ports = ("--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
    command = [sys.executable, *program, "serve", "--model", str(model), *ports, *map(str, flags)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **env}) as process,
    ):
        try:
            tagger = Tagger(process, Path(log.name))
            tagger.wait_for(lambda: tagger.address)
            yield tagger
        finally:
            process.kill()
