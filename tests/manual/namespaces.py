"""A sandbox with its own network, processes and mounts. It has no route out, and ends with its test."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")


@dataclass
class Sandbox:
    pid: int  # of the `unshare` that holds it
    environment: dict

    def start(self, *command, **options):
        spaces = [f"--{kind}=/proc/{self.pid}/ns/{name}" for kind, name in (("user", "user"), ("net", "net"))]
        spaces += [f"--mount=/proc/{self.pid}/ns/mnt", f"--pid=/proc/{self.pid}/ns/pid_for_children"]
        entered = ["nsenter", *spaces, "--preserve-credentials", *map(str, command)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        return subprocess.Popen(entered, env=self.environment, stdin=subprocess.DEVNULL, text=True, **options)

    def run(self, *command, status=0):
        """What the command printed."""
        process = self.start(*command)
        output, _ = process.communicate()
        assert process.returncode == status, f"{command}\n{output}"
        return output

    def prepare(self, script):
        """Build links or mounts inside. A kernel or a container that does not offer them skips the test."""
        process = self.start("bash", "-ec", script)
        output, _ = process.communicate()
        if process.returncode:
            pytest.skip(f"network namespaces cannot be joined here: {output.strip()}")


@contextmanager
def sandbox(**variables):
    """Skips the test where namespaces cannot be made. Only `variables` and the search paths are passed in."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"])
    if missing := [name for name in ("unshare", "nsenter", "ip") if not shutil.which(name, path=path)]:
        pytest.skip(f"network namespaces need {', '.join(missing)} (util-linux and iproute2)")
    environment = {"PATH": path, "LANG": "C.UTF-8", **{name: str(value) for name, value in variables.items()}}
    environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    # The shell is process 1 inside. It ends when its input closes, and the kernel then ends all the rest.
    command = [*_UNSHARE, "bash", "-c", "ip link set lo up && echo ready && read"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as holder:
        if (answer := holder.stdout.readline().strip()) != "ready":
            pytest.skip(f"network namespaces cannot be made here: {answer}")
        yield Sandbox(holder.pid, environment)
