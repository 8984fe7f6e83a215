"""Runs a rendered container or unit as a plain process: volumes become folders, and ports loopback."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from finer.runtime.children import stop_children
from tests.ops.rendering import OPS, image, output, unit
from tests.services.rig import free_address, wait_for
from tests.tagger.test_access import certify

BIN = Path(sys.executable).parent
_PATH = r"/(?:var/lib|var/backups|srv|etc)/finer[\w./-]*"
_LISTEN = r"(?:0\.0\.0\.0|127\.0\.0\.1|^):(946[012]|5005[01])\b"


@dataclass
class Workload:
    command: list
    env: dict
    mounts: dict  # from a path inside to a volume's name

    def running(self, *command):
        """Another command in the same place, as `kubectl exec` or `docker compose run` starts one."""
        return Workload([*map(str, command)], self.env, self.mounts)


class Host(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._addresses = folder, {}
        self.volume("").joinpath("unmounted").touch()  # a file, so that nothing can be made under it

    def volume(self, name):
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        return folder

    def address(self, port):
        """Never one that `translate` would move a second time."""
        fresh = next(found for found in iter(free_address, None) if not re.match(_LISTEN, found))
        return self._addresses.setdefault(int(port), fresh)

    def give_certificate(self, volume):
        """Returns the authority's file."""
        folder = self.volume(volume)
        certify(folder, "tls", certify(folder, "ca"))
        (folder / "tls.pem").rename(folder / "tls.crt")
        return folder / "ca.pem"

    def translate(self, text, mounts):
        def path(found):
            inside = Path(found[0])
            mount = next((at for at in mounts if inside.is_relative_to(at)), None)
            if mount is None:
                return f"{self.folder}/unmounted{inside}"
            return str(self.volume(mounts[mount]) / inside.relative_to(mount))

        text = re.sub(_LISTEN, lambda found: self.address(found[1]), text)
        return re.sub(_PATH, path, text).replace("/opt/finer/bin", str(BIN))

    def run(self, workload, **options):
        command, env = self._contribution(workload)
        return output(*command, env=env, cwd=self.folder, **options)

    def start(self, name, workload):
        command, env = self._contribution(workload)
        with self.log(name).open("wb") as log:
            process = subprocess.Popen(command, env=env, cwd=self.folder, stdout=log, stderr=log)
        self.callback(stop_children, [process], seconds=20)
        return process

    def log(self, name):
        return self.folder / f"{name}.log"

    def wait(self, name, process, condition):
        wait_for(lambda: process.poll() is not None or condition(), seconds=240)
        assert process.poll() is None, self.log(name).read_text()

    def get(self, port, path):
        """The HTTP status, or None while nothing listens."""
        with suppress(OSError), closing(HTTPConnection(self.address(port), timeout=30)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    def probe(self, container, kind):
        asked = container[f"{kind}Probe"]["httpGet"]
        (port,) = (port["containerPort"] for port in container["ports"] if port["name"] == asked["port"])
        return self.get(port, asked["path"])

    def is_healthy(self, workload):
        """What the image's own health check says."""
        ports = (self.address(port).rpartition(":")[2] for port in workload.env["HEALTH_PORTS"].split())
        check = [sys.executable, OPS / "docker/healthcheck.py"]
        return not subprocess.run(
            check, env={"HEALTH_PORTS": " ".join(ports)}, capture_output=True
        ).returncode

    def pod(self, objects, part, *, init=False):
        """A container of the chart, with its ConfigMap laid out."""
        spec = objects["Deployment", part]["spec"]["template"]["spec"]
        (container,) = spec["initContainers" if init else "containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounts = {m["mountPath"]: _source(volumes[m["name"]]) for m in container["volumeMounts"]}
        if init:
            for name, text in objects["ConfigMap", part]["data"].items():
                (self.volume("given") / name).write_text(self.translate(text, mounts))
        built = image(container["image"].split("-", 1)[1])
        env = built["ENV"] | {entry["name"]: entry["value"] for entry in container.get("env", ())}
        return Workload(
            [*container.get("command", built["ENTRYPOINT"]), *container.get("args", ())], env, mounts
        )

    def _contribution(self, workload):
        env = {name: self.translate(value, workload.mounts) for name, value in workload.env.items()}
        command = [self.translate(part, workload.mounts) for part in workload.command]
        return command, env | {"PATH": f"{BIN}{os.pathsep}{os.defpath}"}


def _source(volume):
    claim, secret = volume.get("persistentVolumeClaim", {}), volume.get("secret", {})
    return claim.get("claimName") or secret.get("secretName") or volume["name"]


def service(services, name):
    """A service of the compose file."""
    described = services[name]
    built = image(described["image"].split(":")[1])
    mounts = {volume["target"]: Path(volume["source"]).name for volume in described["volumes"]}
    env = built["ENV"] | described.get("environment", {})
    return Workload([*built["ENTRYPOINT"], *described["command"]], env, mounts)


def units(name, *, instance=""):
    """Each command of a systemd unit. It sees the folders that tmpfiles.conf makes, unless it hides them."""
    made = re.findall(r"^d (\S+)", (OPS / "systemd/tmpfiles.conf").read_text(), re.MULTILINE)
    hidden = [path.lstrip("-") for line in unit(name, "InaccessiblePaths") for path in line]
    mounts = {path: path[1:].replace("/", "-") for path in made if path not in hidden}
    env = dict(pair.split("=", 1) for line in unit(name, "Environment", instance=instance) for pair in line)
    commands = unit(name, "ExecStart", instance=instance)
    return [Workload(command, {"HOME": "/var/lib/finer", **env}, mounts) for command in commands]
