"""Label Studio, doccano, Prodigy and MedCATtrainer."""

import pytest

from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from finer_core.text.spans import Span
from tests.corpus.samples import mentions
from tests.corpus.writers import dumps, prodigy, region

VASK = region(0, 4, "NAME", "Vask")


def task(text, *annotations, **more):
    return {"data": {"text": text}, "annotations": list(annotations)} | more


def test_label_studio_learns_only_from_what_a_person_submitted_and_nobody_rejected(read):
    unfit = [
        {"was_cancelled": True},
        {"skipped": True},
        {"last_action": "rejected"},
        {"reviews": [{"accepted": False, "created_at": "2"}, {"accepted": True, "created_at": "1"}]},
        {"last_action": "prediction"},
    ]
    tasks = [task(f"Vask {n}", {"result": [VASK]} | state) for n, state in enumerate(unfit)]
    tasks += [task("Vask, unseen", predictions=[{"result": [VASK]}], drafts=[{"result": [VASK]}])]
    tasks += [task("Vask.", {"result": [VASK]}), task("Well.", {"result": []})]
    corpus = read({"a": dumps(tasks)})
    assert [(d.text, len(d.spans)) for d in corpus.documents] == [("Vask.", 1), ("Well.", 0)]
    counts = {Finding.REJECTED: 4, Finding.PREDICTED: 2, Finding.UNSUBMITTED: 1, Finding.NO_MENTION: 1}
    assert corpus.report.findings == counts


@pytest.mark.parametrize("start", [2, 3], ids=["code points", "utf-16"])
@pytest.mark.parametrize("quote", ["Oriel Vask", None])
def test_label_studio_offsets_after_an_emoji_count_either_way(read, start, quote):
    export = [task("🙂 Oriel Vask has gout", {"result": [region(start, start + 10, "NAME", quote)]})]
    assert read({"a": dumps(export)}).documents[0].spans == (Span(2, 12, "NAME"),)


@pytest.mark.parametrize("text", ["Oriel\nVask", r"Oriel\nVask"])
def test_label_studio_spells_a_line_break_in_a_quote_with_a_backslash(read, text):
    export = [task(text, {"result": [region(0, len(text), "NAME", r"Oriel\nVask")]})]
    assert mentions(read({"a": dumps(export)})) == [(text, "NAME")]


def test_label_studio_finds_the_note_its_id_and_its_patient_among_the_data(read):
    tasks = [
        task("", {"result": []}, id=1, data={"ward": "Fourth floor, east", "body": "Well."}),
        task("", {"result": [VASK]}, id=2, data={"ward": "4", "body": "Vask", "note_id": 9, "patient": "p"}),
    ]
    documents = read({"a": dumps(tasks)}).documents
    assert [(d.id, d.text, d.patient) for d in documents] == [("1", "Well.", None), ("9", "Vask", "p")]


def test_label_studio_keeps_the_spans_of_two_tags_that_show_one_note(read):
    results = [VASK, region(9, 13, "PROBLEM", "gout", to_name="again")]
    assert len(mentions(read({"a": dumps([task("Vask has gout", {"result": results})])}))) == 2


def test_label_studio_passes_over_what_is_said_about_a_region(read):
    about = {"id": "r", "type": "choices", "value": {"start": 0, "end": 4, "choices": ["Denied"]}}
    results = [about, VASK | {"id": "r"}, about | {"id": "s"}, {"type": "relation", "labels": ["Of"]}]
    corpus = read({"a": dumps([task("Vask", {"result": results})])})
    assert (mentions(corpus), corpus.report.findings) == ([("Vask", "NAME")], {Finding.UNLABELLED: 1})


@pytest.mark.parametrize("minimal", [False, True])
def test_a_taxonomy_labels_only_the_spans_that_have_no_other_label(read, minimal):
    paths = {(0, 4): ["Role", "Patient"], (9, 13): ["PROBLEM", "Joints"]}
    values = [{"start": start, "end": end, "taxonomy": [path]} for (start, end), path in paths.items()]
    results = [*({"type": "taxonomy", "to_name": "text", "value": value} for value in values), VASK]
    export = task("Vask has gout", {"result": results})
    if minimal:
        export = {"text": "Vask has gout", "kind": values, "label": [VASK["value"]]}
    assert mentions(read({"a": dumps([export])})) == [("Vask", "NAME"), ("gout", "Joints")]


def test_doccano_offsets_that_count_a_windows_line_end_as_one_are_repaired(read):
    corpus = read({"a": dumps({"text": "Seen today.\r\nOriel Vask", "label": [[12, 22, "NAME"]]})})
    assert mentions(corpus) == [("Oriel Vask", "NAME")]
    assert corpus.report.findings == {Finding.BROWSER_OFFSETS: 1}


def test_one_span_inside_a_word_does_not_hide_how_doccano_counted(read):
    label = [[3, 8, "NAME"], [9, 13, "NAME"], [18, 26, "DRUG"]]
    corpus = read({"a": dumps({"text": "🙂 Oriel Vask had zelvamol10mg", "label": label})})
    assert [text for text, _ in mentions(corpus)] == ["Oriel", "Vask", "zelvamol"]


def test_prodigy_learns_only_from_accepted_answers_that_mark_the_whole_text(read):
    name = [Span(0, 4, "NAME")]
    unfit = [{"answer": "reject"}, {"answer": "ignore"}, {"answer": None}, {"_view_id": "ner"}]
    unfit += [{"_view_id": "review", "view_id": "ner"}]
    lines = [prodigy(f"Vask {n}", name, **state) for n, state in enumerate(unfit)]
    lines += [prodigy("Vask.", name, meta={"patient": 7}), dumps({"text": "Well.", "answer": "accept"})]
    corpus = read({"a": "".join(lines)})
    assert [(d.text, d.patient) for d in corpus.documents] == [("Vask.", "7"), ("Well.", None)]
    counts = {Finding.REJECTED: 2, Finding.UNSUBMITTED: 1, Finding.PARTIAL: 2, Finding.NO_MENTION: 1}
    assert corpus.report.findings == counts


def test_medcattrainer_keeps_the_annotations_that_were_confirmed_or_corrected(read):
    verdicts = [{"correct": True}, {"correct": False, "alternative": True}, {"manually_created": True}]
    verdicts += [{"deleted": True}, {"killed": "true"}, {"irrelevant": 1}, {"validated": False}]
    marked = [{"cui": n, "start": 2 * n, "end": 2 * n + 1} | verdict for n, verdict in enumerate(verdicts)]
    documents = [{"name": "n1", "text": "a b c d e f g", "annotations": marked}]
    documents += [{"text": "a b c d e f unseen", "annotations": marked[-1:]}]
    corpus = read({"a": dumps({"projects": [{"documents": documents, "name": "last"}]})})
    assert mentions(corpus) == [("a", "0"), ("b", "1"), ("c", "2")]
    assert [d.id for d in corpus.documents] == ["n1"]
    assert corpus.report.findings == {Finding.REJECTED_SPAN: 3, Finding.PREDICTED: 2, Finding.UNTOUCHED: 1}


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        ([task("Secret", {"result": [{"value": {"labels": ["A"], "text": "Secret"}}]})], "no offsets"),
        ([task("Secret", {"result": [{"value": {"hypertextlabels": ["A"]}}]})], "positions in HTML"),
        ([task("/data/upload/Secret.txt", {"result": [VASK]})], "a link to its note"),
        ([task("Secret", {"result": [VASK]})], "record 1: span 0-4 does not match"),
        ([task("", {"result": []}, data={"a": "Secret", "b": "Secret"})], "which field"),
        ([task("Secret", {"result": [], "was_cancelled": "Secret"})], "neither true nor false"),
        ({"text": "Secret", "label": ["positive"]}, "sequence labelling"),
        ({"text": "Secret", "annotations": [{"start_offset": 0, "end_offset": 6, "label": 7}]}, "by name"),
        ({"projects": [{"documents": [{"annotations": []}]}]}, "document 1 of project 1: has no text"),
        ({"image": "Secret", "_view_id": "blocks", "answer": "accept"}, '"text" is missing'),
    ],
)
def test_an_export_that_cannot_be_used_is_refused_with_the_cause_and_no_text(read, export, cause):
    with pytest.raises(FinerError, match=f"line 1.*{cause}") as error:
        read({"a": dumps(export)})
    assert "Secret" not in str(error.value)


def test_an_export_that_is_cut_short_is_refused(read):
    with pytest.raises(FinerError, match="cut short"):
        read({"a": dumps([task("Vask", {"result": [VASK]})])[:-2]})
