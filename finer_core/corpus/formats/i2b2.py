"""XML as i2b2, MEDDOCAN and MAE write it: a note in TEXT, and under TAGS an element for each mention."""

import re
from collections.abc import Iterator

from finer_core.corpus.formats.xml_parser import XmlParser, follow_declaration
from finer_core.corpus.offsets import fits
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_PIECES = re.compile(r"[0-9]{1,12}~[0-9]{1,12}(?:,[0-9]{1,12}~[0-9]{1,12})*")
# XML forbids it, but scripts that write tags forget to escape an ampersand.
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!#?\w{1,32};)", re.DOTALL)


class _Parser(XmlParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._open: list[str] = []
        self.seen: set[str] = set()
        self.text: list[str] = []
        self.mentions: list[Mention] = []

    def end(self, element: str) -> None:
        self._open.pop()

    def start(self, element: str, attributes: dict[str, str]) -> None:
        name = element.upper()
        if "TAGS" in self._open:
            self._tag(element, {key.lower(): value for key, value in attributes.items()})
        elif "TEXT" in self._open:
            raise FinerError(
                f"{self.place}: has tags inside its TEXT, which FINER does not read. List them under TAGS, "
                "each with its start and end."
            )
        elif name == "TEXT" and name in self.seen:
            raise FinerError(f"{self.place}: a second TEXT. Write each note to a file of its own.")
        elif name in ("TEXT", "TAGS"):
            self.seen.add(name)
        self._open.append(name)

    def characters(self, data: str) -> None:
        if self._open[-1:] == ["TEXT"] and "TAGS" not in self._open:
            self.text.append(data)

    def _tag(self, element: str, attributes: dict[str, str]) -> None:
        edges = attributes.get("spans", f"{attributes.get('start', '')}~{attributes.get('end', '')}")
        edges, quote = "".join(edges.split()), attributes.get("text")
        # Links, and tags about the whole note, mark no text.
        if edges == "-1~-1" or (edges in ("", "~") and not quote):
            return
        if not _PIECES.fullmatch(edges):
            raise FinerError(
                f'{self.place}: a tag\'s offsets are missing or not whole numbers. Write start="0" end="4".'
            )
        offsets = list(map(int, re.split("[~,]", edges)))
        pieces = tuple(zip(offsets[::2], offsets[1::2], strict=True))
        if quote and len(pieces) > 1:
            quote = quote.replace(" ... ", " ")
        label = attributes.get("type", "").strip() or element
        self.mentions.append(Mention(self.place, label, pieces, quote or None))


def _recognises(source: Source) -> bool:
    head = source.head()
    return head.startswith("<") and re.search(r"<(?:TEXT|TAGS)[\s>]", head) is not None


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    parser = _Parser(source)
    follow_declaration(source)
    xml = source.text()
    parser.feed(_BARE_AMPERSAND.sub(lambda match: match[1] or "&amp;", xml), last=True)
    if len(parser.seen) < 2:
        raise FinerError(
            f"{source.place}: not XML in the i2b2 layout, which has a TEXT and a TAGS element. Export the "
            "annotations in a format that FINER reads, or move this file out of their folder."
        )
    text = "".join(parser.text)
    if not all(fits(text, mention) for mention in parser.mentions):
        text = _with_own_line_ends(text, xml)
    yield RawDocument(source.place, text, parser.mentions, source.stem, submitted=False)


def _with_own_line_ends(text: str, xml: str) -> str:
    """XML turns every line end into LF, but the script that wrote the file may have counted CR too."""
    element = re.search(r"<TEXT\b(.*?)(?:</TEXT|\Z)", xml, re.DOTALL | re.IGNORECASE)
    ends = re.findall(r"\r\n|\r|\n", element[1]) if element else []
    lines = text.split("\n")
    return "".join(map(str.__add__, lines, [*ends, ""])) if len(lines) == len(ends) + 1 else text


FORMAT = Format("i2b2", (".xml",), _recognises, _read)
