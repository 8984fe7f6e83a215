"""Chooses among a node's unannotated notes, and writes those out of the sealed store for annotators."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from finer.node.privacy.budget import dp_config, dp_lapsed
from finer.node.storage.directory import NodeDirectory
from finer_core.choosing.request import Request
from finer_core.choosing.suggesting import Choice, choose, wanted_types
from finer_core.corpus.writers.folder import write_notes
from finer_core.corpus.writers.outgoing import OutputFormat
from finer_core.errors import FinerError
from finer_core.export.resolve import resolve_release
from finer_core.inference.loading import load_engine


def suggest_from_store(
    home: NodeDirectory,
    model: str | None,
    request: Request,
    out: Path,
    format: OutputFormat,
    progress: Callable[[str, int | None], None] = lambda stage, total: None,
) -> Choice:
    """Write the chosen notes into `out`, after recording that in the audit log.

    Without a `model`, the served one chooses. Raises FinerError at a site under a privacy budget.
    """
    _check_no_budget(home)
    if (release := resolve_release(model) if model else home.releases.current()) is None:
        raise FinerError(f"{home.folder}: serves no release yet. Name a model with --model.")
    in_use = [entry.name for entry in home.type_names.entries if not entry.retired]
    store, types = home.examples, wanted_types(release, request.types, also=in_use)
    notes = list(islice(store.unannotated(upto=store.revision(), seed=request.seed), request.sample))
    if not notes:
        raise FinerError(
            f"{home.folder}: has no unannotated note outside the hold-out. Add some with "
            "`finer node add --unannotated`."
        )
    engine = load_engine(release, home.settings.tagger)
    choice = choose(
        engine, notes, store.annotated_texts(), types, request, lambda: progress("Reading", len(notes))
    )

    # Reading takes long, and a note may have been forgotten or held out meanwhile.
    with store.frozen():
        _check_no_budget(home)
        allowed = set(store.still_unannotated(note.document for note in choice.notes))
        kept = [note for note in choice.notes if note.document in allowed]
        home.audit().append(
            "notes_suggested",
            notes=len(kept),
            format=format,
            model=release.version,
            types=sorted(types),
            by=choice.by,
        )
        write_notes(out, format, kept)
    return replace(choice, notes=kept)


def _check_no_budget(home: NodeDirectory) -> None:
    if dp_config(home) or dp_lapsed(home):
        raise FinerError(
            f"{home.folder}: is under a privacy budget. Choosing notes by comparing them lets one patient "
            "decide which others train, and epsilon does not cover that. Pick notes without regard to their "
            "text, such as a week's, and pre-annotate those with `finer data convert --model`."
        )
