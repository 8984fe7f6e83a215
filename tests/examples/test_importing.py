import pytest

from finer.node.annotations.importer import import_annotations
from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from tests.corpus.samples import ANN, JSONL, NOTE, record


@pytest.fixture
def add(store, tmp_path):
    def saved(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    def add_files(*texts, **options):
        paths = [saved(f"{n}.jsonl", text) for n, text in enumerate(texts)]
        options |= {name: saved(name, options[name]) for name in {"label_map", "patients"} & set(options)}
        return import_annotations(paths, store, catalogue=("NAME", "DRUG", "DATE"), **options)[0]

    return add_files


def stored(store):
    return {
        note.text.split()[0]: (sorted(note.types), [span.type for span in note.spans])
        for note in store.training() + store.holdout()
    }


def test_each_path_covers_only_its_own_types(add, store):
    add(record("Vask", (0, 4, "NAME")), record("zelvamol", (0, 8, "drug")))
    assert stored(store) == {"Vask": (["NAME"], ["NAME"]), "zelvamol": (["DRUG"], ["DRUG"])}


def test_covers_sets_the_coverage_but_never_widens_a_declared_one(add, store):
    declared = record("Well", types=["NAME", "DRUG"]) + record("Fine", types=["DRUG"])
    imported = add(JSONL + declared, covers=["name", "DATE"])
    both = (["DATE", "NAME"], ["NAME"])
    assert stored(store) == {"Zoë": both, "Oriel": both, "Well": (["NAME"], [])}
    assert imported.report.findings[Finding.LEFT_OUT] == imported.report.findings[Finding.UNCOVERED] == 1
    assert imported.coverage == {
        (frozenset({"NAME", "DATE"}), "from --covers"): 2,
        (frozenset({"NAME"}), "declared by the documents"): 1,
    }


def test_a_map_joins_and_leaves_out_labels(add, store):
    note = record("Vask Quorn ok", (0, 4, "DOCTOR"), (5, 10, "PATIENT"), (11, 13, "DATE"))
    add(note, label_map="DOCTOR,NAME\nPATIENT,NAME\nDATE,-\n")
    assert stored(store) == {"Vask": (["NAME"], ["NAME", "NAME"])}


def test_brat_notes_get_their_patients_by_file_name(store, tmp_path):
    for name, text in {"n1.txt": NOTE, "n1.ann": ANN, "patients.csv": "n1.txt,p7\n"}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    paths = [tmp_path / "n1.ann"]
    import_annotations(paths, store, catalogue=("NAME", "DRUG"), patients=tmp_path / "patients.csv")
    assert [note.patient for note in store.training() + store.holdout()] == ["p7"]


@pytest.mark.parametrize(
    ("last", "options", "cause"),
    [
        ("{", {}, r"1\.jsonl line 1"),
        (record("Vask", (0, 4, "NAMES")), {}, "nearest name is NAME"),
        (record("Vask"), {}, "--covers"),
        (record("Vask"), {"covers": ["DRUGS"]}, "--covers: DRUGS .*nearest name is DRUG"),
        (record("Vask", (0, 4, "NAME")), {"patients": "n1,p1\n"}, r"1\.jsonl line 1: .*no row"),
    ],
)
def test_one_bad_file_imports_nothing(add, store, last, options, cause):
    with pytest.raises(FinerError, match=cause):
        add(record("Quorn", (0, 5, "NAME"), id="n1"), last, **options)
    assert (stored(store), store.revision()) == ({}, 0)


@pytest.mark.parametrize("rewritten", [record("Vask", (0, 4, "NAME")) * 2, record("Vask", (0, 4, "OTHER"))])
def test_a_file_that_changes_after_its_check_is_refused(add, store, tmp_path, rewritten):
    def rewrite(stage, total):
        if stage == "Sealing":
            (tmp_path / "1.jsonl").write_text(rewritten)

    with pytest.raises(FinerError, match="changed while"):
        add(JSONL, record("Vask", (0, 4, "NAME")), progress=rewrite)
    assert store.revision() == 0


def test_an_import_is_audited_before_it_commits_and_again_after(add, store):
    seen = []
    add(JSONL, audit=lambda event, **fields: seen.append((event, fields["new"], store.revision())))
    assert seen == [("examples_adding", 2, 0), ("examples_added", 2, 1)]


def test_an_import_that_cannot_be_audited_is_not_stored(add, store):
    def full_disk(event, **fields):
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        add(JSONL, audit=full_disk)
    assert (store.revision(), stored(store)) == (0, {})
