"""The cues, headings and small words that assertion reads, as a rules file gives them and as it uses them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from finer_core.clinical.phrases import Phrases, Tokens, spelt_out

Role = Literal[
    "absent", "possible", "present", "historical", "hypothetical", "current", "other", "patient", "allergen"
]
Position = Literal["before", "near", "prefix", "after", "suffix", "beside", "around"]
WordList = Literal[
    "pseudo",
    "ends",
    "conjunctions",
    "alternatives",
    "joiners",
    "unfinished",
    "copulas",
    "singular",
    "informant",
    "locating",
    "leading",
    "abbreviations",
    "ambiguous_headings",
]

AXES: dict[str, str] = (
    dict.fromkeys(("absent", "possible", "present"), "certainty")
    | dict.fromkeys(("historical", "hypothetical", "current"), "time")
    | dict.fromkeys(("other", "patient"), "subject")
    | {"allergen": "allergen"}
)


class Meaning(NamedTuple):
    """A cue's role, and where it stands to the entities that it governs."""

    role: str
    position: str = ""


PSEUDO, ENDS = Meaning("pseudo"), Meaning("ends")


def general(words: Sequence[str]) -> list[str]:
    """Return the words with every year as 2000 and every other number as 0, so that one cue fits all."""
    return [
        word if not word.isdigit() else "2000" if len(word) == 4 and "1900" <= word < "2100" else "0"
        for word in words
    ]


class Language:
    """All the lists that assertion and sections go by."""

    def __init__(
        self,
        cues: Sequence[tuple[Meaning, Sequence[str]]],
        words: Mapping[WordList, Sequence[str]],
        headings: Sequence[tuple[str, Sequence[str]]],
    ) -> None:
        lists = [*cues, (PSEUDO, words.get("pseudo", ())), (ENDS, words.get("ends", ()))]
        self.cues = Phrases((phrase, meaning) for meaning, listed in lists for phrase in _phrases(listed))
        self.headings = Phrases((phrase, kind) for kind, listed in headings for phrase in _phrases(listed))

        def named(name: WordList) -> frozenset[str]:
            return frozenset(" ".join(phrase) for phrase in _phrases(words.get(name, ())))

        self.alternatives, self.copulas = named("alternatives"), named("copulas")
        self.conjunctions = named("conjunctions") | self.alternatives
        self.joiners = named("joiners") | self.conjunctions
        self.unfinished = named("unfinished")
        self.singular, self.informant = named("singular"), named("informant")
        self.locating, self.abbreviations = named("locating"), named("abbreviations")
        self.leading, self.ambiguous_headings = named("leading"), named("ambiguous_headings")


def _phrases(listed: Sequence[str]) -> list[list[str]]:
    return [general(Tokens(phrase).words) for each in listed for phrase in spelt_out(each)]
