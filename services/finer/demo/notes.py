"""Synthetic clinical notes, labelled by the program that writes them. They describe nobody."""

import random
from collections.abc import Sequence
from itertools import product
from string import Formatter
from typing import Literal

from finer.demo import notes_sentences as sentences
from finer.demo import notes_words as words
from finer_core.text.spans import Document, Span

TASKS: tuple[tuple[str, ...], ...] = (("NAME", "DATE", "HOSPITAL"), ("DRUG", "DOSE", "DISEASE"))

Split = Literal["train", "test"]

_TYPES = frozenset(name for task in TASKS for name in task)
_NAME_SLOTS = frozenset({"PATIENT", "SURNAME", "DOCTOR", "PERSON"})
_NUMBERS = {"age": (19, 94), "high": (100, 180), "low": (50, 99), "small": (2, 9)}


def generate(count: int, *, seed: int, split: Split) -> list[Document]:
    """Write `count` notes of three to six sentences that cover every type of `TASKS`.

    A patient has one to three notes. Whatever the seeds, no word of a person's name, and no drug or hospital,
    occurs in both splits. Test notes also draw on sentence patterns, diseases and distractors that training
    notes lack.
    """
    writer = _Writer(random.Random(f"{split} {seed}"), split)
    documents: list[Document] = []
    while len(documents) < count:
        patient = f"synthetic-{split}-{seed}-patient-{len(documents)}"
        for _ in range(writer.next_patient()):
            text, spans = writer.note()
            documents.append(
                Document(f"synthetic-{split}-{seed}-{len(documents)}", text, spans, _TYPES, patient)
            )
    return documents[:count]


def _invent(split: Split, *syllables: str) -> list[str]:
    """Return the split's share of all the words that the syllables make: a fixed fifth is for testing."""
    made = sorted({"".join(parts) for parts in product(*(each.split() for each in syllables))})
    random.Random(0).shuffle(made)
    return made[: len(made) // 5] if split == "test" else made[len(made) // 5 :]


class _Writer:
    def __init__(self, rng: random.Random, split: Split) -> None:
        self._rng, self._split = rng, split
        self._given = _invent(split, words.GIVEN_STARTS, words.GIVEN_ENDS)
        self._family = _invent(split, words.FAMILY_STARTS, words.FAMILY_ENDS)
        self._places = _invent(split, words.PLACE_STARTS, words.PLACE_ENDS)
        self._drugs = _invent(split, words.DRUG_STARTS, words.DRUG_MIDDLES, words.DRUG_ENDS)
        self._patient = ("", "")

    def next_patient(self) -> int:
        """Invent the patient of the notes that follow, and say how many they have."""
        self._patient = self._rng.choice(self._given), self._rng.choice(self._family)
        return self._rng.choice((1, 1, 2, 3))

    def note(self) -> tuple[str, tuple[Span, ...]]:
        rng = self._rng
        middle: list[Sequence[str]] = [sentences.TREATMENTS]
        middle += rng.sample([sentences.TREATMENTS, sentences.FINDINGS, sentences.ASIDES], rng.randint(0, 3))
        rng.shuffle(middle)
        text, spans = "", []
        for template in self._distinct([sentences.OPENINGS, *middle, sentences.CLOSINGS]):
            text += rng.choice("   \n") if text else ""
            opening = len(text)
            for literal, slot, _, _ in Formatter().parse(template):
                text += literal
                if slot:
                    value = self._fill(slot)
                    if len(text) == opening:
                        value = value[0].upper() + value[1:]
                    if slot.isupper():
                        name = "NAME" if slot in _NAME_SLOTS else slot
                        spans.append(Span(len(text), len(text) + len(value), name))
                    text += value
        return text, tuple(spans)

    def _open(self, choices: Sequence[str]) -> Sequence[str]:
        """Return the choices open to this split: every fourth is kept from training."""
        return choices if self._split == "test" else [each for n, each in enumerate(choices) if n % 4 != 3]

    def _distinct(self, groups: Sequence[Sequence[str]]) -> list[str]:
        chosen: list[str] = []
        for group in groups:
            chosen.append(self._rng.choice([each for each in self._open(group) if each not in chosen]))
        return chosen

    def _fill(self, slot: str) -> str:
        choice, randint = self._rng.choice, self._rng.randint
        match slot:
            case "PATIENT":
                return " ".join(self._patient)
            case "SURNAME":
                return self._patient[1]
            case "DOCTOR" if choice((True, False)):
                return choice(self._family)
            case "DOCTOR" | "PERSON":
                return f"{choice(self._given)} {choice(self._family)}"
            case "HOSPITAL":
                return choice(words.HOSPITAL_FORMS).format(choice(self._places))
            case "DATE":
                month = randint(1, 12)
                name = words.MONTHS.split()[month - 1]
                return choice(words.DATE_FORMS).format(
                    day=randint(1, 28), month=month, name=name, short=name[:3], year=randint(1990, 2025)
                )
            case "DRUG":
                return choice(self._drugs)
            case "DOSE":
                gap = choice((" ", " ", ""))
                return choice(words.DOSE_AMOUNTS.split()) + gap + choice(words.DOSE_UNITS.split())
            case "DISEASE":
                return choice(self._open(words.DISEASES.split(", ")))
            case _ if slot in _NUMBERS:
                return str(randint(*_NUMBERS[slot]))
            case _:
                return choice(self._open(words.FILLERS[slot]))
