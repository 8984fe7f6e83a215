"""A model's suggestions are annotations only once a person has reviewed them."""

import pytest

from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from tests.corpus.samples import ANN, JSONL, MENTIONS, NOTE, mentions, record
from tests.corpus.writers import dumps, region

MARK = "#0\tFinerSuggested T1\tv3\n"
RESULT = [region(0, 4, "NAME", "Vask")]


def test_a_suggested_record_is_dropped_until_it_is_declared_reviewed(read):
    files = {
        "a": record("Vask", (0, 4, "NAME"), suggested_by="v3") + record("Well", suggested_by="v3") + JSONL
    }
    corpus = read(files, keep_empty=True)
    assert (mentions(corpus), corpus.report.findings) == (MENTIONS, {Finding.UNREVIEWED: 2})
    assert [d.text for d in read(files, reviewed=True).documents[:2]] == ["Vask", "Well"]


def test_a_suggested_brat_note_is_dropped_until_it_is_declared_reviewed(read):
    files = {"a.ann": ANN + MARK, "a.txt": NOTE, "b.ann": MARK, "b.txt": "Well."}
    with pytest.raises(FinerError, match=r"Dropped: 2 documents that hold a model's .*--reviewed"):
        read(files, keep_empty=True)
    corpus = read(files, reviewed=True)
    assert (mentions(corpus), len(corpus.documents)) == (MENTIONS, 2)


@pytest.mark.parametrize(
    "export",
    [
        [{"data": {"text": "Vask"}, "predictions": [{"result": RESULT}]}],
        [{"data": {"text": "Vask"}, "annotations": [], "predictions": [{"result": []}]}],
        {"model_version": "v3", "result": RESULT, "task": {"data": {"text": "Vask"}}},
    ],
)
def test_no_option_makes_label_studios_predictions_annotations(read, export):
    with pytest.raises(FinerError, match=r"no annotated document.* 1 predictions"):
        read({"a": dumps(export)}, keep_empty=True, reviewed=True)
