"""How the service behaves: latency, swaps, overload and long notes."""

import asyncio
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice, takewhile
from pathlib import Path

import numpy as np

from benchmarks.tagbench.setting import Figures, Setting, closed_loop, percentiles, timed
from finer.client import AsyncClient, Client, TaggingError
from finer_core.export.huggingface import import_classifier
from finer_core.release.store import ReleaseStore
from finer_core.weights.checkpoint import open_checkpoint

_SHORT_NOTE = "Oriel Vask of Leeds has gout and takes allopurinol daily."
_SWAPS = 20


def latency(setting: Setting) -> Figures:
    """Each call is one sentence of the corpus."""
    figures = {}
    with setting.tagger(setting.lower) as tagger:
        for callers in (1, 8, 64):
            calls = asyncio.run(closed_loop(tagger.address, _spell(setting), callers))
            rate = round(len(calls) / (calls[-1][1] - calls[0][0]), 1)
            figures[str(callers)] = percentiles([end - start for start, end in calls]) | {"per_second": rate}
    return figures


def overhead(setting: Setting) -> Figures:
    """One short note, in turns through gRPC and through a bare session that is handed its tokens."""
    engine = setting.engine(setting.lower)
    run = partial(engine.session.run, engine.windower.split(_SHORT_NOTE))
    served, bare = [], []
    with setting.tagger(setting.lower) as tagger, Client(tagger.address, insecure=True) as client:
        for _ in range(50):
            served += [timed(partial(client.tag, _SHORT_NOTE)) for _ in range(8)]
            bare += [timed(run) for _ in range(8)]
        in_model = tagger.metric("batch_duration_seconds_sum")
    return {
        "grpc": percentiles(served),
        "bare": percentiles(bare),
        # From the same calls, so the model's own noise cancels out.
        "mean_outside_model_ms": round(1000 * (sum(served) - in_model) / len(served), 2),
    }


def swaps(setting: Setting) -> Figures:
    """A stall is the time between one answer and the next, with four callers. A failed call ends the run."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        store = ReleaseStore(Path(folder))
        for version in "ab":
            import_classifier(open_checkpoint(setting.model), store, version)
        store.promote("a")
        with setting.tagger(setting.lower, store.folder) as tagger:
            tagger.wait_for(lambda: tagger.metric("model_info", version="a"))
            calm = asyncio.run(closed_loop(tagger.address, _spell(setting), 4))
            memory: list[int] = []
            texts = takewhile(lambda _: len(memory) < _SWAPS, cycle(setting.sentences))
            load = pool.submit(asyncio.run, closed_loop(tagger.address, texts, 4))
            for version in islice(cycle("ba"), _SWAPS):
                store.promote(version)
                while not tagger.metric("model_info", version=version):
                    time.sleep(0.25)
                time.sleep(0.75)  # the replaced model's last calls end, and it is freed
                memory.append(round(tagger.memory_mb()))
            calls = load.result()
            return {
                "calls": len(calls),
                "worst_stall_ms": _worst_stall(calls),
                "worst_stall_without_swaps_ms": _worst_stall(calm),
                "load_seconds": np.median([event["seconds"] for event in tagger.events("serving model")]),
                "memory_mb": memory,
                "peak_memory_mb": round(tagger.memory_mb("VmHWM")),
            }


def overload(setting: Setting) -> Figures:
    """Calls arrive at ten times the measured capacity, whatever the answers."""
    with setting.tagger(setting.lower) as tagger:
        before = asyncio.run(closed_loop(tagger.address, setting.sentences[:50], 1))
        busy = asyncio.run(closed_loop(tagger.address, _spell(setting), 64))
        capacity = len(busy) / (busy[-1][1] - busy[0][0])
        memory = tagger.memory_mb()
        tagger.reset_peak_memory()
        outcomes, sending, draining = asyncio.run(_flood(setting, tagger.address, 10 * capacity))
        after = asyncio.run(closed_loop(tagger.address, setting.sentences[:50], 1))
        return {
            "capacity_per_second": round(capacity, 1),
            "offered_per_second": round(sum(map(len, outcomes.values())) / sending, 1),
            **{code: percentiles(seconds) for code, seconds in outcomes.items()},
            "memory_mb": round(memory),
            "peak_memory_mb": round(tagger.memory_mb("VmHWM")),
            "drain_seconds": round(draining, 2),
            "before": percentiles([end - start for start, end in before]),
            "after": percentiles([end - start for start, end in after]),
        }


def long_note(setting: Setting, characters: int) -> Figures:
    note = "".join(islice(cycle("\n".join(setting.texts)), characters))
    with (
        setting.tagger(setting.lower) as tagger,
        Client(tagger.address, insecure=True, timeout=3600) as client,
    ):
        client.tag(setting.texts[0])
        memory = tagger.memory_mb()
        tagger.reset_peak_memory()
        seconds = timed(partial(client.tag, note))
        return {"seconds": round(seconds, 2), "extra_memory_mb": round(tagger.memory_mb("VmHWM") - memory, 1)}


async def _flood(setting: Setting, address: str, rate: float) -> tuple[dict[str, list[float]], float, float]:
    """Each outcome's latencies, the seconds spent sending, and the seconds from then to the last answer."""
    outcomes = defaultdict(list)

    async def call(client: AsyncClient, text: str) -> None:
        sent, outcome = time.perf_counter(), "OK"
        try:
            await client.tag(text)
        except TaggingError as error:
            outcome = error.code.name
        outcomes[outcome].append(time.perf_counter() - sent)

    async with AsyncClient(address, insecure=True, retries=0) as client, asyncio.TaskGroup() as calls:
        started = time.perf_counter()
        for n, text in enumerate(_spell(setting)):
            await asyncio.sleep(started + n / rate - time.perf_counter())
            calls.create_task(call(client, text))
        stopped = time.perf_counter()
    return outcomes, stopped - started, time.perf_counter() - stopped


def _spell(setting: Setting) -> Iterator[str]:
    sentences = cycle(setting.sentences)
    deadline = time.monotonic() + setting.seconds
    return takewhile(lambda _: time.monotonic() < deadline, sentences)


def _worst_stall(calls: list[tuple[float, float]]) -> int:
    return round(1000 * float(np.diff([end for _, end in calls]).max()))
