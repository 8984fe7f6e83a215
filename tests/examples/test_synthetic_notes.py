import re

from finer.demo.notes import TASKS, generate
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.corpus.reading import read_corpus


def marked(notes, name):
    return {note.text[s.start : s.end].lower() for note in notes for s in note.spans if s.type == name}


def test_a_seed_fixes_the_notes_and_other_seeds_share_no_patient():
    notes, others = generate(30, seed=1, split="train"), generate(30, seed=2, split="train")
    assert notes == generate(40, seed=1, split="train")[:30]
    assert not {note.text for note in notes} & {note.text for note in others}
    assert not {note.patient for note in notes} & {note.patient for note in others}


def test_test_names_and_drugs_never_occur_in_training():
    training = [note for seed in range(4) for note in generate(1000, seed=seed, split="train")]
    seen = set(re.findall(r"\w+", " ".join(note.text for note in training).lower()))
    test = generate(1000, seed=0, split="test")
    for name in ("NAME", "DRUG"):
        words = {word for mention in marked(test, name) for word in mention.split()}
        assert len(words) > 80 and not words & seen
    assert not marked(test, "HOSPITAL") & marked(training, "HOSPITAL")
    assert marked(test, "DISEASE") > marked(training, "DISEASE")


def test_notes_are_synthetic_fully_annotated_and_need_no_repair(tmp_path):
    notes = generate(300, seed=0, split="test")
    write_jsonl(tmp_path / "notes.jsonl", notes)
    corpus = read_corpus(tmp_path / "notes.jsonl")
    assert list(corpus.documents) == notes and not corpus.report.findings
    assert corpus.types == {name for task in TASKS for name in task}
    assert min(corpus.report.mentions.values()) > 200
    assert all(note.id.startswith("synthetic-") and note.types == corpus.types for note in notes)
