"""Tagging latency while a round trains on the same cores: python -m benchmarks.contention

A real federation starts one long round, with a site for each way of running a learner. They take turns: all
but one are stopped by a signal while the same calls, at the same random times, go to one tagger.
"""

import asyncio
import json
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

from benchmarks.tagbench.process import running_tagger
from benchmarks.tagbench.setting import lines, percentiles
from finer.client import AsyncClient
from finer.demo.cluster import AGGREGATOR, Cluster
from finer.demo.notes import TASKS, generate
from finer.runtime.children import finer_command
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.inference.host import usable_cores

IDLE = "idle"
# Whether the learner yields, and whether it has a session of its own, as against sharing the tagger's.
SITES = {"yielding": (True, False), "yielding-own-session": (True, True), "not-yielding": (False, False)}


def main(
    model: Annotated[str, typer.Option(help="What the tagger serves.")] = "dslim/bert-base-NER",
    encoder: Annotated[
        str, typer.Option(help="What sites train.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    rate: Annotated[float, typer.Option(min=0.1, help="Calls a second, each of one line of a note.")] = 10,
    seconds: Annotated[float, typer.Option(min=1, help="Of each turn.")] = 15,
    turns: Annotated[int, typer.Option(min=1)] = 4,
) -> None:
    texts = lines(note.text for note in generate(200, seed=0, split="test"))
    latencies: dict[str, list[float]] = defaultdict(list)
    cores: dict[str, float] = defaultdict(float)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_tagger(model, "--insecure", "--device", "cpu") as tagger,
        _training(Cluster(Path(folder)), encoder) as learners,
    ):
        for poll_once in range(turns):
            for name in (IDLE, *SITES):
                with _running(learners.get(name)) as used:
                    latencies[name] += asyncio.run(
                        _load(tagger.address, texts, rate, seconds, seed=poll_once)
                    )
                cores[name] += sum(used) / turns
    rows = {name: percentiles(latencies[name]) | {"training_cores": round(cores[name], 2)} for name in cores}
    print(json.dumps({"model": model, "encoder": encoder, "rate": rate, "cores": usable_cores(), **rows}))


@contextmanager
def _training(cluster: Cluster, encoder: str) -> Iterator[dict[str, psutil.Process]]:
    """Yield the learners, each stopped in the middle of training."""
    types = [name for task in TASKS for name in task]
    try:
        cluster.found(types, encoder=encoder, settings={"recipe.epochs": 50, "recipe.head_warm_up_steps": 0})
        for site, (yields, _) in SITES.items():
            own = {"learner.yield_cpu": yields, "learner.device": "cpu", "policy.recipe.epochs": []}
            cluster.make_node(site, settings=own)
        cluster.admit([AGGREGATOR, *SITES])
        write_jsonl(notes := cluster.folder / "notes.jsonl", generate(300, seed=1, split="train"))
        cluster.start(AGGREGATOR)
        for site, (_, own_session) in SITES.items():
            cluster.command(site, "add", notes)
            command = finer_command(["node", "run", "--dir", cluster.folder / site, "--only", "learner"])
            with cluster.log(site).open("wb") as log:
                cluster.processes[site] = subprocess.Popen(command, stderr=log, start_new_session=own_session)
        cluster.wait_for_aggregator()
        cluster.command(AGGREGATOR, "round", "--no-wait")
        learners = {site: psutil.Process(cluster.processes[site].pid) for site in SITES}
        for site in reversed(SITES):  # one that does not yield would starve the others
            cluster.wait_until(site, "train", lambda s=site: '"training"' in cluster.log(s).read_text())  # type: ignore[misc]
            learners[site].suspend()
        for learner in learners.values():
            with _running(learner):
                time.sleep(3)  # past the cutting of notes into windows
        yield learners
        if any('"purpose":"update"' in (cluster.folder / site / "audit.log").read_text() for site in SITES):
            raise FinerError("training ended before the last turn. Use fewer turns, or a larger encoder.")
    finally:
        for process in cluster.processes.values():
            process.send_signal(signal.SIGCONT)
        cluster.stop()


@contextmanager
def _running(learner: psutil.Process | None) -> Iterator[list[float]]:
    """The list gets the cores that the learner used, on average."""
    used: list[float] = []
    if learner:
        learner.cpu_percent()
        learner.resume()
    yield used
    if learner:
        learner.suspend()
        used.append(learner.cpu_percent() / 100)


async def _load(address: str, texts: list[str], rate: float, seconds: float, *, seed: int) -> list[float]:
    """A call's time runs from when it was due, so a slow answer cannot hide the calls behind it."""
    random = np.random.default_rng(seed)
    async with AsyncClient(address, insecure=True, retries=0) as client:
        await client.tag(texts[0])
        start = time.perf_counter()

        async def call(due: float, text: str) -> float:
            await asyncio.sleep(due - time.perf_counter())
            await client.tag(text)
            return time.perf_counter() - due

        times = random.uniform(0, seconds, round(rate * seconds))
        return await asyncio.gather(*(call(start + at, texts[random.integers(len(texts))]) for at in times))


if __name__ == "__main__":
    typer.run(main)
