"""What the clinical work costs in time and memory."""

import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.clinicalbench import corpora
from benchmarks.clinicalbench.setting import Figures, Setting, given
from benchmarks.tagbench.process import running_tagger
from finer.client import Client, Note
from finer_core.clinical.annotation import About
from finer_core.clinical.rules import Site
from finer_core.export.resolve import resolve_release
from finer_core.inference.pipeline import TagOptions, finish_whole
from finer_core.text.spans import Entity, Known

_CONCEPTS, _NOTES = 350_000, 40
_EVERYTHING: dict[str, Any] = dict.fromkeys(("assertions", "concepts", "identifiers", "surrogates"), True)
_KNOWN = (Known("NAME", "Oriel Vask"), Known("MRN", "4471902"))


@contextmanager
def _site(setting: Setting, types: list[str]) -> Iterator[tuple[Path, Path]]:
    """Yield rules that code `types` with the first 350,000 of MeSH's concepts, and a key."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), list(islice(corpora.mesh_rows(setting.corpora), _CONCEPTS))
        if len(rows) < _CONCEPTS:
            raise ValueError(f"MeSH has only {len(rows):,} concepts")
        corpora.write_table(folder / "mesh.csv", rows)
        (folder / "rules.toml").write_text(
            f"[[vocabularies]]\ntypes = {types}\nsystem = 'm'\nfiles = ['mesh.csv']"
        )
        (folder / "key").write_bytes(secrets.token_bytes(32))
        yield folder / "rules.toml", folder / "key"


def vocabulary(setting: Setting) -> Figures:
    """The time and memory of a tagger that loads the vocabulary and waits for a model, less one's without."""
    with _site(setting, ["X"]) as (rules, _):
        (store := rules.with_name("store")).mkdir()
        figures = []
        for flags in ((), ("--rules", rules)):
            started = time.perf_counter()
            with running_tagger(store, "--insecure", *flags) as tagger:
                figures.append((time.perf_counter() - started, tagger.memory_mb("VmHWM"), tagger.memory_mb()))
    more = (round(loaded - bare, 1) for bare, loaded in zip(*figures, strict=True))
    return {"concepts": _CONCEPTS, **dict(zip(("seconds", "peak_mb", "held_mb"), more, strict=True))}


def overhead(setting: Setting) -> Figures:
    """Each note goes through gRPC plain and with everything on, in turns."""
    release, seconds = resolve_release(setting.model), {False: 0.0, True: 0.0}
    first, *notes = corpora.maccrobat(setting.corpora, tune=setting.tune)[: 1 + _NOTES]
    with (
        _site(setting, list(release.types)) as (rules, key),
        running_tagger(release.folder, "--insecure", "--rules", rules, "--surrogate-key", key) as tagger,
        Client(tagger.address, insecure=True) as client,
    ):
        client.tag(first.text, **_EVERYTHING)
        for number, note in enumerate(notes):
            for on in (True, False) if number % 2 else (False, True):
                started = time.perf_counter()
                client.tag_batch(
                    [Note(note.text, "p", _KNOWN) if on else note.text], **_EVERYTHING if on else {}
                )
                seconds[on] += time.perf_counter() - started
        precision = client.get_model().precision
    return {
        "notes": len(notes),
        "precision": precision,
        "plain_seconds": round(seconds[False], 2),
        "everything_seconds": round(seconds[True], 2),
        "percent_slower": round(100 * (seconds[True] / seconds[False] - 1), 1),
    }


def length(setting: Setting) -> Figures:
    """The CPU seconds of everything but the model on one note, with every concept looked up before."""
    notes, options = corpora.maccrobat(setting.corpora, tune=setting.tune), TagOptions(**_EVERYTHING)
    with _site(setting, sorted(notes[0].types)) as files:
        site, result = Site.load(*files), {}
    for characters in (1_000_000, 10_000, 100_000, 1_000_000):
        text, entities, more = "", list[Entity](), cycle(notes)
        while len(text) < characters:
            note = next(more)
            entities += [e._replace(start=e.start + len(text), end=e.end + len(text)) for e in given(note)]
            text += f"{note.text}\n"
        entities, started = [e for e in entities if e.end <= characters], time.process_time()
        finish_whole(text[:characters], entities, options, site, About("p", _KNOWN))
        result[str(characters)] = round(time.process_time() - started, 3)
    return result
