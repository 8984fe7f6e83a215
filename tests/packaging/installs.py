"""FINER installed outside the checkout."""

import importlib.metadata
import os
import subprocess
import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def build_wheel(folder):
    return Path(next(WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])))


@dataclass
class Install:
    folder: Path
    program: tuple = ("finer",)

    def start(self, *arguments, **options):
        first, *rest = self.program
        return self._start(self.folder / "bin" / first, *rest, *arguments, **options)

    def finer(self, *arguments, status=0, note=None):
        return _output(self.start(*arguments, stdin=subprocess.PIPE), status, note)

    def python(self, *arguments):
        return _output(self._start(self.folder / "bin/python", *arguments), 0)

    def _start(self, *command, **options):
        """In the install's own folder, where nothing of the checkout can be imported."""
        dropped = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")  # modules are compiled as they are first used
        environment = {name: value for name, value in os.environ.items() if name not in dropped}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(list(map(str, command)), cwd=self.folder, env=environment, **pipes | options)


def with_pip(folder, requirement):
    venv.create(folder, with_pip=True)
    install = Install(folder)
    install.python(
        "-m", "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement
    )
    return install


def by_links(folder, wheel, extra=""):
    """The wheel, and links to the installed packages that its metadata asks for. Nothing is fetched."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    (own,) = importlib.metadata.distributions(path=[str(packages)])
    for needed in _closure(own, {extra}, set()):
        for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(needed.locate_file(top))
    return Install(folder, ("python", "-m", "finer"))


def _closure(distribution, extras, seen):
    for requirement in map(Requirement, distribution.requires or ()):
        wanted = not requirement.marker or any(
            requirement.marker.evaluate({"extra": e}) for e in {"", *extras}
        )
        if wanted and (key := (requirement.name, frozenset(requirement.extras))) not in seen:
            seen.add(key)
            yield (found := importlib.metadata.distribution(requirement.name))
            yield from _closure(found, requirement.extras, seen)


def _output(process, status, note=None):
    output, _ = process.communicate(note)
    assert process.returncode == status, output
    return output
