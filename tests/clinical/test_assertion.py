"""Assertion and sections, on synthetic notes.

After an entity: a for absent, p possible, h historical, y hypothetical, o other, and g under allergies.
"""

import csv
import textwrap

import pytest

from finer_core.clinical.phrases import Tokens
from finer_core.clinical.reading import Reading
from finer_core.clinical.rules import built_in_rules
from finer_core.clinical.sections import find_sections
from tests.clinical.marked import site_with, tagged, unmarked

PROSE = [
    "She denies [pain|a], [nausea|a] or [vomiting|a], but has a [cough].",
    "He has [chest pain]. No [fever|a].",
    "No [rash|a] was present, and the [ulcer] is healing.",
    "There is no evidence of muscularis propria [invasion|a].",
    "No change in the [effusion]. Not only [fever] but also [chills].",
    "Gram-negative [sepsis] and [non-Hodgkin lymphoma].",
    "[Embolism|a] was ruled out. [Pneumonia|p] cannot be ruled out. We cannot exclude [sepsis|p].",
    "He had [fever] and [pneumonia|a] was excluded.",
    "[Rash|a], [fever|a] and [cough|a] were absent.",
    "[Cough] with no sputum.",
    "The [pain] has not resolved. The [rash|a] has resolved.",
    "[Pain] did not improve with [ibuprofen].",
    "No findings to suggest [appendicitis|a].",
    "[Chest pain], likely due to [reflux|p].",
    "[Pneumonia|p] was suspected and [ceftriaxone] was started.",
    "[Warfarin|h] was discontinued. She had a [stroke|h] in 2015 and an [MI|h] 3 years ago.",
    "[Headache] began 2 years ago. A 3-day history of [fever].",
    "A man with a history of [gout|h] and [asthma|h] presents with [dyspnea].",
    "No history of [seizures|ah].",
    "Her mother had [breast cancer|o], and she has a [lump].",
    "There is [colon cancer|o] in a maternal aunt. The patient's father died of a [stroke|o].",
    "Brought in by his mother for [fever]. His wife noticed [jaundice]. Mother denies [vomiting|a].",
    "Return if you develop [headache|y], [fever|y] or have [bleeding|y].",
    "[Heparin] to prevent [thrombosis|y]. [Ondansetron] prn [nausea|y].",
    "Allergic to [penicillin|g] and [sulfa|g]. Takes [aspirin]. Has a [codeine|g] allergy.",
    "She is [seizure|a]-free. The abdomen is non-[tender|a] with [ascites].",
    "[Pain] (no [radiation|a]) and [nausea].",
    "No E. coli [bacteremia|a]. Known [hepatitis B]. No [rash|a]. [Cough] for 2.5 days.",
    "Exam shows [absent reflexes] and [no edema|a].",
]
TERSE = [
    "[Fever|a]: none. [Cough]: yes. [Rash|a]: no",
    "[Fever|a]: no [Cough]: yes",
    "[Fever|a]? No. [Cough]? Yes.",
    "Neuro: no focal [deficit|a]",
    "[Pain]: no radiation",
    "ROS: neg for [CP|a], [SOB|a]; pos for [cough]",
    "neg [fever|a], [chills|a]. [HIV|a] neg, [HCV] pos",
    "(-) [fever|a] (+) [cough] (-) [rash|a]",
    "[fever|a] (-) [cough] (+) [rash|a] (-)",
    "[fever|a] (-), [cough] (+)",
    "+[cough], -[fever|a], -[chills|a], +[nausea]",
    "-[fever|a] +[cough]",
    "- [fever]\n-[cough]\n* no [rash|a]\n* [nausea]",
    "no [fever|a]\n[cough] x3 days",
    "no [fever|a]. [cough] x3d",
    "No [fever|a], [cough] improved",
    "no [rales|a], mild [edema]",
    "abd soft w/o [guarding|a] or [rebound|a], c/o [nausea]",
    "r/o [MI|p]. ?[PE|p]. [UTI|p] vs [stone|p]. [DVT|p]?",
    "65M h/o [CAD|h], [DM|h], s/p [CABG|h] p/w [CP]",
    "FH of [CAD|o]. FHx neg for [cancer|ao]",
    "No [N|a]/[V|a]/[D|a]",
    "Resp: no distress CV: [murmur]",
    "Denies:\n- [fever|a]\n- [chills|a]\n\n[Cough] since Monday",
    "Negative for the following:\n1. [fever|a]\n2. [chills|a]\nShe has a [cough].",
    "Call the clinic if you have:\n  * [fever|y]\n  * [bleeding|y]",
    "She denies any\n[chest pain|a] or\n[dyspnea|a].",
    "No evidence\nof [pneumonia|a].",
    "There is no acute\n[hemorrhage|a].",
    "Meds: [albuterol] prn, [metformin] prn\n[aspirin], [ondansetron] prn [nausea|y]",
    "Dx: [T2DM] w/o complication, [HTN]. Declined [statin|a] for [hyperlipidemia].",
    "Pt w/o [fever|a], w/ [cough]. No [JVD|a], 2+ [edema]",
    "-[lasix] 40 IV, K+ repletion\n-[aspirin] + [plavix]\nA/P: -[HTN] -[DM]",
    "ROS: -[fever|a], -[chills|a]",
    "Soft, w/o [rebound|a]. A&O [headache]. [PE|a] was r/o",
    "Allergies: NKDA\n[Metformin] 500 mg bid",
    "Family History:\nMother [DM|o]\n\nMedical Decision Making\n[Pneumonia] on CXR",
    "Mother with [lupus|o], pt with [rash]",
    "54M h/o [COPD|h] w/ [fever]. S/p [appendectomy|h], c/b [ileus]",
    "Denies any fevers, chills, night sweats, weight loss, headache, vision changes, [chest pain|a]",
    "Pertinent negatives: [fever|a]. [HIV|a] nonreactive. No abd. [pain|a]",
]
SUMMARY = """\
Chief Complaint: [chest pain]

PAST MEDICAL HISTORY:
1. [Gout|h]
2. [Asthma|h], currently with [wheeze]

FAMILY HISTORY
Mother: [breast cancer|o]
[Diabetes|o] on both sides. No [stroke|ao].

CONSULTATIONS

Cardiology saw an [infarct].

Allergies: [penicillin|g]
Medications on admission: [aspirin]
FH: [CAD|o]

She has [edema].

Discharge Instructions:
Watch the wound for [redness|y]. You were admitted for [angina].
"""
_LETTERS = {"absent": "a", "possible": "p", "historical": "h", "hypothetical": "y", "other": "o"}


def said(marked, **options):
    text, spans = unmarked(marked)
    plain = marked
    for _, _, letters in spans:
        plain = plain.replace(f"|{letters}]", "]")
    answer, got = tagged(plain, assertions=True, **options), []
    for entity, each in zip(answer.entities, answer.attributes, strict=True):
        axes = (each.assertion.certainty, each.assertion.time, each.assertion.subject)
        got.append(
            (entity.text, "".join(_LETTERS.get(a, "") for a in axes) + "g" * (each.section == "allergies"))
        )
    return got, [(text[start:end], letters) for start, end, letters in spans]


def in_capitals(marked):
    return "]".join(
        f"{a.upper()}{bar}{b}" for a, bar, b in (part.partition("|") for part in marked.split("]"))
    )


@pytest.mark.parametrize("marked", [*PROSE, *TERSE, SUMMARY])
def test_each_entity_gets_its_assertion(marked):
    for form in (marked, marked.replace("\n", "\r\n"), marked.replace(" ", "\xa0"), in_capitals(marked)):
        got, wanted = said(form)
        assert got == wanted


@pytest.mark.parametrize("width", [50, 60, 72])
def test_wrapping_prose_changes_no_assertion(width):
    got, wanted = said(textwrap.fill(" ".join(PROSE), width + 15, break_on_hyphens=False))
    assert got == wanted


def test_an_entity_has_its_section_and_the_cue_that_decided():
    text, _ = unmarked(marked := "🙂 Denies [pain].\nFamily history: no [gout]\nPlan: [rest]")
    answer = tagged(marked, assertions=True)
    cues = [[text[start:end] for start, end in each.assertion.cues] for each in answer.attributes]
    assert cues == [["Denies"], ["Family history", "no"], []]
    assert [each.section for each in answer.attributes] == [None, "family_history", "plan"]
    assert tagged(marked, assertions=True, offset_unit="utf16").attributes[0].assertion.cues == ((3, 9),)


def test_a_heading_is_no_finding_but_an_abbreviation_that_may_be_one_stays():
    assert [e.text for e in tagged("[Allergies]: [latex]\n[PE]: ruled out", assertions=True).entities] == [
        "latex",
        "PE",
    ]


def test_a_filter_on_types_changes_no_assertion():
    marked = "[Troponin|TEST] negative [fever]"
    whole, only = (tagged(marked, assertions=True, types=types) for types in ((), ("PROBLEM",)))
    assert only.attributes == whole.attributes[1:]
    assert only.attributes[0].assertion.certainty == "present"


def test_a_site_extends_or_replaces_the_cues_and_headings(tmp_path):
    rules = (
        '[cues.absent]\nbefore = ["{niega|sin}"]\n[headings]\nfamily_history = ["Antecedentes familiares"]\n'
    )
    marked = "Niega [fiebre|a]. No [rash|a].\nANTECEDENTES FAMILIARES: [gota|o]"
    got, wanted = said(marked, site=site_with(tmp_path, rules))
    assert got == wanted
    got, _ = said(marked, site=site_with(tmp_path, f"english = false\n{rules}"))
    assert [letters for _, letters in got] == ["a", "", "o"]


def test_the_headings_of_real_visit_notes_are_found(corpora):
    with (corpora / "aci-bench/train.csv").open(newline="") as file:
        notes = [row["note"] for row in csv.DictReader(file)]
    kinds = {}
    for tokens in map(Tokens, notes):
        for first, stop, kind in find_sections(Reading(tokens, [], built_in_rules().language)):
            kinds.setdefault(kind and tokens.written(first, stop), []).append(kind)
    assert kinds["FAMILY HISTORY"] == ["family_history"] * 10
    assert kinds["HISTORY OF PRESENT ILLNESS"] == ["present_illness"] * 45
    assert kinds["INSTRUCTIONS"] == ["instructions"] * 32
