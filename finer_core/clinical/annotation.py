"""All the clinical work on one note, from the model's entities to attributes and a de-identified text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from finer_core.clinical.abbreviations import defined_abbreviations, paired_abbreviations
from finer_core.clinical.assertion import assess
from finer_core.clinical.deidentify import action_for, deidentify
from finer_core.clinical.finding import all_finds, joined, without_overlaps
from finer_core.clinical.findings import Attributes, Concept, Find
from finer_core.clinical.identifiers import TYPES
from finer_core.clinical.phrases import Tokens
from finer_core.clinical.rules import Rules, Site, bare_name
from finer_core.text.offsets import Unit
from finer_core.text.spans import Entity, Known


class Asked(Protocol):
    """What a caller wants of a note."""

    @property
    def types(self) -> Sequence[str]:
        """The types to return and redact, or none for all."""

    @property
    def names(self) -> Sequence[tuple[str, str]]:
        """What placeholders call the types that have been renamed."""

    @property
    def offset_unit(self) -> Unit:
        """What masks and offsets into the redacted text count."""

    @property
    def style(self) -> str | None:
        """How to redact: placeholder, mask, surrogate, or None."""

    @property
    def assertions(self) -> bool:
        """Whether to give assertions and sections."""

    @property
    def concepts(self) -> bool:
        """Whether to give codes."""

    @property
    def finds_identifiers(self) -> bool:
        """Whether to run the built-in patterns."""


@dataclass(frozen=True, slots=True)
class About:
    """Whose note it is, and that patient's names and numbers in the record system."""

    patient: str | None = field(default=None, repr=False)
    known: tuple[Known, ...] = ()


NOBODY = About()


class Annotated(NamedTuple):
    """A note's entities in order, each one's attributes, and the redacted text if that was asked for."""

    finds: list[Find]
    attributes: list[Attributes]
    redacted_text: str | None


def types_from_rules(asked: Asked, site: Site) -> frozenset[str]:
    """Return the types that rules can find, beside the model's and those of known values."""
    return site.rules.types | (TYPES if asked.finds_identifiers else frozenset())


def annotate(text: str, entities: Sequence[Entity], about: About, asked: Asked, site: Site) -> Annotated:
    """Do what is asked to a note, given the model's entities. Offsets into `text` are in code points."""
    rules, style, tokens = site.rules, asked.style, Tokens(text)
    modelled = [Find(*entity, "model") for entity in entities]
    finds = all_finds(tokens, modelled, about.known, rules, identifiers=asked.finds_identifiers)
    # Scopes and sections go by every entity, so that a filter on types changes no assertion.
    wanted = [f for f in finds if not asked.types or f.type in asked.types or (style and f.source == "known")]
    context = without_overlaps(finds, len(text)) if asked.assertions and asked.types else []
    if style:
        hidden = joined(text, (find for find in wanted if action_for(find.type, style, site) != "keep"))
        finds = without_overlaps(wanted, len(text), fixed=hidden)
    else:
        finds = without_overlaps(wanted, len(text))
    attributes = [Attributes(source=find.source) for find in finds]
    if asked.assertions:
        every = sorted({*finds, *context})
        assessed = dict(zip(every, assess(tokens, every, rules.language), strict=True))
        finds = [find for find in finds if style or not assessed[find].in_heading]
        attributes = [Attributes(f.source, assessed[f].assertion, assessed[f].section) for f in finds]
    if asked.concepts:
        coded = zip(attributes, _concepts(text, finds, rules), strict=True)
        attributes = [replace(each, concepts=concepts) for each, concepts in coded]
    if not style:
        return Annotated(finds, attributes, None)
    redacted, offsets = deidentify(
        text, finds, style, site, patient=about.patient, unit=asked.offset_unit, names=dict(asked.names)
    )
    placed = zip(attributes, offsets, strict=True)
    return Annotated(finds, [replace(a, redacted_start=s, redacted_end=e) for a, (s, e) in placed], redacted)


def _concepts(text: str, finds: Sequence[Find], rules: Rules) -> list[tuple[Concept, ...]]:
    long_forms = defined_abbreviations(text) | paired_abbreviations(text, finds) if rules.vocabularies else {}
    coded = []
    for find in finds:
        vocabularies, mention = rules.vocabularies.get(bare_name(find.type), ()), text[find.start : find.end]
        concepts = (concept for each in vocabularies for concept in each.concepts(mention, long_forms))
        coded.append(tuple(sorted(concepts, key=lambda concept: -concept.score)))
    return coded
