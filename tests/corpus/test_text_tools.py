"""i2b2 XML, WebAnno TSV and PubTator."""

import pytest

from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from tests.corpus.samples import MENTIONS, NOTE, mentions
from tests.corpus.writers import NAMED_ENTITY, SPANS, pubtator, webanno


def xml(text, tags, head=""):
    return f"{head}<Task>\n<TEXT><![CDATA[{text}]]></TEXT>\n<TAGS>{tags}</TAGS></Task>"


def tsv(layers, *lines):
    return "\n".join(["#FORMAT=WebAnno TSV 3.3", *(f"#T_{layer}" for layer in layers), "", "", *lines, ""])


def test_i2b2_labels_come_from_the_type_or_else_the_element(read):
    tags = '<NAME start="0" end="4" TYPE="PATIENT"/><PART spans="6~10,17~20" text="left ... arm" type=""/>'
    tags += '<LINK fromID="1" toID="2" type="OF"/><SMOKER spans="-1~-1" text=""/>'
    corpus = read({"a.xml": xml("Vask: left, sore arm", tags)})
    assert mentions(corpus) == [("Vask", "PATIENT"), ("left", "PART"), ("arm", "PART")]


@pytest.mark.parametrize("start", [9, 10, 11])
def test_i2b2_offsets_may_count_line_ends_as_xml_does_as_the_file_does_or_as_two(read, start):
    corpus = read(
        {"a.xml": xml("Seen.\r\nBy\nVask", f'<NAME start="{start}" end="{start + 4}" text="Vask"/>')}
    )
    assert mentions(corpus) == [("Vask", "NAME")]


def test_i2b2_reads_form_feeds_and_bare_ampersands(read):
    corpus = read({"a.xml": xml("\fA&E &amp;", '<WARD start="1" end="4" text="A&E"/>')})
    assert (corpus.documents[0].text, mentions(corpus)) == (" A&E &amp;", [("A&E", "WARD")])


def test_i2b2_follows_a_declared_code_page(read):
    export = xml("Řehoř", '<NAME start="0" end="5"/>', '<?xml version="1.0" encoding="ISO-8859-2"?>')
    assert mentions(read({"a.xml": export.encode("iso8859-2")})) == [("Řehoř", "NAME")]


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY e "Secret">]><a><TEXT>&e;</TEXT><TAGS/></a>', "line 1: .*never expands"),
        ('<!DOCTYPE a SYSTEM "local.dtd"><a><TEXT>&e;</TEXT><TAGS/></a>', "line 1: .*never expands"),
        ('<a><TEXT><PHI TYPE="NAME">Secret</PHI></TEXT></a>', "inside its TEXT"),
        ("<a><TEXT>Secret</TEXT><TAGS/><TEXT>Secret</TEXT></a>", "a second TEXT"),
        ("<a>" * 200, "nested more than 100"),
        ("\n\n" + xml("Secret", "")[:-3], "line 5: not valid XML"),
        (xml("Secret", '<NAME start="0" text="Secret"/>'), "line 3: .*offsets are missing"),
        (xml("Secret", '<NAME start="2" end="4" text="Secret"/>'), "line 3: span 2-4 does not match"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_xml_is_refused_with_the_cause_and_no_text(read, tmp_path, export, cause):
    (tmp_path / "local.dtd").write_text('<!ENTITY e "Secret">')
    with pytest.raises(FinerError, match=cause) as error:
        read({"a.xml": export})
    assert "Secret" not in str(error.value)


def test_webanno_offsets_are_utf16_also_within_a_token(read):
    rows = ["1-1\t0-2\t🙂\t_", "1-2\t3-11\t🙂Vask's\t_", "1-2.1\t5-9\tVask\tFIRST\\_NAME"]
    export = tsv(["SP=webanno.custom.Phi|kind"], "#Text=🙂 🙂Vask's", *rows)
    assert mentions(read({"a": export})) == [("Vask", "FIRST_NAME")]


def test_webanno_neighbours_are_one_span_only_under_one_number(read):
    rows = ["1-1\t0-1\ta\tX[1]", "1-2\t2-3\tb\tX[1]", "1-3\t4-5\tc\tX", "1-4\t6-7\td\tX", "1-5\t8-9\t_\t*"]
    corpus = read({"a": tsv(["SP=webanno.custom.Phi|kind"], "#Text=a b c d _", *rows)})
    assert mentions(corpus) == [("a b", "X"), ("c", "X"), ("d", "X")]
    assert corpus.report.findings == {Finding.UNLABELLED: 1}


def test_webanno_asks_which_layer_holds_the_labels(read):
    layers = [f"SP={NAMED_ENTITY}", "SP=webanno.custom.Drug|ROLE_webanno.custom.Drug:of_Link|a.B|kind"]
    layers += ["RL=webanno.custom.Takes|how|BT_webanno.custom.Drug"]
    rows = ["1-1\t0-4\tVask\t*\tNAME\t_\t_\t_\t_\t_", "1-2\t5-8\tASA\t_\t_\tfor\t1-1\tbrand\toral\t1-1"]
    files = {"a": tsv(layers, "#Text=Vask ASA", *rows)}
    with pytest.raises(FinerError, match=r"any of NamedEntity\.value, Drug\.kind\. Choose with --layer"):
        read(files)
    assert mentions(read(files, layers=("drug.kind",))) == [("ASA", "brand")]
    assert mentions(read(files, layers=("NamedEntity.value", "Drug"))) == [("Vask", "NAME"), ("ASA", "Drug")]
    with pytest.raises(FinerError, match=r"no layer Drugs\. Choose from Drug, Drug\.kind"):
        read(files, layers=("Drugs",), keep_empty=True)


def test_webanno_layers_without_features_are_their_own_labels(read):
    layers = ["SP=webanno.custom.Name|", "SP=webanno.custom.Drug|"]
    export = tsv(layers, "#Text=Vask ASA", "1-1\t0-4\tVask\t*\t_", "1-2\t5-8\tASA\t_\t*")
    assert mentions(read({"a": export})) == [("Vask", "Name"), ("ASA", "Drug")]


@pytest.mark.parametrize("write", [webanno, pubtator])
def test_a_spreadsheets_quotes_and_padding_are_undone(read, write):
    rows = [[*line.split("\t"), *[""] * 7][:7] for line in write(NOTE, SPANS).splitlines()]
    assert mentions(read({"a": "\n".join(map("\t".join, rows))})) == MENTIONS
    quoted = ("\t".join(f'"{cell}"' if cell else "" for cell in row) for row in rows)
    assert mentions(read({"a": "\n".join(quoted)})) == MENTIONS


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (webanno(NOTE, SPANS).replace("1-2\t", "02-Jan\t"), "line 7: .*into dates"),
        (webanno(NOTE, SPANS).replace("Quorn took", "Quorn often took"), "line 12: this token is not in"),
        (webanno(NOTE, SPANS).rpartition("3-4")[0], "line 17: .*cut short"),
        (webanno(NOTE, SPANS) * 2, "a second header"),
        (pubtator(NOTE, SPANS).replace("7\t27", "8\t27"), "line 4: not a PubTator line"),
        (pubtator(NOTE, SPANS).replace("\t27\t", "\t2x\t"), "line 4: not a PubTator line"),
        (pubtator(NOTE, SPANS).replace("\t27\t", "\t24\t"), "line 4: span 24-35 does not match"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_damaged_row_is_refused_with_the_cause_and_no_text(read, export, cause):
    with pytest.raises(FinerError, match=cause) as error:
        read({"a": export})
    assert "Quorn" not in str(error.value)


def test_pubtator_articles_need_no_blank_line_between_them(read):
    export = pubtator(NOTE, SPANS).rstrip() + "\n8|t|Gout\n8\t0\t4\tGout\tDISEASE\n9|t|Not read\n9|a|\n"
    corpus = read({"a": export})
    assert mentions(corpus) == [*MENTIONS, ("Gout", "DISEASE")]
    assert corpus.report.findings == {Finding.UNTOUCHED: 1}
