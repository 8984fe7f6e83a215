import numpy as np
import pytest

from finer_core.errors import FinerError
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import (
    Finisher,
    TagOptions,
    find_entities,
    finish,
    slices,
    tag_notes,
)
from finer_core.inference.session import Session
from finer_core.text.spans import Entity

TEXT = "🙂 Quorn takes torvexin"
FOUND = [Entity(2, 7, "NAME", float(np.float32(0.7))), Entity(14, 22, "DRUG", 0.5)]


@pytest.fixture(scope="module")
def engine(release):
    return load_engine(release, EngineOptions(device="cpu", precision="fp32", threads=1))


@pytest.mark.parametrize(
    ("options", "entities", "redacted"),
    [
        ({}, [("NAME", 2, 7, "Quorn"), ("DRUG", 14, 22, "torvexin")], None),
        ({"types": ("DRUG",), "offset_unit": "utf16"}, [("DRUG", 15, 23, "torvexin")], None),
        ({"min_score": 0.7, "offset_unit": "utf8"}, [("NAME", 5, 10, "Quorn")], None),
        ({"min_score": 0.6, "redaction": "placeholder"}, [("NAME", 2, 7, "")], "🙂 [NAME] takes torvexin"),
    ],
)
def test_options_choose_the_entities_their_offsets_and_what_is_redacted(options, entities, redacted):
    note = finish(TEXT, FOUND, TagOptions(**options))
    assert ([entity[:4] for entity in note.entities], note.redacted_text) == (entities, redacted)
    assert note.found == FOUND
    assert "Quorn" not in repr(note)


def test_a_note_with_a_failed_window_fails_alone(engine):
    texts = ["Quorn. Oriel Vask.", "", "Quorn"]
    (parts,) = slices(engine.processor, texts, lambda: 1000)
    logits = engine.logits([window for part in parts for window in part.windows])
    failed, *others = Finisher(engine.processor, texts, TagOptions(redaction="mask")).feed(
        parts, [None, *logits[1:]]
    )
    assert (bool(failed.error), failed.entities, failed.redacted_text) == (True, (), None)
    assert [(note.error, note.redacted_text) for note in others] == [("", ""), ("", "*****")]


def test_a_window_that_fails_in_an_early_slice_fails_its_note_and_no_other(engine):
    texts = ["Quorn。" * 150, "Quorn"]
    finisher, ends = Finisher(engine.processor, texts, TagOptions()), []
    for n, parts in enumerate(slices(engine.processor, texts, lambda: 1)):
        logits = [None] if n == 1 else engine.logits([window for part in parts for window in part.windows])
        ends += [share for part, share in zip(parts, finisher.feed(parts, logits), strict=True) if part.last]
    assert [(bool(share.error), len(share.entities)) for share in ends] == [(True, 0), (False, 1)]


def test_scoring_stops_where_serving_reports_a_failed_note(engine, monkeypatch):
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *given, **named: [np.nan * x for x in run(*given, **named)])
    assert "overflowed" in next(tag_notes(engine, ["Quorn"], TagOptions())).error
    with pytest.raises(FinerError, match="overflowed"):
        find_entities(engine, ["Quorn"])
