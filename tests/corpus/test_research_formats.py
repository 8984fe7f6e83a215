"""Hugging Face's and spaCy's JSON, BioC and UIMA XMI."""

import json

import pytest
from typer.testing import CliRunner

from finer.cli.data import app
from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from finer_core.text.spans import Span
from tests.corpus.samples import MENTIONS, NOTE, mentions, zipped
from tests.corpus.writers import SPANS, bioc, bioc_xml, dumps, xmi

VASK = [("Vask", "NAME")]
PAIR = ["Vask is well", {"entities": [[0, 4, "NAME"]]}]
DRUG = '<own:Drug xmi:id="3" sofa="1" begin="27" end="35" kind="brand" negated="false"/>'


def annotation(offset, text, **infons):
    locations = [{"offset": offset, "length": len(text)}]
    return {"infons": infons or {"type": "NAME"}, "text": text, "locations": locations}


@pytest.mark.parametrize(
    "export",
    [
        dumps(
            {
                "tokens": ["Vask", "is"],
                "pos_tags": [7, 3],
                "labels": ["B-X", "O"],
                "ner_tags": ["U-NAME", "O"],
            }
        ),
        dumps([{"words": [], "ner": []}, {"words": ["Vask"], "ner": ["NAME"]}]),
        dumps({"text": ["Vask", "is"], "labels": ["B-NAME", "O"]}),
        dumps(PAIR) + dumps(["Well", {"entities": []}]),
        dumps({"classes": ["NAME"], "annotations": [None, PAIR, ["Unseen", {"entities": []}]]}),
        dumps({"text": "Vask", "ents": [{"start": 0, "end": 4, "label": "NAME"}], "spans": {}}),
        dumps({"passages": [{"offset": 9, "text": "Vask", "annotations": [annotation(9, "Vask")]}]}),
        dumps({"PubTator3": json.loads(bioc("Vask", [Span(0, 4, "NAME")]))["documents"]}),
    ],
    ids=lambda export: export[:25],
)
def test_the_layouts_of_each_format_are_read(read, export):
    assert mentions(read({"a.json": export})) == VASK


def test_a_datasets_numbered_tags_are_read_by_their_names(tmp_path):
    (tmp_path / "train.json").write_text(dumps({"mots": ["Vask", "is"], "ner_tags": [1, 0]}))
    (tmp_path / "dataset_info.json").write_text('{"features": {}}')
    options = ["--tag-names", "['O', 'B-NAME']", "--text-column", "mots"]
    record = json.loads(CliRunner().invoke(app, ["convert", str(tmp_path), *options]).stdout)
    assert (record["text"], record["spans"]) == ("Vask is", [{"start": 0, "end": 4, "type": "NAME"}])


def test_a_spacy_paragraph_with_an_unknown_tag_is_not_learned_from(read):
    tokens = [[{"orth": "Vask", "ner": "U-NAME"}], [{"orth": "Quorn", "ner": "-"}]]
    corpus = read({"a": dumps({"paragraphs": [{"sentences": [{"tokens": each}]} for each in tokens]})})
    assert (mentions(corpus), corpus.report.findings) == (VASK, {Finding.PARTLY_TAGGED: 1})


def test_bioc_mentions_are_placed_whichever_level_holds_them(read):
    sentences = [{"offset": 100, "text": "See Oriel"}, {"offset": 110, "text": "Vask."}]
    passages = [
        {
            "offset": 0,
            "text": "Zoë took ASA",
            "annotations": [annotation(10, "ASA", type="DRUG", MESH="D1|D2")],
        },
        {"offset": 100, "sentences": sentences, "annotations": [annotation(104, "Oriel Vask")]},
    ]
    corpus = read({"a": dumps({"id": "n1", "passages": passages, "annotations": [annotation(0, "Zoë")]})})
    assert mentions(corpus) == [("Zoë", "NAME"), ("ASA", "DRUG"), ("Oriel\nVask", "NAME")]
    assert [details.codes for details in corpus.documents[0].details.values()] == [("D1", "D2")]


def test_bioc_asks_which_infon_holds_the_label(read):
    marked = [annotation(0, "Vask", kind="NAME", by="ann")]
    files = {"a": dumps({"passages": [{"offset": 0, "text": "Vask", "annotations": marked}]})}
    with pytest.raises(FinerError, match=r"annotation 1: .*--tag-column"):
        read(files)
    assert mentions(read(files, tag_column="Kind")) == VASK


def test_xmi_asks_which_layer_holds_the_labels(read):
    relation = '<own:Takes xmi:id="4" sofa="1" begin="27" end="35" Governor="10" Dependent="3" how="oral"/>'
    assert mentions(read({"a": xmi(NOTE, [], DRUG + relation)})) == [("zelvamol", "brand")]
    files = {"a": xmi(NOTE, SPANS[:1], DRUG)}
    with pytest.raises(FinerError, match=r"any of NamedEntity\.value, Drug\.kind\. Choose with --layer"):
        read(files)
    assert mentions(read(files, layers=("NamedEntity.value", "drug"))) == [MENTIONS[0], ("zelvamol", "Drug")]


def test_xmi_takes_only_what_a_person_marked_in_the_notes_view(read):
    more = DRUG.replace("kind", 'inception_internal_predicted="true" kind')
    export = xmi(NOTE, SPANS, f'{more}<cas:View sofa="1" members="3 10"/>').replace("Seen ", "Seen&#12;")
    corpus = read({"a": export}, layers=("NamedEntity.value", "Drug"))
    assert (mentions(corpus), corpus.report.findings) == (MENTIONS[:1], {Finding.PREDICTED: 1})


def test_of_a_projects_xmi_the_curated_version_is_read(read):
    versions = {"annotation/n1.txt/ann": SPANS[:1], "curation/n1.txt/CURATION_USER": SPANS}
    files = {
        f"{name}.zip": zipped({"x.xmi": xmi(NOTE, spans), "TypeSystem.xml": "<typeSystemDescription/>"})
        for name, spans in versions.items()
    }
    corpus = read(files)
    assert (mentions(corpus), corpus.documents[0].id) == (MENTIONS, "n1")


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (dumps({"tokens": ["Secret"], "ner_tags": [1]}), "line 1: has a number .*--tag-names"),
        (dumps({"tokens": ["Secret", "is"], "ner_tags": ["O"]}), "line 1: has 2 tokens but 1 tags"),
        (dumps({"tokens": ["Secret"], "tags": ["NN"], "labels": ["O"]}), "2 flat lists .*--tag-column"),
        (dumps({"mots": ["Secret"], "classes": ["B-NAME"]}), "no flat lists .*--text-column"),
        (dumps({"tokens": ["s3://notes/Secret.txt"], "ner_tags": ["O"]}), "holds links"),
        (dumps([PAIR, ["Secret"]]), "record 2: not a pair"),
        (dumps([[" Secret has gout", {"entities": [[0, 6, "A"], [11, 15, "A"]]}]]), "no white space before"),
        (dumps([["Secret", {"cats": {}}]]), '"entities" is missing'),
        (dumps([["Secret", {"entities": ["U-NAME"]}]]), "by their offsets"),
        (
            bioc_xml("Secret", [Span(0, 6, "A")]).replace('"6"', '"3"'),
            "line 3, passage 1, annotation 1: span",
        ),
        (bioc_xml("Secret", []).replace("'BioC.dtd'", "'a' [<!ENTITY e 'Secret'>]"), "never expands"),
        (bioc_xml("Secret", [])[:-5], "not valid XML"),
        (xmi("Secret", [Span(0, 6, "A")]).replace("Secret", "A Secret"), "line 4: the note is not as long"),
        (xmi("Secret", [], DRUG), "line 5: begin and end"),
        (xmi("Secret", []).replace("sofaString", "sofaURI"), "has 0 texts"),
    ],
    ids=range(15),
)
def test_an_export_that_cannot_be_used_is_refused_with_the_cause_and_no_text(read, export, cause):
    with pytest.raises(FinerError, match=cause) as error:
        read({"a": export})
    assert "Secret" not in str(error.value)
