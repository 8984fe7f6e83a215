import pytest

from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from tests.corpus.samples import CONLL, MENTIONS, mentions


def rows(tokens, tags):
    return "".join(f"{token} {tag}\n" for token, tag in zip(tokens.split(), tags.split(), strict=True))


@pytest.mark.parametrize(
    "tags",
    [
        "B-NAME I-NAME I-NAME O B-DRUG B-DRUG",
        "I-NAME I-NAME I-NAME O I-DRUG B-DRUG",
        "B-NAME I-NAME E-NAME O S-DRUG S-DRUG",
        "B-NAME I-NAME L-NAME O U-DRUG U-DRUG",
        "B-NAME M-NAME E-NAME O S-DRUG S-DRUG",
        "I-NAME I-NAME I-NAME O E-DRUG I-DRUG",
        "b_NAME i_NAME i_name o b_DRUG b_DRUG",
        "NAME-B NAME-I NAME-I O DRUG-B DRUG-B",
    ],
)
def test_every_tag_scheme_gives_the_same_mentions(read, tags):
    corpus = read({"a": rows("Oriel van Vask took zelvamol torvexin", tags)})
    assert mentions(corpus) == [("Oriel van Vask", "NAME"), ("zelvamol", "DRUG"), ("torvexin", "DRUG")]


def test_tags_without_a_prefix_lose_no_letter(read):
    corpus = read({"a": rows("Oriel Vask at x@y 12 .", "BUYER BUYER O E-MAIL ID O")})
    assert mentions(corpus) == [("Oriel Vask", "BUYER"), ("x@y", "E-MAIL"), ("12", "ID")]


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("", "{token} NNP B-NP {tag}"),
        ("", "{n}\t{token}\t{tag}\t0-4"),
        ("", "{token}\t{tag}\t\t"),
        ("", "  {token}   {tag} "),
        ("", '"{token}"\t"{tag}"'),
        ("", "{token};{tag}"),
        ("", "{tag}\t{token}"),
        ("Token\tNER tag\n", "{token}\t{tag}"),
        ("tag,sentence,word\n", "{tag},1,{token}"),
        ("# text = Zoë Quorn\n# newdoc\n", "{token} {tag}"),
    ],
)
def test_columns_are_found_wherever_they_are(read, heading, row):
    lines = [
        line and row.format(n=n, token=line.split()[0], tag=line.split()[1])
        for n, line in enumerate(CONLL.splitlines())
    ]
    corpus = read({"a": heading + "\n".join(lines)})
    assert mentions(corpus) == MENTIONS
    assert [d.text for d in corpus.documents] == ["Zoë Quorn took zelvamol", "Oriel Vask is well"]


def test_hashes_and_quotes_are_tokens(read):
    corpus = read({"a": '#\tO\n#2\tB-ID\n"\tO\n""""\tO\n","\tO\n'})
    assert corpus.documents[0].text == '# #2 " " ,'


def test_docstart_joins_sentences_and_keeps_the_next_line(read):
    corpus = read({"a": f"-DOCSTART- (41)\n{CONLL}-DOCSTART- -X- O\n\nWell\tO\n"})
    assert [d.text for d in corpus.documents] == ["Zoë Quorn took zelvamol\nOriel Vask is well", "Well"]
    assert corpus.documents[0].id == "41"
    assert mentions(corpus) == MENTIONS


def test_a_mention_ends_with_its_sentence(read):
    corpus = read({"a": "-DOCSTART-\nOriel B-NAME\n\nVask I-NAME\n"})
    assert mentions(corpus) == [("Oriel", "NAME"), ("Vask", "NAME")]
    assert corpus.report.findings[Finding.STRAY_INSIDE] == 1


@pytest.mark.parametrize(
    ("row", "cause"), [("Secret", "1 column"), ("Secret NAME", "no B- or I- prefix"), ("Secret 0", "letter")]
)
def test_a_bad_row_is_named_by_line_without_its_token(read, row, cause):
    with pytest.raises(FinerError, match=f"line 10: .*{cause}") as error:
        read({"a": f"{CONLL}{row}\n"})
    assert "Secret" not in str(error.value)


def test_two_columns_of_plain_words_need_the_format_named(read):
    with pytest.raises(FinerError, match="--format"):
        read({"a.txt": "zelvamol DRUG\n"})
    assert mentions(read({"a.txt": "zelvamol DRUG\n"}, format="conll")) == [("zelvamol", "DRUG")]
