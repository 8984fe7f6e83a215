"""A backfill from start to end: pin the model, read the input, keep what is done, and tag the rest."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from finer.backfill.archive import Archive, InputOptions, Survey
from finer.backfill.lines import Work
from finer.backfill.output import Job, Output, Summary, needing_space
from finer.backfill.progress import progress, tell
from finer.backfill.runners import GIVEN, GivenSpansRunner, Runner
from finer.backfill.tagging import Shard
from finer_core.clinical.annotation import types_from_rules
from finer_core.clinical.fhir import RESOURCES
from finer_core.clinical.rules import NO_SITE, Site
from finer_core.errors import FinerError
from finer_core.export.resolve import cached_exports, resolve_release
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import TagOptions
from finer_core.records import canonical, sha256_hex
from finer_core.release.manifest import Release
from finer_core.release.names import ReleaseNames
from finer_core.release.store import ReleaseStore, is_store

_FLAGS = {
    "input_format": "--format",
    "types": "--type",
    "redaction": "--redact or --mask",
    "rules_hash": "the hash of --rules",
    "surrogate_key_id": "the id of --surrogate-key",
}
_DERIVED = ("clinical", "numbered", "names")  # these follow from other options, or are the first run's


def backfill(
    source: Path,
    output: Output,
    *,
    model: str,
    reading: InputOptions,
    work: Work,
    site: Site = NO_SITE,
    options: EngineOptions,
    start: Callable[[Release, EngineOptions, bool], Runner],
    retag_changed: bool = False,
    first_id: int = 1,
) -> Summary:
    """Tag the archive at `source` into `output`, resuming an earlier run there, and return the totals.

    `start` makes the runner, and is told whether an earlier run took the packed graph. Raises FinerError if
    the model or the options differ from the earlier run's, or if its notes do and `retag_changed` is off.
    """
    if lacking := work.wanted.lacking(site):
        raise FinerError(lacking)
    archive = Archive.open(source, reading)
    if output.folder.resolve().is_relative_to(source.resolve()):
        raise FinerError(
            f"{output.folder}: is inside the input, and would be read as notes. Put it elsewhere."
        )
    with needing_space(), output.claimed():
        earlier = output.job()
        release = None if reading.given_spans else _release(model, earlier, output)
        job = Job(
            model_version=release.version if release else GIVEN,
            model_digest=_digest(release) if release else "",
            precision="fp32",  # until the runner has chosen
            reading=reading,
            wanted=_resolved(work, release, site) if release else work.wanted,
            output=work.form,
            snippets=work.snippets,
            rules_hash=site.rules.hash if work.wanted.clinical or site.own_rules else None,
            surrogate_key_id=site.key.id if site.key else None,
            began=datetime.now(UTC).date() if work.form == "omop" else None,
        )
        if earlier:
            _check_same(earlier, job, output, options)
            options = options.model_copy(update={"precision": earlier.precision})
        # First, as a node may prune the release while the input is read.
        runner = start(release, options, bool(earlier and earlier.packed)) if release else GivenSpansRunner()
        job = earlier or job.model_copy(update={"precision": runner.precision, "packed": runner.packed})
        work, survey = replace(work, wanted=job.wanted), _survey(archive)
        if not release:
            _check_types(work.wanted.types, sorted(survey.span_types), work.wanted, site, "the input")
        if survey.without_patient and (work.wanted.surrogates or work.form == "fhir"):
            tell(
                f"Notes with no patient, which stand alone: {survey.without_patient:,}. See --patient-field."
            )
        kept, done = _finished(output, survey, retag_changed=retag_changed)
        pending = set(range(len(survey.digests))) - kept
        output.begin(job)
        # All at once, so that a note that has moved is never in its old shard and its new one.
        for number in set(output.numbers()) - kept:
            output.discard(number)
        if kept:
            tell(f"{done:,} notes are done already, in {len(kept):,} shards.")
        if pending:
            tell(f"Tagging with model {job.model_version}, in {runner.precision} on {runner.place}.")
            with progress(done=done, total=survey.notes) as advance:
                shards = runner.tag(archive, frozenset(pending), work, site)
                _write(shards, archive, survey, pending, output, advance)
        return output.finish(job, len(survey.digests), first_id=first_id)


def _resolved(work: Work, release: Release, site: Site) -> TagOptions:
    """Return the options with the model's own names for types. Refuse what the model cannot give."""
    names, wanted = ReleaseNames.read(release), work.wanted
    others = [name for name in wanted.types if not names.knows(name)]
    _check_types(others, names.shown, wanted, site, f"model {release.version}")
    types = [*release.types, *(site.rules.types if work.form == "fhir" else ())]
    if work.form == "fhir" and (left := [name for name in types if site.rules.kind(name) not in RESOURCES]):
        tell(f"No FHIR resource is made of {', '.join(left)}. A type's `kind` in --rules gives it one.")
    return wanted.resolved(names, others)


def _check_types(
    asked: Collection[str], own: Collection[str], wanted: TagOptions, site: Site, owner: str
) -> None:
    """Refuse a --type that nothing can find, since redaction would then hide nothing."""
    by_rules = types_from_rules(wanted, site) if wanted.clinical else ()
    if unknown := set(asked).difference(own, by_rules):
        raise FinerError(f"{owner} has no type {min(unknown)}. It has: {', '.join(own)}.")


def _write(
    shards: Iterator[Shard],
    archive: Archive,
    survey: Survey,
    pending: set[int],
    output: Output,
    advance: Callable[[int], None],
) -> None:
    for shard in shards:
        if shard.notes_digest != survey.digests[shard.number]:
            break
        if shard.number in pending:
            output.write(shard)
            pending.remove(shard.number)
            advance(len(shard.lines) + len(shard.failures))
    if pending:
        raise FinerError(
            f"{archive.path}: changed while it was being tagged. Let its writer finish, and run this again."
        )


def _release(model: str, earlier: Job | None, output: Output) -> Release:
    """Return the release that the backfill began with, even if a store has since promoted another."""
    if earlier is None:
        return resolve_release(model)
    store = ReleaseStore(Path(model))
    stored = is_store(store.folder) and earlier.model_version in store
    release = store.get(earlier.model_version) if stored else resolve_release(model)
    for candidate in (release, *cached_exports(release.version)):  # an upgrade exports a classifier afresh
        if (candidate.version, _digest(candidate)) == (earlier.model_version, earlier.model_digest):
            return candidate
    raise FinerError(
        f"{output.folder}: was begun with model {earlier.model_version}, which {model} does not hold. "
        "Give --model that release or a copy of it, or give --out a new folder."
    )


def _digest(release: Release) -> str:
    return sha256_hex(canonical(release.manifest.files))


def _check_same(earlier: Job, job: Job, output: Output, options: EngineOptions) -> None:
    def chosen(job: Job) -> dict[str, Any]:
        more = {"precision": job.precision, "output": job.output, "snippets": job.snippets}
        keys = {"rules_hash": job.rules_hash, "surrogate_key_id": job.surrogate_key_id}
        return more | dict(job.reading) | dict(job.wanted) | keys

    now = chosen(job) | {"precision": options.precision.replace("auto", earlier.precision)}
    for name, value in chosen(earlier).items():
        if now[name] != value and name not in _DERIVED:
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            shown = ", ".join(value) if isinstance(value, tuple) else value
            setting = (
                "unset"
                if shown in (None, "") or shown is False
                else "set"
                if shown is True
                else f"at {shown}"
            )
            raise FinerError(
                f"{output.folder}: was begun with {flag} {setting}. Repeat the first run's options, which "
                "job.json lists, or give --out a new folder."
            )


def _survey(archive: Archive) -> Survey:
    tell(f"Reading {archive.path} as {archive.kind}.")
    if archive.passed_over:
        tell(f"Files passed over: {archive.passed_over:,}. --format and --match choose which are read.")
    survey = archive.survey()
    survey.guesses.warn()
    if survey.unnamed:
        tell(f"Notes without an id, known by their source only: {survey.unnamed:,}. See --id-field.")
    if survey.failures:
        tell(f"Notes that cannot be tagged: {survey.failures:,}. The first is {survey.first_failure}")
    return survey


def _finished(output: Output, survey: Survey, *, retag_changed: bool) -> tuple[set[int], int]:
    """Return the shards that are whole and hold the input's present notes, and how many notes that is."""
    kept, notes, changed = set(), 0, 0
    for number in output.numbers():
        if (receipt := output.receipt(number)) is None:
            continue
        if number < len(survey.digests) and receipt.notes_digest == survey.digests[number]:
            kept.add(number)
            notes += receipt.notes
        else:
            changed += 1
    if changed and not retag_changed:
        raise FinerError(
            f"{output.folder}: {changed:,} of its {changed + len(kept):,} shards were made from other "
            "notes than the input now has. Check the input and --out. To replace those shards, add "
            "--retag-changed."
        )
    return kept, notes
