"""A note and its spans, as each tool would export them."""

import json
import re
from itertools import pairwise
from xml.sax.saxutils import escape, quoteattr

from finer_core.text.spans import Span

SPANS = (Span(12, 21, "NAME"), Span(27, 35, "DRUG"), Span(37, 47, "NAME"))
"""Those of `samples.NOTE`."""
NAMED_ENTITY = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value"


def dumps(value, indent=None):
    return json.dumps(value, ensure_ascii=False, indent=indent) + "\n"


def utf16(text, offset):
    return len(text[:offset].encode("utf-16-le")) // 2


def region(start, end, label, quote=None, **more):
    value = {"start": start, "end": end, "text": quote, "labels": [label]}
    return {"type": "labels", "from_name": "label", "to_name": "text", "value": value, **more}


def regions(text, spans, count=lambda text, offset: offset):
    return [region(count(text, s.start), count(text, s.end), s.type, text[s.start : s.end]) for s in spans]


def label_studio(text, spans):
    annotation = {"completed_by": 1, "was_cancelled": False, "result": regions(text, spans)}
    return dumps([{"id": 1, "annotations": [annotation], "predictions": [], "data": {"text": text}}], 1)


def label_studio_old(text, spans):
    return dumps({"completions": [{"result": regions(text, spans, utf16)}], "data": {"text": text}}, 1)


def label_studio_min(text, spans):
    values = [each["value"] for each in regions(text, spans)]
    return dumps([{"text": text, "id": 1, "ner": values, "annotator": 1, "annotation_id": 3}], 1)


def label_studio_storage(text, spans):
    return dumps({"id": 3, "result": regions(text, spans), "task": {"id": 1, "data": {"text": text}}})


def doccano(text, spans):
    label = [[utf16(text, s.start), utf16(text, s.end), s.type] for s in spans]
    return dumps({"id": 1, "text": text, "label": label, "Comments": []})


def doccano_relations(text, spans):
    entities = [{"label": s.type, "start_offset": s.start, "end_offset": s.end} for s in spans]
    return dumps({"id": 1, "text": text, "entities": entities, "relations": []})


def prodigy(text, spans, **more):
    marked = [{"start": s.start, "end": s.end, "label": s.type} for s in spans]
    return dumps({"text": text, "spans": marked, "_view_id": "ner_manual", "answer": "accept"} | more)


def medcattrainer(text, spans):
    marked = [
        {"cui": s.type, "start": s.start, "end": s.end, "value": text[s.start : s.end], "validated": True}
        for s in spans
    ]
    return dumps({"projects": [{"name": "p", "documents": [{"text": text, "annotations": marked}]}]}, 1)


def i2b2(text, spans):
    tags = "".join(
        f'<PHI start="{s.start}" end="{s.end}" text={quoteattr(text[s.start : s.end])} TYPE="{s.type}"/>\n'
        for s in spans
    )
    head = '<?xml version="1.0" encoding="UTF-8" ?>'
    return f"{head}\n<deIdi2b2>\n<TEXT>{escape(text)}</TEXT>\n<TAGS>\n{tags}</TAGS>\n</deIdi2b2>\n"


def pubtator(text, spans):
    flat = re.sub(r"[\t\r\n]", " ", text)
    title, _, abstract = flat.partition(" ")
    rows = "".join(f"7\t{s.start}\t{s.end}\t{flat[s.start : s.end]}\t{s.type}\t-1\n" for s in spans)
    return f"7|t|{title}\n7|a|{abstract}\n{rows}7\tCID\tD1\tD2\n\n"


def webanno(text, spans):
    """A sentence a line and a token between spaces. A span that cuts a token marks a part of it."""
    lines = ["#FORMAT=WebAnno TSV 3.3", f"#T_SP={NAMED_ENTITY}", ""]
    edges = sorted({edge for s in spans for edge in (s.start, s.end)})

    def row(number, start, end):
        inside = [(n, s) for n, s in enumerate(spans, 1) if s.start <= start and end <= s.end]
        cells = [f"*[{n}]\t{s.type.replace('_', chr(92) + '_')}[{n}]" for n, s in inside] or ["_\t_"]
        return f"{number}\t{utf16(text, start)}-{utf16(text, end)}\t{text[start:end]}\t{cells[0]}\t"

    for s, sentence in enumerate(re.finditer(r"\S(?:.*\S)?", text), 1):
        lines += ["", "#Text=" + sentence[0].replace("\t", r"\t").replace("\r", r"\r")]
        for t, token in enumerate(re.compile(r"\S+").finditer(text, *sentence.span()), 1):
            lines.append(row(f"{s}-{t}", *token.span()))
            if cuts := [edge for edge in edges if token.start() < edge < token.end()]:
                parts = pairwise([token.start(), *cuts, token.end()])
                lines += [row(f"{s}-{t}.{p}", *part) for p, part in enumerate(parts, 1)]
    return "\n".join([*lines, ""])


def huggingface(text, spans):
    """A token between spaces, or a span's edges."""
    edges = sorted({0, len(text), *(edge for s in spans for edge in (s.start, s.end))})
    tokens, tags = [], []
    for start, end in pairwise(edges):
        label = next((s.type for s in spans if s.start == start), None)
        for n, token in enumerate(text[start:end].split()):
            tokens.append(token)
            tags.append(f"{'I' if n else 'B'}-{label}" if label else "O")
    return dumps({"id": "1", "text": text, "tokens": tokens, "ner_tags": tags})


def spacy(text, spans):
    return dumps([[text, {"entities": [[s.start, s.end, s.type] for s in spans]}]], 1)


def spacy_document(text, spans):
    return dumps({"text": text, "ents": [{"start": s.start, "end": s.end, "label": s.type} for s in spans]})


def spacy_paragraphs(text, spans):
    record = json.loads(huggingface(text, spans))
    tokens = [{"orth": t, "ner": tag} for t, tag in zip(record["tokens"], record["ner_tags"], strict=True)]
    return dumps([{"id": 0, "paragraphs": [{"raw": text, "sentences": [{"tokens": tokens}]}]}], 1)


def bioc(text, spans):
    marked = [
        {
            "infons": {"type": s.type, "identifier": "D1"},
            "text": text[s.start : s.end],
            "locations": [{"offset": 50 + s.start, "length": s.end - s.start}],
        }
        for s in spans
    ]
    passages = [{"offset": 50, "text": text, "annotations": marked}]
    return dumps({"source": "", "documents": [{"id": "7", "passages": passages}]}, 1)


def bioc_xml(text, spans):
    """With offsets in bytes."""
    marked = "".join(
        f'<annotation><infon key="type">{s.type}</infon><location offset="{len(text[: s.start].encode())}" '
        f'length="{len(text[s.start : s.end].encode())}"/><text>{escape(text[s.start : s.end])}</text>'
        "</annotation>\n"
        for s in spans
    )
    written = escape(text, {"\r": "&#13;", "\n": "&#10;"})
    return (
        "<?xml version='1.0' encoding='UTF-8'?><!DOCTYPE collection SYSTEM 'BioC.dtd'>\n<collection>\n"
        f"<document><id>7</id>\n<passage><offset>0</offset><text>{written}</text>\n{marked}</passage>\n"
        "</document>\n</collection>\n"
    )


def xmi(text, spans, more=""):
    marked = "".join(
        f'<ner:NamedEntity xmi:id="{n}" sofa="1" begin="{utf16(text, s.start)}" end="{utf16(text, s.end)}" '
        f'value="{s.type}"/>\n'
        for n, s in enumerate(spans, 10)
    )
    return (
        '<xmi:XMI xmlns:xmi="http://www.omg.org/XMI" xmlns:cas="http:///uima/cas.ecore"\n'
        'xmlns:tcas="http:///uima/tcas.ecore" xmlns:own="http:///webanno/custom.ecore"\n'
        'xmlns:ner="http:///de/tudarmstadt/ukp/dkpro/core/api/ner/type.ecore">\n'
        f'<tcas:DocumentAnnotation xmi:id="2" sofa="1" begin="0" end="{utf16(text, len(text))}"/>\n'
        f'{marked}{more}<cas:Sofa xmi:id="1" sofaID="_InitialView" sofaString={quoteattr(text)}/>\n'
        "</xmi:XMI>\n"
    )


# Each name starts with that of its format.
WRITERS = {
    "label-studio": label_studio,
    "label-studio old": label_studio_old,
    "label-studio min": label_studio_min,
    "label-studio storage": label_studio_storage,
    "doccano": doccano,
    "doccano relations": doccano_relations,
    "prodigy": prodigy,
    "medcattrainer": medcattrainer,
    "i2b2": i2b2,
    "pubtator": pubtator,
    "webanno": webanno,
    "huggingface": huggingface,
    "spacy": spacy,
    "spacy document": spacy_document,
    "spacy paragraphs": spacy_paragraphs,
    "bioc": bioc,
    "bioc xml": bioc_xml,
    "xmi": xmi,
}
