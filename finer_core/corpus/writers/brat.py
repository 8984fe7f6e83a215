"""A brat collection: NAME.txt and NAME.ann for each note, annotation.conf, and the list of patients.

brat takes a comment only if it is about an annotation, and deletes it along with that one. So the comment
that marks suggestions hangs on a span of its own, which an annotator deletes once the note is corrected.
"""

import csv
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from finer_core.corpus.writers.outgoing import Outgoing
from finer_core.errors import FinerError
from finer_core.text.spans import Span

PATIENTS = "patients.csv"
UNREVIEWED = "UNREVIEWED"
_NAME_BYTES = 200
_FORMULA = re.compile(r"\s*[=+@-](?!\d+$)")
_UNSAFE = re.compile(r"[^\w.-]|^\.|\.(?=(txt|ann)$)", re.IGNORECASE)
_CONFIG = """[entities]
{}

[relations]
<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>

[events]

[attributes]
"""


def write(folder: Path, notes: Iterable[Outgoing]) -> None:
    """Write the collection. brat has no place for a patient, so those go in a list for `--patients`."""
    types: set[str] = set()
    uses: dict[str, int] = {}
    any_patient = False
    with (folder / PATIENTS).open("w", encoding="utf-8", newline="") as file:
        patients = csv.writer(file)
        patients.writerow(["document", "patient"])
        for note in notes:
            name = _file_name(note.id, uses)
            (folder / f"{name}.txt").write_bytes(note.document.text.encode())
            (folder / f"{name}.ann").write_bytes("".join(f"{line}\n" for line in _lines(note)).encode())
            if _FORMULA.match(note.document.patient or ""):
                raise FinerError(
                    f"{PATIENTS}: a patient's id begins with =, +, - or @, and a spreadsheet would run it. "
                    "Choose another --to."
                )
            patients.writerow([name, note.document.patient])
            any_patient |= bool(note.document.patient)
            types |= note.document.types | ({UNREVIEWED} if note.suggested_by is not None else set())
    if not any_patient:
        (folder / PATIENTS).unlink()
    (folder / "annotation.conf").write_bytes(_CONFIG.format("\n".join(sorted(map(_word, types)))).encode())


def _file_name(id: str, uses: dict[str, int]) -> str:
    """Return the id, escaped as in a URL where a file's name needs that, and numbered if it is taken."""
    name = _UNSAFE.sub(lambda found: quote(found[0], safe="").replace(".", "%2E").replace("~", "%7E"), id)
    if len(name.encode()) > _NAME_BYTES:
        name = hashlib.sha256(id.encode()).hexdigest()[:24]
    key = unicodedata.normalize("NFC", name).casefold()
    uses[key] = uses.get(key, 0) + 1
    return name if uses[key] == 1 else f"{name}~{uses[key]}"


def _lines(note: Outgoing) -> Iterator[str]:
    text = note.document.text
    if note.suggested_by is not None and (first := re.search(r"\S+", text)):
        yield _text_bound(0, text, Span(*first.span(), UNREVIEWED))
        yield f"#0\tFinerSuggested T0\t{_word(note.suggested_by)}"
    for number, span in enumerate(note.document.spans, start=1):
        yield _text_bound(number, text, span)


def _text_bound(number: int, text: str, span: Span) -> str:
    """Write a span as a fragment for each of its lines, since an annotation holds no line break."""
    pieces, at = [], span.start
    for line in text[span.start : span.end].splitlines(keepends=True):
        if core := line.strip():
            pieces.append((start := at + len(line) - len(line.lstrip()), start + len(core)))
        at += len(line)
    offsets = ";".join(f"{start} {end}" for start, end in pieces)
    return f"T{number}\t{_word(span.type)} {offsets}\t{' '.join(text[start:end] for start, end in pieces)}"


def _word(name: str) -> str:
    return "_".join(name.split())
