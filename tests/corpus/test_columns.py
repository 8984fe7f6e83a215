"""Which columns of a token table are read, and when the user is asked."""

import pytest

from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from tests.corpus.samples import CONLL, CONLLU, MENTIONS, mentions

TEXTS = ["Zoë Quorn took zelvamol", "Oriel Vask is well"]


def table(row, *, outside="O", between="\n", sentences=CONLL):
    blocks = []
    for s, block in enumerate(sentences.strip().split("\n\n"), 1):
        pairs = (line.split("\t") for line in block.split("\n"))
        blocks.append(
            "".join(
                row.format(
                    s=s,
                    first=f"Sentence: {s}" * (n == 1),
                    n=n,
                    token=token,
                    lemma=token.lower(),
                    tag=outside if tag == "O" else tag,
                    label=tag[2:] or outside,
                )
                + "\n"
                for n, (token, tag) in enumerate(pairs, 1)
            )
        )
    return between.join(blocks)


@pytest.mark.parametrize(
    "content",
    [
        table("{token}\t{tag}\t_", outside="_"),
        table("{token} {label} -", outside="-"),
        table("{n}\t{token}\t{tag}\tO"),
        table("{token}\t{tag}\t{tag}"),
        table("{token}\t{tag}\tB-NP"),
        table("{token}\t{tag}\t{label}"),
        table("{token}\t{lemma}\tNN\tI-NP\t{tag}"),
        table("s{s}-t{n}\t{token}\t{tag}"),
        table("NNP {token} {tag}"),
        table("{token}, {tag}"),
        table("{s} {token} {tag}", between=""),
        "Sentence #,Word,POS,Tag\n" + table("{first},{token},NN,{tag}", between=""),
        "\tSentence #\tWord\tTag\n" + table("{s}{n}\t{first}\t{token}\t{tag}", between=""),
        "word;label;doc_id;remark\n" + table("{token};{tag};n{s};", between=""),
        "sep=;\nWard 4;;\nSent;Word;Tag\n" + table("{first};{token};{tag}").replace("\n", "\n;;\n", 1),
        table("{n}\t{token}\t\tX\t_\t_\t0\tdep\t_\tname={tag}").replace("\n", "\n\n", 1),
        "Word,Tag,Entity\n" + table("{token},VVFIN,{tag}"),
        "word\tner\tguess\n" + table("{token}\t{tag}\tB-DRUG"),
        "# global.columns = ID FORM NE OTHER\n" + table("{n}\t{token}\t{tag}\tB-X"),
        "-DOCSTART- -X- O\n" + table("{token} -X- _ {tag}"),
    ],
    ids=lambda content: content[:30],
)
def test_a_layout_that_leaves_no_doubt_is_read(read, content):
    corpus = read({"a.conll": content})
    assert ([d.text for d in corpus.documents], mentions(corpus)) == (TEXTS, MENTIONS)


@pytest.mark.parametrize(
    ("content", "asked", "options"),
    [
        (table("{n}\t{token}\t{tag}\tB-WARD"), "--tag-column 3 or --tag-column 4", {"tag_column": "3"}),
        (table("{token}\t{label}\tO", outside="_"), "--tag-column 2 or --tag-column 3", {"tag_column": "2"}),
        (table("ward\t{token}\t{tag}"), "--text-column 1 or --text-column 2", {"text_column": "2"}),
        ("word,gold,guess\n" + table("{token},{tag},B-X"), "--tag-column 2 or", {"tag_column": "Gold"}),
        ("Wort Klasse\n" + CONLL, "line 1: .*name it with --tag-column", {"tag_column": "Klasse"}),
        (
            CONLLU.replace("NE=I", "in=B-X|NE=I").replace("NE=", "name="),
            "--tag-column in or --tag-column name",
            {"tag_column": "name"},
        ),
    ],
    ids=range(6),
)
def test_a_doubt_is_refused_and_the_option_that_it_names_settles_it(read, content, asked, options):
    with pytest.raises(FinerError, match=asked) as error:
        read({"a.conll": content})
    assert "Quorn" not in str(error.value)
    assert mentions(read({"a.conll": content}, **options)) == MENTIONS


def test_a_second_column_of_tags_is_noticed_however_late_it_marks_a_token(read):
    with pytest.raises(FinerError, match="--tag-column"):
        read({"a": "Vask\tB-NAME\tO\n" * 1100 + "Vask\tO\tB-WARD\n"})


@pytest.mark.parametrize(
    "options", [{"tag_column": "3"}, {"text_column": "0"}, {"text_column": "2", "tag_column": "2"}]
)
def test_a_column_that_is_not_there_is_refused(read, options):
    with pytest.raises(FinerError, match="a number from 1 to 2"):
        read({"a": CONLL}, **options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("-DOCSTART- -X- O\n/data/upload/2/Secret.txt -X- _ B-NAME\n", "column 1 holds links"),
        ("https O\n: O\n//host/Secret O\n", "links"),
        (table("{n}\t{tag}"), "ids, numbers or tags"),
        (table("{n}\t_\t_\tX\t_\t_\t0\tdep\t_\tNE={tag}"), "column 2 holds ids"),
        ("Secret has gout\tB-NAME O O\n", "whole phrases"),
        ("Secret\tB-NAME|B-WARD\n", "line 1: has several tags"),
        ('[["Secret", "B-NAME"],\n["has", "O"]]', "JSON, not CoNLL"),
        ("Secret B-NAME C0011849\nhas O\n", "line 1: 3 column"),
        (table("{n}\t{token}\t_\tX\t_\tCase=Nom\t0\tdep\t_\t_"), "1 CoNLL-U files in which no column"),
    ],
    ids=range(9),
)
def test_what_is_not_words_and_their_tags_is_refused(read, content, cause):
    with pytest.raises(FinerError, match=cause) as error:
        read({"a.conll": content})
    assert "Secret" not in str(error.value)


def test_conllu_with_tags_in_misc_keeps_its_spacing_and_its_documents(read):
    corpus = read({"a": CONLLU}, format="CoNLL-U")
    assert [(d.id, d.text) for d in corpus.documents] == [("n1", "Zoë Quorn's zelvamol.\nOriel Vask")]
    assert mentions(corpus) == MENTIONS


def test_a_row_for_several_words_stands_for_them_only_if_it_is_tagged(read):
    rows = ["1-2 al _", "1 a O", "2 el O", "3-4 Del B-NAME", "3 De _", "4 el _", "5 Vask I-NAME"]
    corpus = read({"a": "\n".join(["# global.columns = ID FORM NE", *rows])})
    assert (corpus.documents[0].text, mentions(corpus)) == ("a el Del Vask", [("Del Vask", "NAME")])


@pytest.mark.parametrize("rest", ["", "is -X- _ O\n"])
def test_a_label_may_have_spaces(read, rest):
    content = f"Oriel -X- _ B-Type 2 Name\nVask -X- _ I-Type 2 Name\n{rest}"
    assert mentions(read({"a": content})) == [("Oriel Vask", "Type 2 Name")]


def test_one_docstart_over_many_blocks_is_followed_with_a_warning(read):
    corpus = read({"a": f"-DOCSTART-\n{CONLL}"})
    assert (len(corpus.documents), corpus.report.findings) == (1, {Finding.JOINED_BLOCKS: 1})


def test_numbers_stand_for_the_tags_that_the_user_lists(read):
    corpus = read({"a.conll": "Oriel 1\nVask 2\nis 0\n"}, tag_names=("O", "B-NAME", "I-NAME"))
    assert mentions(corpus) == [("Oriel Vask", "NAME")]
