"""Counts as the corpora's own files give them."""

import pytest

from finer_core.corpus.reading import survey_corpus
from finer_core.corpus.report import Finding
from finer_core.errors import FinerError

# Documents, types, mentions, and the mentions of one type.
WHOLE = {
    "bionlp13cg/train.tsv": (3033, 16, 10826, "Multi-tissue_structure", 416),
    "bionlp13cg/devel.tsv": (1003, 16, 3616, "Anatomical_system", 3),
    "bionlp13cg/test.tsv": (1906, 16, 6881, "Cell", 1013),
    "bc5cdr/train.tsv": (4560, 2, 9385, "Disease", 4182),
    "bc5cdr/devel.tsv": (4581, 2, 9593, "Disease", 4246),
    "bc5cdr/test.tsv": (4797, 2, 9809, "Disease", 4424),
    "ncbi-disease/train.tsv": (5424, 1, 5134, "Disease", 5134),
    "ncbi-disease/devel.tsv": (923, 1, 787, "Disease", 787),
    "ncbi-disease/test.tsv": (940, 1, 960, "Disease", 960),
    "jnlpba/devel.tsv": (200, 5, 4551, "protein", 2466),
    "jnlpba/test.tsv": (404, 5, 8662, "protein", 5067),
    "medmentions/mm_ner_sts.dev.conll": (878, 125, 66904, "T080", 6243),
    "medmentions/mm_ner_sts.test.conll": (879, 124, 66592, "UnknownType", 547),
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


@pytest.mark.parametrize(
    "name", ["formats/webanno-tsv/coref.tsv", "formats/prodigy", "formats/doccano", "ncbi-disease/pubtator"]
)
def test_other_tools_exports_are_refused_not_misread(corpora, name):
    with pytest.raises(FinerError):
        survey_corpus(corpora / name)
