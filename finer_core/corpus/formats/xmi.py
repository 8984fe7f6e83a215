"""UIMA's XMI, which INCEpTION exports: the note in a Sofa element, and an element for each annotation.

The elements name their own layers and features, so the type system is not needed. Offsets are UTF-16 units.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from finer_core.corpus.formats.fields import whole_number
from finer_core.corpus.formats.inception import choose_layers, is_default, project_files, read_version
from finer_core.corpus.formats.xml_parser import XmlParser, follow_declaration, root_name
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_ID = "http://www.omg.org/XMI id"
_PREDICTED = "inception_internal_predicted"
_NOT_FEATURES = frozenset({_ID, "sofa", "begin", "end", _PREDICTED})
_WHOLE_NOTE = (".DocumentMetaData", ".DocumentAnnotation")
# A number, a truth value or references to other elements.
_NO_LABEL = re.compile(r"[-\d. ]*|true|false")
# XML 1.1 can spell control characters, but expat reads 1.0.
_CONTROL = re.compile(r"&#(?:0*(?:[1-8]|1[124-9]|2[0-9]|3[01])|x0*(?:[1-8bcef]|1[0-9a-f]));", re.IGNORECASE)
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


class _Element(NamedTuple):
    place: str
    type: str
    """In full, such as webanno.custom.Drug."""
    features: dict[str, str]

    @property
    def layer(self) -> str:
        return self.type.rpartition(".")[2]


class _Parser(XmlParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source, namespaces=True)
        self.elements: list[_Element] = []

    def start(self, element: str, attributes: dict[str, str]) -> None:
        if self.depth == 2:
            uri, _, name = element.rpartition(" ")
            package = uri.removeprefix("http:///").removesuffix(".ecore").replace("/", ".")
            self.elements.append(_Element(self.place, f"{package}.{name}", attributes))

    def characters(self, data: str) -> None:
        """Pass over it: only lists of values are written as text."""

    def end(self, element: str) -> None:
        """Pass over it: an annotation is whole at its start."""


class _Offsets:
    """Turns UTF-16 units into code points."""

    def __init__(self, text: str) -> None:
        self._pairs = [match.start() + n for n, match in enumerate(_ASTRAL.finditer(text))]
        self.length = len(text) + len(self._pairs)

    def extent(self, element: _Element) -> tuple[int, int]:
        start, end = (whole_number(element.features.get(edge, "0")) for edge in ("begin", "end"))
        if start is None or end is None or not start <= end <= self.length:
            raise FinerError(f"{element.place}: begin and end are not offsets in the note. Export it again.")
        return start - bisect_left(self._pairs, start), end - bisect_left(self._pairs, end)


def _recognises(source: Source) -> bool:
    return root_name(source) == "xmi"


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    return read_version(source.place, lambda: _parse(source, context), context.report)


def _parse(source: Source, context: ReadContext) -> tuple[str, list[Mention]]:
    follow_declaration(source)
    parser = _Parser(source)
    parser.feed(_CONTROL.sub(" ", source.text()), last=True)
    text, spans = _view(parser.elements, source.place)
    offsets = _Offsets(text)
    for whole in (span for span in spans if span.type.endswith(_WHOLE_NOTE)):
        if whole_number(whole.features["end"]) not in (0, offsets.length):
            raise FinerError(
                f"{whole.place}: the note is not as long as it was when it was annotated, so its offsets "
                "cannot be trusted. Export it again, and do not edit the file."
            )
    chosen: dict[str, list[str]] = {}
    for name in sorted(choose_layers(*_layers(spans), context, place=source.place)):
        layer, _, feature = name.partition(".")
        chosen.setdefault(layer, []).append(feature)
    mentions = []
    for span in spans:
        for feature in chosen.get(span.layer, ()):
            if span.features.get(_PREDICTED) == "true":
                context.report.note(Finding.PREDICTED, span.place)
            else:
                label = span.features.get(feature, "").strip() if feature else span.layer
                mentions.append(Mention(span.place, label, (offsets.extent(span),)))
    return text, mentions


def _view(elements: list[_Element], place: str) -> tuple[str, list[_Element]]:
    """Return the note, and the spans over it. A relation has offsets too, those of its target."""
    sofas = [e.features for e in elements if e.type == "uima.cas.Sofa" and "sofaString" in e.features]
    sofas = [sofa for sofa in sofas if sofa.get("sofaID") == "_InitialView"] or sofas
    if len(sofas) != 1:
        raise FinerError(
            f"{place}: has {len(sofas)} texts (sofaString) where one is needed. Export it again."
        )
    ours = [element for element in elements if element.features.get("sofa") == sofas[0].get(_ID)]
    views = [element.features.get("members", "") for element in ours if element.type == "uima.cas.View"]
    members = set(" ".join(views).split())
    spans = [
        element
        for element in ours
        if "end" in element.features
        and not {"Governor", "Dependent"} <= element.features.keys()
        and (not views or element.features.get(_ID) in members)
    ]
    return sofas[0]["sofaString"], spans


def _layers(spans: list[_Element]) -> tuple[list[str], list[str]]:
    """Return each LAYER and LAYER.FEATURE in use, and those that may hold the labels unasked."""
    layers: dict[str, dict[str, bool]] = {}
    for span in spans:
        features = layers.setdefault(span.type, {"value": True} if span.layer == "NamedEntity" else {})
        for feature in span.features.keys() - _NOT_FEATURES:
            features[feature] = features.get(feature, False) or not _NO_LABEL.fullmatch(
                span.features[feature]
            )
    offered, defaults = [], []
    for type, features in layers.items():
        layer = type.rpartition(".")[2]
        offered += [layer, *(f"{layer}.{feature}" for feature in sorted(features))]
        naming = sorted(feature for feature, names in features.items() if names) or [""]
        defaults += [f"{layer}.{feature}".rstrip(".") for feature in naming if is_default(type, feature)]
    return offered, defaults


FORMAT = Format(
    "xmi", (".xmi",), _recognises, _read, versioned=True, clutter=project_files, aliases=("uima", "uimaxmi")
)
