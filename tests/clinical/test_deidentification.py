"""Properties of redaction, surrogates and date shifts."""

import re
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finer_core.clinical.annotation import About
from finer_core.clinical.dates import shifted
from finer_core.clinical.rules import Site
from finer_core.clinical.surrogates import SurrogateKey
from finer_core.inference.pipeline import TagOptions, finish_whole
from finer_core.text.spans import Entity, Known

STYLES = [{"redaction": "placeholder"}, {"redaction": "mask"}, {"surrogates": True}]
IDENTIFIERS = {
    "Dr. Quorn-Vask": "Quorn",
    "MRN: 4471902": "4471902",
    "(617) 555-0142": "555-0142",
    "zq.vask@mail.example.com": "zq.vask",
    "SSN 123-45-6789": "123-45-6789",
    "on 03/14/2024": "03/14/2024",
    "March 5-7, 2021": "March 5-7",
    "a 104-year-old": "104-year",
    "XYLO,  oriel": "XYLO",
    "77 001 234": "77 001 234",
}
KNOWN = (Known("NAME", "Oriel Xylo"), Known("MRN", "77001234"))
FORMS = ["%m/%d/%Y", "%Y-%m-%d", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y", "%A, %B %d, %Y", "%d-%b-%Y"]

keys = st.binary(min_size=32, max_size=32).map(SurrogateKey)
patients = st.text(min_size=1, max_size=8)
# "May" does not show whether its writer shortens months.
days = st.dates(date(1920, 1, 1), date(2090, 1, 1)).filter(lambda day: day.month != 5)


def hidden(text, key, patient="p", entities=(), known=(), **options):
    options = TagOptions(identifiers=True, **options or {"surrogates": True})
    return finish_whole(text, entities, options, Site(key=key), About(patient, known))


@pytest.mark.parametrize("style", STYLES, ids=str)
@given(
    keys,
    st.lists(st.tuples(st.sampled_from(list(IDENTIFIERS)), st.sampled_from(["; ", ".\n", " 😀 ", "\r\n"]))),
    st.lists(st.tuples(st.integers(0, 80), st.integers(1, 12)), max_size=3),
)
def test_no_found_identifier_survives_whatever_else_the_model_finds(style, key, parts, more):
    text = "".join(identifier + between for identifier, between in parts)
    entities, end = [], 0
    for gap, length in more:
        if (end := end + gap + length) <= len(text):
            entities.append(Entity(end - length, end, "OTHER", 0.9))

    note = hidden(text, key, entities=entities, known=KNOWN, **style)

    assert [each for each, _ in parts if IDENTIFIERS[each] in note.redacted_text] == []
    read = written = 0
    for entity, placed in zip(note.entities, note.attributes, strict=True):
        assert text[read : entity.start] == note.redacted_text[written : placed.redacted_start]
        read, written = entity.end, placed.redacted_end
    assert text[read:] == note.redacted_text[written:]


@given(keys, patients, st.lists(st.tuples(days, st.sampled_from(FORMS)), min_size=2, max_size=5))
def test_a_patients_dates_move_alike_in_every_note_and_keep_their_form(key, patient, dates):
    shifts = set()
    for day, form in dates:
        written = hidden(f"Seen {day:{form}} here", key, patient).redacted_text[5:-5]
        moved = datetime.strptime(written, form).date()  # noqa: DTZ007
        assert not form.startswith("%A") or written.startswith(f"{moved:%A}")
        shifts.add((moved - day).days)

    (shift,) = shifts
    assert 0 < abs(shift) < 365


@pytest.mark.parametrize(
    ("written", "moved"),
    [
        ("March 1st, 2021", "March 22nd, 2021"),
        ("12/25/99", "01/15/00"),
        ("25/12/2020", "15/01/2021"),
        ("APRIL 2023", "MAY 2023"),
        ("Feb 29", "Mar 21"),
        ("02/30/2021", None),
        ("last June", None),
    ],
)
def test_a_date_keeps_its_form_and_gains_no_part(written, moved):
    assert shifted(written, 21, day_first=False) == moved


@given(keys, patients)
def test_a_name_has_one_stand_in_in_every_case_and_a_number_keeps_its_shape(key, patient):
    known = (Known("NAME", "Oriel Vask"), Known("MRN", "AB-004471"))

    note = hidden("Oriel Vask; VASK; Vask's; AB-004471", key, patient, known=known)

    match = re.fullmatch(r"\w+ (\w+); (\w+); (\w+)'s; ([A-Z]{2}-\d{6})", note.redacted_text)
    assert match[1] == match[3] != "Vask"
    assert match[2] == match[1].upper()
    assert match[4] != "AB-004471"


def test_without_a_patient_each_note_has_its_own_stand_ins():
    key = SurrogateKey(bytes(range(32)))

    numbers = {hidden(f"MRN 4471902 {word}", key, None).redacted_text[:11] for word in ("a", "b", "a")}

    assert len(numbers) == 2
