"""A site's rules file, its vocabularies, and what each does to a note."""

import re

import pytest

from finer_core.clinical.annotation import NOBODY
from finer_core.clinical.rules import Site, load_rules
from finer_core.clinical.surrogates import SurrogateKey
from finer_core.errors import FinerError
from finer_core.inference.pipeline import TagOptions, finish_whole
from finer_core.text.spans import Entity

VOCABULARY = '[[vocabularies]]\ntypes = ["X"]\nsystem = "s"\nfiles = ["codes.csv"]\n'
CODES = """code,name,synonyms
1,Kidney failure,"Failure, kidney|ESRD"
2,Multiple sclerosis,MS
3,Mitral stenosis,
4,Hemolytic anemia,
5,Type 1 diabetes mellitus,
"""


def answer(folder, rules, text, *marked, files=(), **options):
    """Finish `text` under `rules`, with each of the `marked` strings as the model's entity of type X."""
    for name, content in {"rules.toml": rules, **dict(files)}.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    entities = sorted(
        Entity(*m.span(), "X", 1) for each in marked for m in re.finditer(re.escape(each), text)
    )
    return finish_whole(
        text, entities, TagOptions(**options), Site(load_rules(folder / "rules.toml")), NOBODY
    )


def codes(folder, text, mention, *, table=CODES, rules=VOCABULARY, own=""):
    files = {"codes.csv": table, "own.csv": f"code,name\n{own}"}
    note = answer(folder, rules, text, mention, files=files, concepts=True)
    return [concept.code for concept in note.attributes[-1].concepts[:1]]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("[types.A]\nterms = [\n  'a',\n]\npaterns = []", "line 5: types.A.paterns: no such key"),
        ("[types.A]\npatterns = [\n  'a',\n  '(?<=a)b',\n]", "line 4: types.A.patterns: not an RE2 pattern"),
        ("[types.A]\n\npatterns = ['a*']", "line 3: types.A.patterns: the pattern matches an empty text"),
        ("# ours\n[types.A]\nredact = 'drop'", "line 3: types.A.redact: Input should be 'keep'"),
        ("[types.A]\nterm_files = ['gone.txt']", "line 2: types.A.term_files: there is no file"),
        ('[types.A]\npatterns = ["\\d"]', r"not valid TOML.*line 2.*single quotes"),
        ("\n[[vocabularies]]\ntypes = ['X']\nsystem = 's'", "line 2: vocabularies.files: Field required"),
        (" \n", "is empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, rules, message):
    with pytest.raises(FinerError, match=message):
        answer(tmp_path, rules, "")


def test_terms_patterns_and_allow_lists_find_and_release(tmp_path):
    rules = "[types.X]\nallow = ['Parkinson disease']\n[types.WARD]\nterm_files = ['wards.txt']\n"
    rules += "patterns = ['(?i)bay (?P<entity>\\d+)']"
    text = "Ñu Parkinson has PARKINSON  disease. ELM\nWing, Bay 12; not Elmwood."

    note = answer(
        tmp_path, rules, text, "Parkinson", "PARKINSON", files={"wards.txt": "Elm wing\n"}, assertions=True
    )

    assert [(e.text, a.source) for e, a in zip(note.entities, note.attributes, strict=True)] == [
        ("Parkinson", "model"),
        ("ELM\nWing", "term"),
        ("12", "pattern"),
    ]


def test_a_pattern_that_would_hang_a_backtracking_engine_finishes(tmp_path):
    note = answer(tmp_path, "[types.A]\npatterns = ['(a+)+b']", "a" * 50_000 + " aab", assertions=True)

    assert [entity.text for entity in note.entities] == ["aab"]


def test_a_site_extends_the_english_lists_or_replaces_them(tmp_path):
    rules = "[cues.absent]\nbefore = ['niega']\n[headings]\nfamily_history = ['antecedentes familiares']"
    text = "Niega tos. Denies fiebre.\nAntecedentes familiares: asma"

    def said(rules):
        note = answer(tmp_path, rules, text, "tos", "fiebre", "asma", assertions=True)
        return [(a.assertion.certainty, a.assertion.subject) for a in note.attributes]

    assert said(rules) == [("absent", "patient"), ("absent", "patient"), ("present", "other")]
    assert said(f"english = false\n{rules}")[:2] == [("absent", "patient"), ("present", "patient")]


def test_the_hash_follows_a_file_that_the_rules_name(tmp_path):
    (tmp_path / "rules.toml").write_text("[types.A]\nterm_files = ['a.txt']")
    hashes = set()
    for terms in ("gout", "asthma", "gout"):
        (tmp_path / "a.txt").write_text(terms)
        hashes.add(load_rules(tmp_path / "rules.toml").hash)

    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("text", "mention", "expected"),
    [
        ("renal failures", "renal failures", ["1"]),
        ("Haemolytic anaemia", "Haemolytic anaemia", ["4"]),
        ("hemolitic anemia", "hemolitic anemia", ["4"]),
        ("Has MS.", "MS", ["2"]),
        ("Mitral stenosis (MS) was seen. The MS is mild.", "MS", ["3"]),
        ("fractured wrist", "fractured wrist", []),
        ("type 1 diabetes", "type 1 diabetes", ["5"]),
        ("type 2 diabetes mellitus", "type 2 diabetes mellitus", []),
        ("ESR", "ESR", []),
    ],
)
def test_a_mention_gets_its_concept_or_none(tmp_path, text, mention, expected):
    assert codes(tmp_path, text, mention) == expected


def test_an_entity_in_brackets_stands_for_the_one_before_whatever_its_letters(tmp_path):
    text = "Has mitral stenosis (XQ). The XQ is mild."

    note = answer(
        tmp_path, VOCABULARY, text, "mitral stenosis", "XQ", files={"codes.csv": CODES}, concepts=True
    )

    assert [each.concepts[0].code for each in note.attributes] == ["3"] * 3


def test_the_sites_own_name_goes_before_the_vocabularys(tmp_path):
    assert codes(tmp_path, "MS", "MS", rules=f"{VOCABULARY}own_names = ['own.csv']", own="3,MS") == ["3"]


@pytest.mark.parametrize(
    "table",
    [
        CODES.encode("utf-16"),
        b"\xef\xbb\xbf" + CODES.replace("\n", "\r\n").encode(),
        "Our list\n\nName;Code\nMultiple sclerosis;2\n",
        "2\tMultiple sclerosis\tMS\tC10.114\n",
        "concept_id\tconcept_name\tdomain_id\tconcept_code\n374919\tMultiple sclerosis\tCondition\t2\n",
    ],
    ids=["UTF-16", "from Windows", "with a title", "bare", "OMOP's"],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, table):
    assert codes(tmp_path, "multiple sclerosis", "multiple sclerosis", table=table) == ["2"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("code,name\n1,Failure, kidney\n", "line 2: has more cells"),
        ("code,name\n1,Gout\n1.23E+17,Asthma\n", "line 3: a spreadsheet has rounded"),
        ("1,Gout\n", "neither a heading row nor tabs"),
        ("code,name\n", "holds no concept"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, table, message):
    with pytest.raises(FinerError, match=message):
        codes(tmp_path, "a", "a", table=table)


@pytest.mark.parametrize("secret", [bytes(range(31)), b"a" * 40, b"-----BEGIN " + bytes(range(40))])
def test_a_weak_key_or_one_with_another_job_is_refused(tmp_path, secret):
    (tmp_path / "key").write_bytes(secret)

    with pytest.raises(FinerError, match="urandom"):
        SurrogateKey.read(tmp_path / "key")
