"""What every measurement shares."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tagbench.process import Tagger, running_tagger
from finer.client import AsyncClient
from finer_core.corpus.reading import read_corpus
from finer_core.export.resolve import resolve_release
from finer_core.inference.engine import Engine
from finer_core.inference.loading import load_engine
from finer_core.inference.options import Device, EngineOptions
from finer_core.release.manifest import Precision, Release

Figures = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    model: str
    corpus: Path
    device: Device
    notes: int  # how many, evenly spaced, a throughput pass tags
    callers: int  # at once in a throughput pass
    seconds: float  # of each spell of load
    peer_python: str | None
    released: Path | None  # a checkout of the released commit
    trained: str | None
    trained_test: Path | None
    out: Path

    @property
    def results(self) -> Figures:
        return dict(json.loads(self.out.read_bytes())) if self.out.exists() else {}

    @cached_property
    def release(self) -> Release:
        return resolve_release(self.model)

    @cached_property
    def texts(self) -> list[str]:
        return [document.text for document in read_corpus(self.corpus).documents]

    @cached_property
    def sample(self) -> list[str]:
        return [self.texts[n * len(self.texts) // self.notes] for n in range(self.notes)]

    @cached_property
    def sentences(self) -> list[str]:
        """The corpus's lines, in one shuffled order."""
        found = lines(self.texts)
        return [found[n] for n in np.random.default_rng(0).permutation(len(found))]

    @property
    def lower(self) -> Precision:
        return "fp16" if self.device == "cuda" else "int8"

    def engine(self, precision: Precision) -> Engine:
        return load_engine(self.release, EngineOptions(device=self.device, precision=precision))

    def tagger(self, precision: Precision, model: Path | None = None) -> AbstractContextManager[Tagger]:
        flags = ("--insecure", "--device", self.device, "--precision", precision)
        return running_tagger(model or self.release.folder, *flags)


def lines(texts: Iterable[str]) -> list[str]:
    return [line for text in texts for line in text.splitlines() if line.strip()]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def percentiles(seconds: list[float]) -> Figures:
    p50, p99 = np.percentile(seconds, [50, 99]) * 1000
    return {"calls": len(seconds), "p50_ms": round(p50, 2), "p99_ms": round(p99, 2)}


async def closed_loop(address: str, texts: Iterable[str], callers: int) -> list[tuple[float, float]]:
    """When each call began and ended. A caller sends its next note once answered; a failure raises."""
    calls = []
    remaining = iter(texts)

    async def caller(client: AsyncClient) -> None:
        for text in remaining:
            started = time.perf_counter()
            await client.tag(text)
            calls.append((started, time.perf_counter()))

    async with AsyncClient(address, insecure=True, retries=0) as client:
        await client.get_model()
        await asyncio.gather(*(caller(client) for _ in range(callers)))
    return calls
