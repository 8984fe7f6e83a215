"""Counts as the corpora's own files give them."""

import pytest

from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import read_corpus, survey_corpus
from finer_core.corpus.report import Finding
from finer_core.corpus.selection import load_selected
from finer_core.errors import FinerError
from tests.corpus.samples import mentions

# Documents, types, mentions, and the mentions of one type.
WHOLE = {
    "bionlp13cg/train.tsv": (3033, 16, 10826, "Multi-tissue_structure", 416),
    "bionlp13cg/devel.tsv": (1003, 16, 3616, "Anatomical_system", 3),
    "bionlp13cg/test.tsv": (1906, 16, 6881, "Cell", 1013),
    "bc5cdr/train.tsv": (4560, 2, 9385, "Disease", 4182),
    "bc5cdr/devel.tsv": (4581, 2, 9593, "Disease", 4246),
    "ncbi-disease/train.tsv": (5424, 1, 5134, "Disease", 5134),
    "ncbi-disease/devel.tsv": (923, 1, 787, "Disease", 787),
    "ncbi-disease/test.tsv": (940, 1, 960, "Disease", 960),
    "jnlpba/devel.tsv": (200, 5, 4551, "protein", 2466),
    "jnlpba/test.tsv": (404, 5, 8662, "protein", 5067),
    "medmentions/mm_ner_sts.dev.conll": (878, 125, 66904, "T080", 6243),
    "bc5cdr/pubtator/CDR_TrainingSet.PubTator.txt": (500, 2, 9385, "Disease", 4182),
    "bc5cdr/pubtator/CDR_DevelopmentSet.PubTator.txt": (500, 2, 9591, "Disease", 4244),
    "bc5cdr/pubtator/CDR_TestSet.PubTator.txt": (500, 2, 9809, "Disease", 4424),
    "bc5cdr/bioc/CDR_sample.gold.PubTator": (50, 2, 934, "Disease", 424),
    "ncbi-disease/pubtator/NCBItrainset_corpus.txt": (593, 4, 5145, "Modifier", 1289),
    "ncbi-disease/pubtator/NCBIdevelopset_corpus.txt": (100, 4, 787, "Modifier", 214),
    "ncbi-disease/pubtator/NCBItestset_corpus.txt": (100, 4, 960, "Modifier", 264),
    "meddocan/train.tar.gz": (500, 21, 11333, "FECHAS", 1231),
    "meddocan/dev.tar.gz": (250, 22, 5801, "FECHAS", 724),
    "meddocan/test.tar.gz": (250, 21, 5661, "FECHAS", 611),
}


@pytest.mark.parametrize("name", WHOLE)
def test_every_mention_is_kept(corpora, name):
    documents, types, total, label, count = WHOLE[name]
    report = survey_corpus(corpora / name)
    assert (report.documents, len(report.labels), report.mentions.total()) == (documents, types, total)
    assert report.mentions[label] == count
    assert Finding.OFFSETS not in report.findings


def test_every_maccrobat_mention_is_kept_or_accounted_for(corpora):
    report = survey_corpus(corpora / "maccrobat/maccrobat.tar.gz")
    assert (report.documents, len(report.labels), report.marked.total()) == (200, 41, 25189)
    dropped = {finding.name: n for finding, n in report.findings.items() if finding.action == "dropped"}
    assert dropped == {"NESTED": 343, "SAME_EXTENT": 122, "DUPLICATE": 5, "CROSSING": 1}
    assert report.findings[Finding.SPLIT] == 39
    assert report.mentions.total() == 25189 + 39 - sum(dropped.values())


def test_one_type_of_maccrobat_needs_no_map(corpora):
    corpus = load_selected(corpora / "maccrobat/maccrobat.tar.gz", covers=["Medication"])
    assert (len(corpus.documents), corpus.types) == (200, {"Medication"})
    assert (len(corpus.report.left_out), corpus.report.left_out.total()) == (40, 25189 - 1080)


# Documents, mentions marked, mentions kept, and what was repaired or dropped.
SAMPLES = {
    "label-studio/348.json": (1, 38, 38, {"TRIMMED": 1}),
    "doccano/sequence_labeling/example.jsonl": (1, 1, 1, {"UNTOUCHED": 1, "BLANK_NOTE": 1}),
    "doccano/sequence_labeling/example_overlapping.jsonl": (1, 2, 1, {"DUPLICATE": 1}),
    "doccano/relation_extraction/example.jsonl": (1, 4, 4, {}),
    "doccano/medkit/sequence_labeling.jsonl": (1, 2, 2, {}),
    "doccano/medkit/relation_extraction.jsonl": (1, 2, 2, {}),
    "doccano/medkit/relation_extraction_wrong_character.jsonl": (1, 2, 2, {"BROWSER_OFFSETS": 1}),
    "prodigy/annotations.jsonl": (149, 466, 466, {}),
    "medcattrainer/deid_train_data.json": (60, 385, 385, {}),
    "medcattrainer/medcat_trainer_export_FAKE_CONCEPTS.json": (3, 8, 8, {"TRIMMED": 3}),
    "medcattrainer/supervised_mct_export.json": (5, 14, 14, {"END_SHORT": 1}),
    "spacy/ner-token-per-line.json": (1, 7, 7, {}),
    "spacy/ner-token-per-line-conll2003.iob": (1, 7, 7, {}),
    "flair/NER-de-train.tsv": (2, 5, 5, {}),
    "flair/train.conllu": (4, 11, 11, {}),
    "flair/train.conllup": (5, 14, 14, {}),
    "bioc/everything.xml": (2, 5, 4, {"DUPLICATE": 1}),
    "bioc/everything.json": (2, 5, 4, {"DUPLICATE": 1}),
    "cassis/cas_with_smileys.xmi": (1, 5, 5, {}),
    # 76 tokens, of which two pairs are one mention each.
    "webanno-tsv/coref.tsv": (1, 74, 74, {}),
    "webanno-tsv/testCrossSentenceSpanWithFeatureValue.tsv": (1, 1, 1, {}),
    "webanno-tsv/testMultiTokenSpanWithFeatureValue.tsv": (1, 1, 1, {}),
    "webanno-tsv/testMultiTokenStackedSpanWithFeatureValue.tsv": (1, 2, 1, {"SAME_EXTENT": 1}),
    "webanno-tsv/testSubMultiTokenSpanWithFeatureValue.tsv": (
        1,
        12,
        1,
        {"BLANK_SPAN": 3, "CROSSING": 3, "NESTED": 5},
    ),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_mention_of_a_tools_sample_is_kept_or_accounted_for(corpora, name):
    report = survey_corpus(corpora / "formats" / name)
    changed = {finding.name: n for finding, n in report.findings.items() if finding.action != "kept"}
    assert (report.documents, report.marked.total(), report.mentions.total(), changed) == SAMPLES[name]


@pytest.mark.parametrize(
    ("name", "text", "marked"),
    [
        ("testSentenceId", "He loves her .\nShe loves him not .", []),
        ("testSentenceWithEmoji", "I like it 😊 .", ["😊"]),
        ("testSentenceWithLineBreak", "This is\na test .", ["This"]),
        ("testSentenceWithTab", "This is\ta test .", ["This"]),
        ("testTokenBoundedSpanWithSpecialSymbolsValue", "This is a test .", ["This", "is", "a", "test", "."]),
    ],
)
def test_webanno_samples_without_usable_labels_are_read_by_layer(corpora, name, text, marked):
    options = ReadOptions(layers=("Span",), keep_empty=True)
    corpus = read_corpus(corpora / f"formats/webanno-tsv/{name}.tsv", options=options)
    assert (corpus.documents[0].text, mentions(corpus)) == (text, [(each, "Span") for each in marked])


def test_bc5cdr_is_the_same_in_bioc_as_in_pubtator(corpora):
    bioc, pubtator = (
        read_corpus(corpora / f"bc5cdr/bioc/CDR_sample.gold.{s}") for s in ("BioC.xml", "PubTator")
    )
    assert bioc.documents == pubtator.documents
    assert [d.details for d in bioc.documents] == [d.details for d in pubtator.documents]


def test_meddocan_is_the_same_in_xml_as_in_brat(corpora):
    brat = {d.id: (d.text, d.spans) for d in read_corpus(corpora / "meddocan/dev.tar.gz").documents}
    xml = read_corpus(corpora / "meddocan/xml")
    assert (len(xml.documents), xml.report.mentions.total()) == (20, 455)
    assert all((d.text, d.spans) == brat[d.id] for d in xml.documents)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("formats/label-studio/chart-review/labelstudio-export.json", "record 1: .*no offsets"),
        ("formats/cassis/data.json", "UIMA JSON, which FINER does not read"),
        ("asq-phi/synthetic_clinical_queries.txt", "not in a format"),
    ],
)
def test_what_gives_no_offsets_or_is_in_another_format_is_refused(corpora, name, cause):
    with pytest.raises(FinerError, match=cause):
        survey_corpus(corpora / name)
