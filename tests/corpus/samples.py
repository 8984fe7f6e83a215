import gzip
import io
import json
import tarfile
import zipfile

NOTE = "Seen today.\nZoë Quorn took zelvamol.\nOriel Vask is well.\n"
ANN = "T1\tNAME 12 21\tZoë Quorn\nT2\tDRUG 27 35\tzelvamol\n"
ANN += "R1\tTakes Arg1:T1 Arg2:T2\nT3\tNAME 37 47\tOriel Vask\n"
CONLL = (
    "Zoë\tB-NAME\nQuorn\tI-NAME\ntook\tO\nzelvamol\tB-DRUG\n\nOriel\tB-NAME\nVask\tI-NAME\nis\tO\nwell\tO\n"
)
CONLLU = "# newdoc id = n1\n# text = Zoë Quorn's zelvamol.\n" + "".join(
    f"{id}\t{form}\t_\tX\t_\tCase=Nom\t0\tdep\t_\t{misc}\n" if id else "\n"
    for id, form, misc in [
        ("1", "Zoë", "NE=B-NAME"),
        ("2-3", "Quorn's", "_"),
        ("2", "Quorn", "NE=I-NAME|SpaceAfter=No"),
        ("3", "'s", "_"),
        ("3.1", "unsaid", "_"),
        ("4", "zelvamol", "SpaceAfter=No|NE=B-DRUG"),
        ("5", ".", "_"),
        ("", "", ""),
        ("1", "Oriel", "NE=B-NAME"),
        ("2", "Vask", "NE=I-NAME"),
    ]
)
MENTIONS = [("Zoë Quorn", "NAME"), ("zelvamol", "DRUG"), ("Oriel Vask", "NAME")]


def record(text, *spans, **fields):
    keys = ("start", "end", "type", "text")
    spans = [dict(zip(keys, span, strict=False)) for span in spans]
    return json.dumps({"text": text, "spans": spans, **fields}, ensure_ascii=False) + "\n"


JSONL = record("Zoë Quorn took zelvamol.", (0, 9, "NAME"), (15, 23, "DRUG")) + record(
    "Oriel Vask is well.", (0, 10, "NAME")
)

SAVES = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "cr-cr-lf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "no-last-line-end": lambda text: text.rstrip("\n").encode(),
    "blank-lines-after": lambda text: f"{text}\n \n".encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)


def mentions(corpus):
    return [(d.text[span.start : span.end], span.type) for d in corpus.documents for span in d.spans]
