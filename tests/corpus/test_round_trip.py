import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.corpus.reading import read_corpus
from finer_core.text.spans import Document, Span
from tests.corpus.writers import WRITERS

TYPES = ("NAME", "B-cell", "Dosis_µg")
words = st.text('ab#"é\u0301🙂-', min_size=1, max_size=4)
gaps = st.sampled_from(["", " ", "\n", "\r\n", "\t", "\u2028", "\x85"])
stretches = st.tuples(st.lists(words, min_size=1, max_size=3), st.sampled_from([*TYPES, None]), gaps)
notes = st.lists(stretches, min_size=1, max_size=8)


def build(note):
    text, spans = "", []
    for tokens, name, gap in note:
        marked = " ".join(tokens)
        if name:
            spans.append(Span(len(text), len(text) + len(marked), name))
        text += marked + gap
    return text, tuple(spans)


def read_and_convert(files):
    """Read `files`, and check that converting them and reading the result changes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_bytes(text.encode())
        documents = read_corpus(folder).documents
        write_jsonl(Path(folder, "out"), documents)
        assert read_corpus(Path(folder, "out")).documents == documents
    return documents


@given(st.lists(notes, min_size=1, max_size=3), st.sampled_from([None, "p 1"]))
@example([[(["🙂", "a"], None, ""), (["b-a"], "NAME", ""), (["b"], None, "")]], None)
def test_written_documents_are_read_back_unchanged(many, patient):
    documents = tuple(
        Document(f"n{n}", *build(note), frozenset(TYPES), patient) for n, note in enumerate(many)
    )
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(Path(folder, "a"), documents)
        assert read_corpus(Path(folder, "a")).documents == documents


@given(notes)
def test_brat_keeps_its_spans_through_conversion(note):
    text, spans = build(note)
    ann = "".join(f"T{n}\t{s.type} {s.start} {s.end}\t{text[s.start : s.end]}\n" for n, s in enumerate(spans))
    assume(spans)
    [document] = read_and_convert({"a.txt": text, "a.ann": ann})
    assert (document.text, document.spans) == (text, spans)


@given(notes, st.sampled_from(["BIIB", "BIES", "BILU"]), st.sampled_from([" ", "\t", "\tNN\t"]))
def test_conll_keeps_its_spans_through_conversion(note, scheme, separator):
    note = [([token.replace('"', "'") for token in tokens], name, " ") for tokens, name, _ in note]
    lines = []
    for tokens, name, _ in note:
        roles = scheme[0] + scheme[1] * (len(tokens) - 2) + scheme[2] if len(tokens) > 1 else scheme[3]
        tags = [f"{role}-{name}" if name else "O" for role in roles]
        lines += map(separator.join, zip(tokens, tags, strict=True))
    [document] = read_and_convert({"a.conll": "\n".join(lines)})
    text, spans = build(note)
    assert (document.text, document.spans) == (text.rstrip(), spans)


@pytest.mark.parametrize("tool", WRITERS)
@settings(max_examples=25)
@given(notes)
def test_each_tools_export_keeps_its_spans_through_conversion(tool, note):
    if tool in ("doccano", "doccano relations", "prodigy", "spacy", "spacy document"):
        # Offsets that carry no text are told apart by the edges of words, so no shift may reach the next.
        note = [([f"{'a' * 20}{token}b" for token in tokens], name, gap or " ") for tokens, name, gap in note]
    text, spans = build(note)
    assume(spans)
    [document] = read_and_convert({"a": WRITERS[tool](text, spans)})
    assert placed(document.text, document.spans) == placed(text, spans)


def placed(text, spans):
    """The note with its spans in line. Some formats do not keep which white space parts two words."""
    for span in reversed(spans):
        text = f"{text[: span.start]}<{span.type}:{text[span.start : span.end]}>{text[span.end :]}"
    return text.split()
