"""Reads BioC XML a document at a time, into the shape that BioC JSON has."""

from collections.abc import Iterator
from itertools import chain
from xml.etree.ElementTree import Element, TreeBuilder

from finer_core import limits
from finer_core.corpus.formats.fields import Fields
from finer_core.corpus.formats.xml_parser import XmlParser, follow_declaration
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_LISTED = ("passage", "sentence", "annotation", "location")


class _Parser(XmlParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.finished: list[tuple[str, Fields]] = []
        self._builder: TreeBuilder | None = None
        self._place, self._depth = "", 0

    def start(self, element: str, attributes: dict[str, str]) -> None:
        if self._builder is None and element.lower() == "document":
            self._builder, self._place, self._depth = TreeBuilder(), self.place, self.depth
        if self._builder:
            self._builder.start(element.lower(), {key.lower(): value for key, value in attributes.items()})

    def characters(self, data: str) -> None:
        if self._builder:
            self._builder.data(data)

    def end(self, element: str) -> None:
        if self._builder:
            closed = self._builder.end(element.lower())
            if self.depth == self._depth:
                self.finished.append((self._place, _as_json(closed)))
                self._builder = None


def xml_documents(source: Source) -> Iterator[tuple[str, Fields]]:
    """Yield each document with its place."""
    follow_declaration(source)
    parser, pending = _Parser(source), 0
    for chunk in chain(source.chunks(), [None]):
        parser.feed(chunk or "", last=chunk is None)
        pending = 0 if parser.finished else pending + len(chunk or "")
        if pending > limits.LINE_CHARACTERS:
            raise FinerError(
                f"{parser.place}: a document of more than {limits.LINE_CHARACTERS:,} characters. Split it."
            )
        yield from parser.finished
        parser.finished.clear()


def _as_json(element: Element) -> Fields:
    values = {
        child.tag: "".join(child.itertext()) for child in element if child.tag in ("id", "offset", "text")
    }
    return {
        **element.attrib,
        **values,
        **{f"{name}s": [_as_json(child) for child in element if child.tag == name] for name in _LISTED},
        "infons": {child.get("key", ""): child.text for child in element if child.tag == "infon"},
    }
