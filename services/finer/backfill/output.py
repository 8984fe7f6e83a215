"""The output folder. A shard counts as done once its receipt is written, which is after the shard itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Literal

from finer.backfill import omop
from finer.backfill.archive import InputOptions
from finer.backfill.lines import SUFFIXES, Form
from finer.backfill.tagging import Failure, Shard
from finer_core.errors import FinerError, StorageError
from finer_core.files import NO_SPACE, atomic_path, file_hash, locked, remove_partials, write_atomic
from finer_core.inference.pipeline import TagOptions
from finer_core.records import Record, added_field, sha256_hex
from finer_core.release.manifest import Precision


class Job(Record):
    """All that decides a shard's bytes, apart from its notes. Every later run must agree with it."""

    format: Literal[1] = 1
    model_version: str
    model_digest: str
    precision: Precision
    reading: InputOptions
    wanted: TagOptions
    packed: bool = added_field(False)  # which of the two fp16 graphs
    output: Form = added_field("jsonl")
    snippets: bool = added_field(False)
    rules_hash: str | None = added_field(None)
    surrogate_key_id: str | None = added_field(None)
    began: date | None = added_field(None)  # for OMOP's nlp_date


class ShardReceipt(Record):
    """The mark of a finished shard: the hashes of its notes and its file, its counts and failures."""

    format: Literal[1] = 1
    notes_digest: str
    shard_digest: str
    tagged: int
    entities: int
    failures: tuple[Failure, ...]

    @property
    def notes(self) -> int:
        """How many notes went into the shard, tagged or failed."""
        return self.tagged + len(self.failures)


class Summary(Record):
    """The totals of a finished backfill, as in summary.json."""

    format: Literal[1] = 1
    model_version: str
    precision: Precision
    shards: int
    tagged: int
    failed: int
    entities: int


@contextmanager
def needing_space() -> Iterator[None]:
    """Turn a lack of disk space into an error with its path and the remedy."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_SPACE or not error.filename:
            raise
        raise StorageError(
            f"{error.filename}: {error.strerror}. Make room there, and give the same command again to resume."
        ) from None


class Output:
    """A backfill's folder: job.json, the shards and their receipts, the failures and the summary."""

    def __init__(self, folder: Path, form: Form = "jsonl") -> None:
        self.folder, self._suffix = folder, SUFFIXES[form]
        self.table = folder / "note_nlp.csv"
        self.shards = folder / "shards"
        self.failures = folder / "failures.jsonl"
        self._receipts = folder / "receipts"
        self._job = folder / "job.json"
        self._summary = folder / "summary.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder against other backfills for the block, and clear what a killed one left."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        foreign = (p for p in self.folder.iterdir() if not p.name.startswith(".") and p.name != "lost+found")
        if not self._job.exists() and any(foreign):
            raise FinerError(f"{self.folder}: holds other files than a backfill's. Give --out a new folder.")
        busy = f"{self.folder}: another backfill is writing here. Let it end."
        with locked(self.folder / ".lock", busy=busy):
            for folder in (self.folder, self.shards, self._receipts):
                remove_partials(folder)
            yield

    def job(self) -> Job | None:
        """Return the job that an earlier run began here, or None."""
        return Job.read(self._job) if self._job.exists() else None

    def begin(self, job: Job) -> None:
        """Record the job, and mark the folder incomplete by deleting what `finish` wrote."""
        self._summary.unlink(missing_ok=True)
        self.failures.unlink(missing_ok=True)
        self.table.unlink(missing_ok=True)
        write_atomic(self._job, job.encode() + b"\n")

    def numbers(self) -> list[int]:
        """Return, in order, the numbers that have a shard or a receipt."""
        paths = (*self.shards.glob(f"part-*{self._suffix}"), *self._receipts.glob("part-*.json"))
        return sorted(
            {int(digits) for path in paths if (digits := path.stem.removeprefix("part-")).isdecimal()}
        )

    def receipt(self, number: int) -> ShardReceipt | None:
        """Return a shard's receipt, or None unless the shard is there and is the one it was written for."""
        receipt, shard = ShardReceipt.read_if_whole(self._receipt(number)), self._shard(number)
        return receipt if receipt and shard.exists() and file_hash(shard) == receipt.shard_digest else None

    def write(self, shard: Shard) -> None:
        """Write a shard and then its receipt, each atomically."""
        content = "".join(shard.lines).encode()
        receipt = ShardReceipt(
            notes_digest=shard.notes_digest,
            shard_digest=sha256_hex(content),
            tagged=len(shard.lines),
            entities=shard.entities,
            failures=shard.failures,
        )
        write_atomic(self._shard(shard.number), content)
        write_atomic(self._receipt(shard.number), receipt.encode())

    def discard(self, number: int) -> None:
        """Delete a shard and its receipt, if they are there."""
        self._shard(number).unlink(missing_ok=True)
        self._receipt(number).unlink(missing_ok=True)

    def finish(self, job: Job, shards: int, *, first_id: int = 1) -> Summary:
        """Gather the failures and any OMOP table, and write the summary that marks the folder complete."""
        if job.began:
            omop.write_table(self.table, map(self._shard, range(shards)), first_id=first_id, day=job.began)
        tagged = failed = entities = 0
        with atomic_path(self.failures) as partial, partial.open("wb") as file:
            for receipt in (ShardReceipt.read(self._receipt(number)) for number in range(shards)):
                file.writelines(failure.encode() + b"\n" for failure in receipt.failures)
                tagged, entities = tagged + receipt.tagged, entities + receipt.entities
                failed += len(receipt.failures)
        summary = Summary(
            model_version=job.model_version,
            precision=job.precision,
            shards=shards,
            tagged=tagged,
            failed=failed,
            entities=entities,
        )
        write_atomic(self._summary, summary.encode() + b"\n")
        return summary

    def _shard(self, number: int) -> Path:
        return self.shards / f"part-{number:07}{self._suffix}"

    def _receipt(self, number: int) -> Path:
        return self._receipts / f"part-{number:07}.json"
