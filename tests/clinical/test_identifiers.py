"""What the built-in patterns and a patient's known values find."""

import re

import pytest

from finer_core.clinical.annotation import About
from finer_core.clinical.rules import Site
from finer_core.text.spans import Known
from tests.clinical.marked import KEY, site_with, tagged, unmarked

FOUND = [
    "Seen [03/04/2021|DATE], [3-4-21|DATE], [4.3.2021|DATE], [2021-03-04|DATE] and [2021-03-04T10:30|DATE].",
    "[March 4th, 2021|DATE]; [4 MAR 2021|DATE]; [04-Mar-21|DATE]; [Sept. 10, '23|DATE]; [12JAN2021|DATE]",
    "[Monday, March 5|DATE], [15th of January|DATE], [April 2023|DATE],",
    "[03/2021|DATE], on [3/4|DATE], in [June|DATE]",
    "From [3/4/21|DATE]-[3/9/21|DATE] and [March 5-7, 2021|DATE]. DOB:[01/02/1950|DATE]",
    "Call [(617) 555-0142|PHONE], [617.555.0142 x12|PHONE], [+44 20 7946 0958|PHONE]",
    "or [020 7946 0958|PHONE].",
    "Fax: [617 555 0143|FAX]. Pager [41234|PHONE]. Home [555-0142|PHONE].",
    "[o.vask+x@mail.example.org|EMAIL], [https://example.org/p?id=4|URL]. [www.example.org|URL]",
    "[10.0.0.12|IP], [2001:db8::1|IP]",
    "MRN: [4471|MRN]. mrn# [AB-12345|MRN]. Medical record number is [00 123 456|MRN].",
    "NHS number [943 476 5910|ID]",
    "SSN [123456789|SSN], [123-45-6789|SSN]. Acct #[99-1234|ACCOUNT].",
    "Policy No: [XYZ9876|HEALTH_PLAN]. [84412907|ID]",
    "A [93|AGE]-year-old, [101|AGE] yo, aged [90|AGE], [ninety-two|AGE] years old",
    "[12 Elm Tree Road|ADDRESS], Springfield, IL [62704|POSTCODE]; Leeds [LS1 4AP|POSTCODE]",
    "Patient: [VASK, ORIEL|NAME]   MRN: [12345|MRN]\nSeen by [Dr. Zoe Quorn|NAME]. [VASK|NAME] is well.",
    "Signed, [Tovin Marl|NAME], MD at [St. Brannock's Hospital|FACILITY]",
    "MRN: [4471902|MRN] Unit: 4. MRN [447190|MRN] CC: pain. DOB [03/14/1961|DATE] CC: pain",
    "[3/14/24|DATE] L knee; [3/14/24|DATE] U/A. Tel [5550142|PHONE] Unit 4. [617-5550142|PHONE]",
    "[3/14-3/21/2024|DATE]; [March 14 to 21, 2024|DATE]; [14 and 15 March 2024|DATE]; CT ([3/14|DATE])",
    "[03/14/2024 (Thursday)|DATE]; [Thu 3/7|DATE]; d/c [3/9|DATE]. DOB: [03 14 1961|DATE]",
    "[Mr. O'Brien|NAME] and [Dr.  D'Souza|NAME]. [Dr. Will Vask|NAME] and [Dr. Quorn|NAME]: agreed",
    "Patient: [Oriel Vask|NAME] is 54. Seen today. [Tovin Marl|NAME], MD",
    "Last Name: [Vask|NAME]  First Name: [Oriel|NAME]",
    '**MRN:** [447190|MRN], "mrn": "[447190|MRN]". Member ID: [XJK 12345|HEALTH_PLAN].',
    "SSN last 4: [6789|SSN]. Signed by [Oriel Vask|NAME] on scan_[4471902|ID].pdf",
    "HPI: [93|AGE]M. Age/Sex: [93|AGE]/F.",
    "[12 ELM ST|ADDRESS], [12 Elm Dr|ADDRESS], Boston MA [02115|POSTCODE]",
]
CLEAN = [
    "GCS 3/15, 2/14 nodes, titrate 10-20-30 mg, ins 1000 units. Temp: 99 F",
    "BP 120/80, strength 5/5, pain 7/10, a 2/6 murmur, 1/2 tab, on 1/2 NS, G2P1, T 98.6 F, SpO2 95%.",
    "Plan: 1000 mg daily, 250-1000 mg. Heparin 25000 units. Platelets 250000. pH 7.35. WBC 4.5-11.0.",
    "An 89-year-old. He may 2 or 3 times march. Diagnosed in 2021. Age 90 days. Temp 101 F.",
    "MS. She takes St. John's wort. Patient: Denies pain. Seen in Cardiology Clinic. Brief Hospital Course",
]


def found(text, **options):
    return [(e.text, e.type) for e in tagged(text, **options).entities]


@pytest.mark.parametrize("marked", [*FOUND, *CLEAN])
def test_patterns_find_identifiers_and_leave_clinical_numbers(marked):
    text, spans = unmarked(marked)
    for form in (text, text.replace(" ", "\xa0").replace("-", "\u2011")):
        assert found(form, identifiers=True) == [(form[start:end], type) for start, end, type in spans]


@pytest.mark.parametrize(
    ("value", "marked"),
    [
        (("NAME", "Oriel Vask"), "[VASK,  ORIEL] and [O. Vask] and [oriel] or [OrielVask]; not Vaskular"),
        (("NAME", "O'Brien-Núñez, Li"), "[OBRIEN] or [Nunez] and [Li O’Brien]; li"),
        (("NAME", "Asa Strauß"), "[ASA STRAUSS] works as a nurse"),
        (("NAME", "山田太郎"), "患者[山田太郎]さん"),
        (("MRN", "00447-1902"), "[447 19 02], no[4471902], [0004471902]; not 44719021"),
        (("NAME", "Søren Müller"), "[Soren] or [Mueller] or [Muller]"),
        (("PHONE", "+1 617 555 0142"), "[617-555-0142] or [555 0142]"),
        (("MRN", "E004471902"), "[4471902] or [E004471902]"),
        (("DOB", "1961-03-14"), "[03/14/1961], born [14th March 1961] or [3/14/61]; not 3/14/62"),
        (("ADDRESS", "12 Elm Street, Boston, MA 02115"), "[12 Elm] St in [Boston]"),
        (("ADDRESS", "12 High Street"), "[12 HIGH\nSTREET]; high fever"),
    ],
)
def test_known_values_match_in_any_case_order_and_spacing(value, marked):
    text, spans = unmarked(marked)
    answer = tagged(text, about=About(known=(Known(*value),)))
    assert [e.text for e in answer.entities] == [text[start:end] for start, end, _ in spans]
    assert {each.source for each in answer.attributes} == {"known"}


def test_redaction_joins_finds_that_overlap_and_takes_whole_tokens():
    marked = "Mc[Vask|NAME]-Quorn's scan, [on March|TIME] 4, 2021 at [Leeds|LOC]"
    answer = tagged(marked, identifiers=True, redaction="placeholder")
    assert answer.redacted_text == "[NAME] scan, [DATE] at [LOC]"
    assert [each.source for each in answer.attributes] == ["model", "pattern", "model"]


def test_a_filter_on_types_never_uncovers_a_known_value():
    about = About(known=(Known("PATIENT", "Quorn"),))
    answer = tagged("[Vask|NAME] and quorn", about=about, types=("NAME",), redaction="placeholder")
    assert answer.redacted_text == "[NAME] and [PATIENT]"


def test_known_values_alone_do_not_bring_the_sites_rules_in(tmp_path):
    site, about = site_with(tmp_path, "[types.drug]\nredact = 'keep'"), About(known=(Known("NAME", "Quorn"),))
    texts = [
        tagged("Quorn on [torvexin|DRUG]", site, about, redaction="placeholder", identifiers=on).redacted_text
        for on in (False, True)
    ]
    assert texts == ["[NAME] on [DRUG]", "[NAME] on torvexin"]


def test_a_surrogate_keeps_only_the_last_word_of_a_place():
    hidden = tagged("12 Lane Street; Lois Lane office", Site(key=KEY), surrogates=True).redacted_text
    assert re.fullmatch(r"\d\d \w+ Street; \w+ \w+ office", hidden)
    assert "Lane" not in hidden
