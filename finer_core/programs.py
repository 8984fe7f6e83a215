"""Run one of FINER's modules in a process of its own, whose libraries and memory go when it ends."""

import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec

from finer_core.errors import FinerError


def run_module(module: str, *arguments: object, needs: tuple[str, ...], failure: str) -> str:
    """Return what `module` prints. If it fails, raise FinerError with `failure` and its last words."""
    for package in needs:
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    command = [sys.executable, "-X", "utf8", "-Pm", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or "it was killed. Check the free memory."
        raise FinerError(f"{failure}: {cause}")
    return done.stdout


def as_program(main: Callable[..., object]) -> None:
    """Call `main` with the process's arguments, and make a FinerError its last words."""
    try:
        main(*sys.argv[1:])
    except (FinerError, OSError) as error:
        sys.exit(str(error))
