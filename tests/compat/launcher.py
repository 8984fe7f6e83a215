"""`launcher.py ROOT`: runs programs on the tree at ROOT, each in a process forked from this one.

Importing torch takes several seconds, and the tests start dozens of processes that need it, so it is imported
once, here. None of FINER is: each process imports its own, and stops unless that is the one under ROOT.

Each line of standard input is a JSON request, and gets a line in answer. When the input closes, whatever
still runs is killed.
"""

import gc
import json
import os
import runpy
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

LIBRARIES = (
    "opacus",
    "transformers.models.bert.modeling_bert",
    "cryptography.x509",
    "onnx",
    "pydantic_settings",
    "rich.progress",
    "tomlkit",
    "typer",
)
WRITE = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def check_tree(root):
    for package in ("finer", "finer_core"):
        found = Path(import_module(package).__file__)
        if not found.is_relative_to(root):
            sys.exit(f"imported {found}, which is not under {root}")


def run(root, arguments, environment, output, log):
    """Run as `python -m MODULE ...` or `python SCRIPT ...` would, and return the exit status."""
    for descriptor, (path, flags) in enumerate([(os.devnull, os.O_RDONLY), (output, WRITE), (log, WRITE)]):
        os.dup2(os.open(path, flags), descriptor)
    os.environ.update(environment)
    sys.argv = arguments
    try:
        check_tree(root)
        execute = runpy.run_path if arguments[0].endswith(".py") else runpy.run_module
        execute(arguments[0], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
            return 1
        return end.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def serve(root):
    statuses = {}
    for request in map(json.loads, sys.stdin):
        if "start" in request:
            if not (answer := os.fork()):
                os._exit(run(root, **request["start"]))
            statuses[answer] = None
        else:
            pid = request["pid"]
            if statuses[pid] is None:
                os.kill(pid, request["signal"])
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    statuses[pid] = os.waitstatus_to_exitcode(ended[1])
            answer = statuses[pid]
        print(json.dumps(answer), flush=True)
    for pid, status in statuses.items():
        if status is None:
            os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    for library in LIBRARIES:
        import_module(library)
    gc.freeze()
    serve(Path(sys.argv[1]))
    os._exit(0)
