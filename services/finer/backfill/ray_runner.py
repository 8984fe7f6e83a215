"""Tagging on a Ray cluster, with Ray Data.

Only the driver's machine reads the input, holds the model and writes shards, so no storage need be shared.
Ray may spill what is in flight to any machine's disk, so batches and shards travel sealed under a key that
lasts for one run.
"""

import importlib.metadata
import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.data
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from finer.backfill.archive import Archive
from finer.backfill.lines import Work
from finer.backfill.notes import Batch
from finer.backfill.output import needing_space
from finer.backfill.runners import chosen
from finer.backfill.shard_tagger import ShardTagger
from finer.backfill.tagging import Shard
from finer.runtime.address import split_address
from finer.runtime.failures import describe
from finer_core.clinical.rules import Site
from finer_core.errors import FinerError
from finer_core.files import writing
from finer_core.inference.engine import Engine
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.records import Record
from finer_core.release.manifest import Precision, Release, ReleaseManifest

_Row = dict[str, Any]  # `sealed`, or an `error` that is safe to show: Ray would log an exception's own words
_NONCE_BYTES = 12
_START_SECONDS = 1800  # an autoscaler may have to start a machine first


@dataclass(frozen=True)
class _Envelope:
    key: bytes = field(repr=False)

    def seal(self, record: Record) -> _Row:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + AESGCM(self.key).encrypt(nonce, record.model_dump_json().encode(), None)
        return {"sealed": sealed + b"\1", "error": ""}  # NumPy drops a byte string's trailing zeros

    def open(self, row: _Row) -> bytes:
        if row["error"]:
            raise FinerError(row["error"])
        sealed = bytes(row["sealed"])
        return AESGCM(self.key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:-1], None)


def _failed(error: Exception) -> _Row:
    return {"sealed": b"\1", "error": describe(error)}


@dataclass(frozen=True)
class _Model:
    """A release in Ray's object store."""

    manifest: ReleaseManifest
    files: dict[str, "ray.ObjectRef[bytes]"]
    options: EngineOptions
    packed: bool
    finer_version: str

    def load(self) -> Engine:
        if (installed := importlib.metadata.version("finer-fl")) != self.finer_version:
            raise FinerError(
                f"a worker has FINER {installed}, not {self.finer_version}. Install the same on all."
            )
        with tempfile.TemporaryDirectory(prefix="finer-") as folder:
            for name, content in self.files.items():
                with needing_space(), writing(Path(folder, name)):
                    Path(folder, name).write_bytes(ray.get(content))
            return load_engine(Release(Path(folder), self.manifest), self.options, packed=self.packed)


def _try_model(model: _Model) -> tuple[Precision | None, bool, str]:
    """Return a worker's precision and whether its graph is packed, or why it cannot run the model."""
    try:
        session = model.load().session
    except Exception as error:
        return None, False, describe(error)
    return session.precision, session.packed, ""


def _read(_: _Row, archive: Archive, numbers: Set[int], envelope: _Envelope) -> Iterator[_Row]:
    try:
        yield from map(envelope.seal, chosen(archive, numbers))
    except Exception as error:
        yield _failed(error)


class _Worker:
    def __init__(self, model: _Model, work: Work, site: Site, envelope: _Envelope, text_workers: int) -> None:
        self._model, self._work, self._envelope = model, work, envelope
        self._site, self._text_workers = site, text_workers
        self._tagger: ShardTagger | None = None

    def __call__(self, row: _Row) -> _Row:
        try:
            batch = Batch.decode(self._envelope.open(row), place="a batch from Ray")
            self._tagger = self._tagger or ShardTagger(self._model.load(), self._site, self._text_workers)
            return self._envelope.seal(self._tagger.tag(batch, self._work))
        except Exception as error:
            return _failed(error)


class RayRunner:
    """Tags on a pool of Ray's workers. Use it within `connected`.

    One worker chooses the precision, and all the others are held to it.
    """

    def __init__(
        self,
        release: Release,
        options: EngineOptions,
        packed: bool,
        *,
        workers: int | None,
        text_workers: int = 0,
    ) -> None:
        release.verify()
        resources = ray.cluster_resources()
        on_gpu = (
            options.device == "cuda"
            or options.precision == "fp16"
            or (options.device == "auto" and options.precision != "int8" and "GPU" in resources)
        )
        threads = options.threads or 1
        cpus, self._text_workers = threads + text_workers, text_workers
        self._needs: dict[str, Any] = {"num_cpus": cpus, "num_gpus": int(on_gpu)}
        room = int(resources.get("CPU", 0) // cpus)
        room = min(room, int(resources.get("GPU", 0))) if on_gpu else room
        self._workers = workers or room
        needs = f"{cpus} CPU{'s' * (cpus > 1)}{' and a GPU' * on_gpu}"
        self.place = f"up to {self._workers:,} of Ray's workers, each with {needs}"
        flags = "--threads, --text-workers and --device"
        lacking = f"Ray has no room for a worker with {needs}. Check `ray status`, {flags}."
        if not self._workers:
            raise FinerError(f"{lacking} If it starts machines on demand, give --workers.")
        model = _Model(
            release.manifest,
            {name: ray.put((release.folder / name).read_bytes()) for name in release.files},
            options.model_copy(update={"device": "cuda" if on_gpu else "cpu", "threads": threads}),
            packed,
            importlib.metadata.version("finer-fl"),
        )
        try:
            with _explained():
                trial = ray.remote(max_calls=1, **self._needs)(_try_model).remote(model)
                precision, packed, problem = ray.get(trial, timeout=_START_SECONDS)
        except TimeoutError:
            raise FinerError(lacking) from None
        if precision is None:
            raise FinerError(f"on a Ray worker: {problem}")
        self.precision: Precision = precision
        self.packed = packed
        held = model.options.model_copy(update={"precision": precision})
        self._model = replace(model, options=held, packed=packed)

    def tag(self, archive: Archive, numbers: Set[int], work: Work, site: Site) -> Iterator[Shard]:
        """Yield the shards with these numbers, as the workers finish them."""
        context = ray.data.DataContext.get_current()
        context.target_max_block_size = 1  # each batch is then a block, for whichever worker is free
        context.enable_progress_bars = context.print_on_execution_start = False
        envelope = _Envelope(AESGCM.generate_key(256))
        archive = replace(archive, path=archive.path.absolute())
        batches = ray.data.from_items([0]).flat_map(
            partial(_read, archive=archive, numbers=numbers, envelope=envelope),
            num_cpus=0,  # the workers may take every CPU
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
        )
        shards = batches.map(
            _Worker,
            fn_constructor_args=(self._model, work, site, envelope, self._text_workers),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(self._workers, len(numbers))),
            **self._needs,
        )
        with _explained():
            for row in shards.iter_rows():
                yield Shard.decode(envelope.open(row), place="a shard from Ray")


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a running cluster. None is ever started here."""
    if "://" in address:
        raise FinerError(
            "--ray takes HOST:PORT of the head, or auto. Run this on one of the cluster's machines."
        )
    if address != "auto":
        try:  # Ray itself would try for many minutes
            socket.create_connection(split_address(address), timeout=10).close()
        except OSError as error:
            raise FinerError(
                f"no Ray cluster answers at {address} ({error.strerror or 'timed out'}). Check `ray status`."
            ) from None
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # no note has been read yet, so Ray's own words are safe
        raise FinerError(
            f"cannot join the Ray cluster at {address}: {str(error).strip()}\nRun this on a machine where "
            "`ray start` has run, with the cluster's versions of Ray and Python."
        ) from None
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except ray.exceptions.RayError as error:
        raise FinerError(
            f"Ray gave up ({type(error).__name__}). Check that every machine has enough memory, and FINER "
            "with its `ray` extra and `cpu` or `gpu`; Ray's logs say more. Then run this again to resume."
        ) from None
