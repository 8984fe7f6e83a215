import pytest

from finer_core.corpus.reading import stream_corpus
from finer_core.corpus.report import Finding, Report
from finer_core.errors import FinerError
from finer_core.text.spans import Span
from tests.corpus.samples import mentions, record

SHIFTED = [
    ("Seen today.\r\nOriel Vask", 12, "a Windows line end as one"),
    ("Seen today.\nOriel Vask, 40", 13, "each line end as two"),
    ("🙂 Oriel Vask has gout", 3, "UTF-16"),
    ("Zoë’s: Oriel Vask has gout", 10, "UTF-8"),
    ("Zoe\u0308: Oriel Vask", 5, "separate accent"),
    ("\ufeffMr Oriel Vask", 3, "no byte order mark"),
    ("🙂🙂🙂\r\nOriel Vask, 40", 7, "UTF-16 units and a Windows line end"),
]


def brat(text, *lines):
    return {"a.txt": text, "a.ann": "".join(f"T{n}\t{line}\n" for n, line in enumerate(lines))}


@pytest.mark.parametrize(("text", "start", "counting"), SHIFTED)
def test_offsets_counted_another_way_are_repaired_from_the_quote(read, text, start, counting):
    corpus = read(brat(text, f"NAME {start} {start + 10}\tOriel Vask"))
    assert mentions(corpus) == [("Oriel Vask", "NAME")]
    assert corpus.report.findings == {Finding.OFFSETS: 1}


@pytest.mark.parametrize(("text", "start", "counting"), SHIFTED)
def test_without_a_quote_they_are_refused_with_the_cause(read, text, start, counting):
    with pytest.raises(FinerError, match=counting):
        read({"a": record(text, (start, start + 10, "NAME"))})


def test_a_bom_that_the_text_has_lost_is_allowed_for(read):
    assert mentions(read(brat("Oriel Vask", "NAME 1 11\tOriel Vask"))) == [("Oriel Vask", "NAME")]


def test_a_bom_that_the_offsets_count_is_not_part_of_the_note(read):
    corpus = read({"a.txt": "\ufeffOriel Vask", "a.ann": "\ufeffT1\tNAME 1 11\tOriel Vask"})
    assert (corpus.documents[0].text, corpus.documents[0].spans) == ("Oriel Vask", (Span(0, 10, "NAME"),))


def test_the_refusal_names_the_span_that_no_way_of_counting_explains(read):
    with pytest.raises(FinerError, match=r"a\.ann line 2: span 8-12 does not match") as error:
        read(brat("A\r\nOriel Vask", "NAME 2 7\tOriel", "NAME 8 12\tQuorn"))
    assert "Quorn" not in str(error.value)


def test_edges_are_trimmed_and_parts_of_words_kept(read):
    corpus = read(brat("Mr  Vask  had zelvamol10mg", "NAME 3 9\t Vask ", "DRUG 14 22\tzelvamol", "X 2 3\t "))
    assert mentions(corpus) == [("Vask", "NAME"), ("zelvamol", "DRUG")]
    assert corpus.report.findings == {Finding.TRIMMED: 1, Finding.INSIDE_WORD: 1, Finding.BLANK_SPAN: 1}


@pytest.mark.parametrize("step", [1, -1])
def test_the_longest_of_overlapping_spans_is_kept_in_any_order(read, step):
    spans = [(0, 15, "DISEASE"), (0, 15, "DISEASE"), (0, 15, "SIGN"), (5, 9, "ORGAN"), (10, 20, "SIGN")]
    corpus = read({"a": record("left lung tumor pain", *spans[::step])})
    assert mentions(corpus) == [("left lung tumor", "DISEASE")]
    overlaps = (Finding.DUPLICATE, Finding.SAME_EXTENT, Finding.NESTED, Finding.CROSSING)
    assert corpus.report.findings == dict.fromkeys(overlaps, 1)


def test_a_label_that_is_left_out_displaces_nothing(tmp_path):
    (tmp_path / "a").write_text(record("left lung tumor", (0, 15, "DISEASE"), (5, 9, "Part")))
    rename = {"DISEASE": None, "Part": "ORGAN"}
    [entry] = stream_corpus(tmp_path / "a", Report(), relabel=rename.get)
    assert entry.document.spans == (Span(5, 9, "ORGAN"),)


def test_pieces_become_mentions_unless_only_white_space_parts_them(read):
    corpus = read(
        brat("Oriel\nVask: left, sore arm", "NAME 0 5;6 10\tOriel Vask", "PART 12 16;23 26\tleft arm")
    )
    assert mentions(corpus) == [("Oriel\nVask", "NAME"), ("left", "PART"), ("arm", "PART")]
    assert corpus.report.findings == {Finding.SPLIT: 1}


def test_a_broken_brat_line_is_refused(read):
    with pytest.raises(FinerError, match="line 1: not a brat annotation"):
        read(brat("Oriel", "NAME 0\tOriel"))


@pytest.mark.parametrize("text", ["Seen.  \nBy: \nOriel Vask", "\n\nSeen.\nBy:\nOriel Vask"])
def test_white_space_that_a_note_gained_is_allowed_for(read, text):
    corpus = read(brat(text, "X 0 5\tSeen.", "NAME 10 20\tOriel Vask"))
    assert mentions(corpus) == [("Seen.", "X"), ("Oriel Vask", "NAME")]
    assert corpus.report.findings[Finding.OFFSETS] == 1


def test_an_inclusive_end_is_extended_to_the_quote(read):
    corpus = read(brat("Oriel Vask had gout", "NAME 0 9\tOriel Vask", "X 15 19\tgout"))
    assert mentions(corpus) == [("Oriel Vask", "NAME"), ("gout", "X")]
    assert corpus.report.findings == {Finding.END_SHORT: 1}


def test_a_note_with_an_empty_ann_is_learnt_from_only_on_request(read):
    files = brat("Oriel", "NAME 0 5\tOriel") | {"b.txt": "Zoë Quorn", "b.ann": ""}
    assert read(files).report.findings == {Finding.UNTOUCHED: 1}
    assert [d.id for d in read(files).documents] == ["a"]
    assert [d.id for d in read(files, keep_empty=True).documents] == ["a", "b"]
