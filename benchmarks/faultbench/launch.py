"""`finer` commands as processes that start in milliseconds: forked from one that has imported everything."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from multiprocessing.context import ForkServerProcess
from pathlib import Path

from benchmarks.faultbench.sabotage import Orders
from benchmarks.faultbench.tripwire import Tripwire
from finer.cli import main as cli

Process = ForkServerProcess

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        *(f"finer.cli.{name}" for name in ("aggregator", "node", "steward")),
        *(
            "finer.aggregator.server",
            "finer.node.process.learner",
            "finer.node.annotations.importer",
            "finer.tagger.server",
        ),
        *("transformers.models.bert.modeling_bert", "torch._dynamo", "onnxruntime", "opacus.accountants"),
    ]
)


def launch(arguments: Sequence[object], *, log: Path, hooks: Sequence[Tripwire | Orders] = ()) -> Process:
    process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), log, hooks))
    process.start()
    return process


def _run(arguments: list[str], log: Path, hooks: Sequence[Tripwire | Orders]) -> None:
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in (1, 2):
        os.dup2(output, stream)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for hook in hooks:
        hook.install()
    sys.argv = ["finer", *arguments]
    cli.main()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
