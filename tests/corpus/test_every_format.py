import gc
import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest

from finer_core.corpus.reading import survey_corpus
from finer_core.errors import FinerError
from tests.corpus.fuzz import SEEDS, exercise
from tests.corpus.samples import MENTIONS, NOTE, SAVES, mentions
from tests.corpus.writers import SPANS, WRITERS, dumps


@pytest.mark.parametrize("tool", WRITERS)
def test_an_export_is_recognised_and_read_however_it_was_saved(read, tool):
    for how, save in SAVES.items():
        corpus = read({"export.txt": save(WRITERS[tool](NOTE, SPANS))})
        assert (how, mentions(corpus), list(corpus.report.formats)) == (how, MENTIONS, tool.split()[:1])


@pytest.mark.parametrize("tool", WRITERS)
def test_blank_lines_and_trailing_spaces_change_no_mention(read, tool):
    padded = "\n \n" + WRITERS[tool](NOTE, SPANS).replace("\n", "  \n")
    assert mentions(read({"a": padded})) == MENTIONS


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
@pytest.mark.parametrize("tool", WRITERS)
def test_no_file_stays_open_after_an_export_is_read_or_refused(read, tool, tmp_path):
    export = WRITERS[tool](NOTE, SPANS)
    read({"whole": export})
    for name, damaged in {"cut": export[:-9], "textless": export.replace('"text"', '"txet"') * 2}.items():
        with suppress(FinerError):
            read({name: damaged})
    gc.collect()
    assert [link for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == tmp_path] == []


@pytest.mark.parametrize("target", SEEDS)
def test_damaged_files_give_sound_spans_or_a_clear_error(tmp_path, target):
    rng, accepted = random.Random(0), []
    for _ in range(120):
        damaged = bytearray(seed := rng.choice(SEEDS[target]))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.choice((0, 1, 1, 1, 9))] = [rng.choice((*seed, *range(256)))]
        accepted.append(exercise(target, bytes(damaged), tmp_path))
    assert not all(accepted)


@pytest.mark.parametrize("tool", ["label-studio", "medcattrainer"])
def test_one_large_json_value_is_never_held_in_memory(tmp_path, tool):
    notes = [f"{n} " + "Stable. " * 2500 for n in range(300)]
    if tool == "label-studio":
        export = [{"data": {"text": note}, "annotations": [{"result": []}]} for note in notes]
    else:
        export = {"projects": [{"documents": [{"text": note, "annotations": []} for note in notes]}]}
    size = (tmp_path / "a.json").write_text(dumps(export))
    tracemalloc.start()
    try:
        assert survey_corpus(tmp_path / "a.json").documents == 300
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()
