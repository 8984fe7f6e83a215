"""Exports in which several annotators marked one note."""

import pytest

from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from finer_core.text.spans import Span
from tests.corpus.samples import JSONL, mentions, zipped
from tests.corpus.writers import doccano, dumps, medcattrainer, prodigy, regions, webanno

TEXT = "Oriel Vask"
WHOLE, SURNAME = [Span(0, 10, "NAME")], [Span(6, 10, "NAME")]


def label_studio(*versions):
    annotations = [{"result": regions(TEXT, spans)} | more for spans, more in versions]
    return {"a": dumps([{"data": {"text": TEXT}, "annotations": annotations}])}


def exports(ann, bo):
    """Each tool's export of two annotators' spans, and the name under which the second one appears."""
    return {
        "label-studio": (label_studio((ann, {"completed_by": 1}), (bo, {"completed_by": {"id": 2}})), "2"),
        "doccano": ({"ann.jsonl": doccano(TEXT, ann), "bo.jsonl": doccano(TEXT, bo)}, "bo"),
        "prodigy": ({"a": prodigy(TEXT, ann, _session_id="ann") + prodigy(TEXT, bo, _session_id="bo")}, "bo"),
        "medcattrainer": ({"a": medcattrainer(TEXT, ann), "b": medcattrainer(TEXT, bo)}, "b project 1"),
        "webanno": ({"n.txt/ann.tsv": webanno(TEXT, ann), "n.txt/bo.tsv": webanno(TEXT, bo)}, "bo"),
    }


TOOLS = list(exports([], []))


@pytest.mark.parametrize("tool", TOOLS)
def test_annotators_who_agree_give_one_document(read, tool):
    corpus = read(exports(WHOLE, WHOLE)[tool][0])
    assert (mentions(corpus), corpus.report.findings) == ([(TEXT, "NAME")], {Finding.OTHER_VERSION: 1})


@pytest.mark.parametrize("tool", TOOLS)
def test_annotators_who_differ_are_refused_until_one_is_preferred(read, tool):
    files, second = exports(WHOLE, SURNAME)[tool]
    with pytest.raises(FinerError, match=f"'{second}' marked this note differently.*--annotator"):
        read(files)
    assert mentions(read(files, annotators=(second.upper(),))) == [("Vask", "NAME")]
    with pytest.raises(FinerError, match="annotated nothing here"):
        read(files, annotators=("nobody", second))


def test_the_order_of_preference_decides_and_other_annotators_notes_stay(read):
    export = prodigy(TEXT, WHOLE, _annotator_id="ann") + prodigy(TEXT, SURNAME, _annotator_id="bo")
    files = {"a": export + prodigy("Zoë Quorn.", WHOLE, _annotator_id="cy")}
    assert [text for text, _ in mentions(read(files, annotators=("bo", "ann")))] == ["Vask", "Zoë Quorn."]
    assert [text for text, _ in mentions(read(files, annotators=("ann", "bo")))] == [TEXT, "Zoë Quorn."]


def test_an_annotators_last_version_stands(read):
    assert mentions(read({"a": prodigy(TEXT, WHOLE) + prodigy(TEXT, SURNAME)})) == [("Vask", "NAME")]


@pytest.mark.parametrize(
    "files",
    [
        label_studio((SURNAME, {"completed_by": 2, "ground_truth": True}), (WHOLE, {"completed_by": "ann"})),
        {"a": prodigy(TEXT, SURNAME, _view_id="review") + prodigy(TEXT, WHOLE, _session_id="ann")},
    ],
)
def test_a_curated_version_comes_before_a_preferred_one(read, files):
    assert mentions(read(files, annotators=("ann",))) == [("Vask", "NAME")]


def test_a_note_that_one_annotator_never_opened_is_no_disagreement(read):
    files = exports([], SURNAME)["doccano"][0]
    assert mentions(read(files, keep_empty=True, annotators=("ann",))) == [("Vask", "NAME")]


def test_a_submitted_version_without_mentions_is_a_disagreement(read):
    with pytest.raises(FinerError, match="differently"):
        read(exports([], SURNAME)["label-studio"][0])


def test_an_inception_project_gives_its_curated_and_annotated_notes_and_nothing_else(read):
    project = {
        "exportedproject.json": "{}",
        "source/uploaded.jsonl": JSONL,
        "annotation/n1.txt/ann.tsv": webanno(TEXT, WHOLE),
        "annotation/n1.txt/bo.tsv": webanno(TEXT, [Span(0, 5, "NAME")]),
        "curation/n1.txt/CURATION_USER.tsv": webanno(TEXT, SURNAME),
        "annotation/n2.txt/INITIAL_CAS.tsv": webanno("Suggested.", WHOLE),
        "annotation/n3.txt/ann.tsv": webanno("Zoë Quorn.", WHOLE),
    }
    corpus = read({"project.zip": zipped(project)})
    assert [d.id for d in corpus.documents] == ["n3", "n1"]
    assert [text for text, _ in mentions(corpus)] == ["Zoë Quorn.", "Vask"]


def test_two_patients_notes_that_read_alike_are_not_versions_of_one(read):
    export = prodigy(TEXT, WHOLE, patient="p") + prodigy(TEXT, WHOLE, patient="q")
    assert [d.patient for d in read({"a": export}).documents] == ["p", "q"]
