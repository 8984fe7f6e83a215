"""Attributes, concept codes and a patient's known values, which evaluation reads."""

import pytest

from finer_core.corpus.formats.jsonl import encode_line
from finer_core.corpus.reading import read_corpus
from finer_core.errors import FinerError
from finer_core.text.spans import Details, Known, Span

BRAT = {
    "a.txt": "No gout, maybe flu, a cold.",
    "a.ann": "A1\tPOLARITY E1 NEG\nT1\tDisease 3 7\tgout\nE1\tDisease:T1 \nT2\tDisease 15 18\tflu\n"
    "M1\tSpeculation T2\nN1\tReference T2 MESH:D007251\tInfluenza, Human\nT3\tDisease 22 26\tcold\n",
}
DETAILS = {
    Span(3, 7, "Disease"): Details((("POLARITY", "NEG"),)),
    Span(15, 18, "Disease"): Details((("Speculation", "true"),), ("MESH:D007251",)),
}


def test_brats_attributes_and_codes_reach_their_spans_also_through_an_event(read):
    assert read(BRAT).documents[0].details == DETAILS


def test_canonical_jsonl_keeps_them(read):
    assert read({"b.jsonl": encode_line(read(BRAT).documents[0])}).documents[0].details == DETAILS


def test_pubtator_gives_each_of_a_mentions_concepts_and_none_for_minus_one(read):
    rows = "1|t|Gout or flu\n1\t0\t4\tGout\tDisease\tD1|D2\tgout|x\n1\t8\t11\tflu\tDisease\t-1\n"
    (document,) = read({"a.pubtator": rows}).documents
    assert document.details == {Span(0, 4, "Disease"): Details(codes=("D1", "D2"))}


def test_known_values_are_read_and_written_and_one_without_a_type_is_refused(read):
    line = (
        '{"text": "Vask", "spans": [], "known": [{"type": "ID", "text": 12}, {"type": "ID", "text": null}]}'
    )
    (document,) = read({"a.jsonl": line}).documents
    assert read({"a.jsonl": encode_line(document)}).documents[0].known == (Known("ID", "12"),)
    with pytest.raises(FinerError, match='line 1: an item of "known" has no "type"'):
        read({"a.jsonl": '{"text": "Vask", "spans": [], "known": [{"text": "Vask"}]}'})


@pytest.mark.parametrize("own", ["true", '"yes"', '["gout"]', '[{"since": 2020}]'])
def test_a_sites_own_field_called_known_is_passed_over(tmp_path, own):
    span = '{"start": 0, "end": 4, "type": "A"}'
    (path := tmp_path / "a.jsonl").write_text(f'{{"text": "gout", "spans": [{span}], "known": {own}}}')

    (note,) = read_corpus(path).documents

    assert (len(note.spans), note.known) == (1, ())
