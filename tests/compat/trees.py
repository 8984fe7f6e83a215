"""The released code and today's, each run in processes that import nothing of the other."""

import compileall
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

RELEASED = "c0cfe14"
REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).with_name("programs")


def has_released_commit():
    try:
        found = subprocess.run(["git", "cat-file", "-e", RELEASED], cwd=REPOSITORY, capture_output=True)
    except FileNotFoundError:
        return False
    return found.returncode == 0


def extract_released(folder):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=REPOSITORY, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    for package in ("finer_core", "services"):
        compileall.compile_dir(folder / package, quiet=1)
    return folder.resolve()


def free_addresses(count):
    held = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{one.getsockname()[1]}" for one in held]
    for one in held:
        one.close()
    return addresses


class Tree:
    """A checkout of FINER. What its processes print is kept under `logs`."""

    def __init__(self, root, logs):
        self.root, self._logs, self._started = root, logs, 0
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FINER_")}
        environment["PYTHONPATH"] = os.pathsep.join([str(root), str(root / "services")])
        environment |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
        self._launcher = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("launcher.py"), root],
            cwd=logs,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self, *arguments, program="finer", environment=None):
        self._started += 1
        output, log = (self._logs / f"{self._started}.{kind}" for kind in ("out", "log"))
        job = {"arguments": [program, *arguments], "environment": environment or {}}
        return Process(self, self.ask(start=job | {"output": output, "log": log}), output, log)

    def run(self, *arguments, **options):
        """The process, once it has ended."""
        with self.start(*arguments, **options) as process:
            process.wait()
        return process

    def finer(self, *arguments, status=0, **options):
        """What a command prints. It must end with `status`."""
        process = self.run(*arguments, **options)
        assert process.poll() == status, f"{arguments}: {process.output}{process.log}"
        return process.output

    def json(self, *arguments, **options):
        return json.loads(self.finer(*arguments, "--json", **options))

    def program(self, name, *arguments):
        """The JSON that one of `programs` prints."""
        return json.loads(self.finer(*arguments, program=PROGRAMS / f"{name}.py"))

    def ask(self, **request):
        print(json.dumps(request, default=str), file=self._launcher.stdin, flush=True)
        return json.loads(self._launcher.stdout.readline())

    def close(self):
        self._launcher.communicate(timeout=120)


class Process:
    """As a context manager, it stops the process at the end of the block."""

    def __init__(self, tree, pid, output, log):
        self._tree, self._pid, self._output, self._log = tree, pid, output, log

    @property
    def output(self):
        return self._output.read_text()

    @property
    def log(self):
        return self._log.read_text()

    def poll(self, sending=0):
        """The exit status, or None while it runs."""
        return self._tree.ask(pid=self._pid, signal=sending)

    def wait(self, seconds=180):
        deadline = time.monotonic() + seconds
        while (status := self.poll()) is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return status

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert self.poll() is None, f"the process ended: {self.log}"
            assert time.monotonic() < deadline, f"the condition never came true: {self.log}"
            time.sleep(0.1)
        return result

    def stop(self):
        self.poll(sending=signal.SIGTERM)
        if self.wait(20) is None:
            self.poll(sending=signal.SIGKILL)
            self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
