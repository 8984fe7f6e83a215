"""XML as i2b2, MEDDOCAN and MAE write it: a note in TEXT, and under TAGS an element for each mention."""

import codecs
import re
from collections.abc import Iterator
from typing import NoReturn
from xml.parsers import expat

from finer_core import decoding, limits
from finer_core.corpus.offsets import fits
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_PIECES = re.compile(r"[0-9]{1,12}~[0-9]{1,12}(?:,[0-9]{1,12}~[0-9]{1,12})*")
_DECLARED = re.compile(r"""<\?xml[^>]{0,100}encoding\s*=\s*["']([\w-]{1,30})""")
# XML forbids both, but notes hold form feeds, and scripts that write tags forget to escape an ampersand.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!#?\w{1,32};)", re.DOTALL)


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._open: list[str] = []
        self._skipped_lines = 0
        self.seen: set[str] = set()
        self.text: list[str] = []
        self.mentions: list[Mention] = []
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = lambda name: self._open.pop()
        self._expat.CharacterDataHandler = self._characters
        self._expat.StartDoctypeDeclHandler = self._doctype
        self._expat.SkippedEntityHandler = lambda name, is_parameter: self._refuse_entities()

    def parse(self, xml: str) -> None:
        body = xml.lstrip(f"{decoding.BOM} \t\r\n")
        self._skipped_lines = xml.count("\n", 0, len(xml) - len(body))
        body = _BARE_AMPERSAND.sub(lambda match: match[1] or "&amp;", _CONTROL.sub(" ", body))
        try:
            self._expat.Parse(body, True)
        except expat.ExpatError as error:
            raise FinerError(
                f"{self._place}: not valid XML ({expat.ErrorString(error.code)}). Correct it, or export the "
                "file again."
            ) from None

    @property
    def _place(self) -> str:
        return f"{self._source.place} line {self._expat.CurrentLineNumber + self._skipped_lines}"

    def _doctype(self, name: str, system: str | None, public: str | None, has_definitions: bool) -> None:
        # An external DTD is never fetched, so entities could only be defined here.
        if has_definitions:
            self._refuse_entities()

    def _refuse_entities(self) -> NoReturn:
        raise FinerError(
            f"{self._place}: relies on definitions in its DOCTYPE, such as entities, which FINER never "
            "expands. Remove them, and write the characters themselves."
        )

    def _start(self, element: str, attributes: dict[str, str]) -> None:
        name = element.upper()
        if len(self._open) >= limits.XML_DEPTH:
            raise FinerError(f"{self._place}: nested more than {limits.XML_DEPTH} deep. Export it again.")
        if "TAGS" in self._open:
            self._tag(element, {key.lower(): value for key, value in attributes.items()})
        elif "TEXT" in self._open:
            raise FinerError(
                f"{self._place}: has tags inside its TEXT, which FINER does not read. List them under TAGS, "
                "each with its start and end."
            )
        elif name == "TEXT" and name in self.seen:
            raise FinerError(f"{self._place}: a second TEXT. Write each note to a file of its own.")
        elif name in ("TEXT", "TAGS"):
            self.seen.add(name)
        self._open.append(name)

    def _characters(self, data: str) -> None:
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
                f'{self._place}: a tag\'s offsets are missing or not whole numbers. Write start="0" end="4".'
            )
        offsets = list(map(int, re.split("[~,]", edges)))
        pieces = tuple(zip(offsets[::2], offsets[1::2], strict=True))
        if quote and len(pieces) > 1:
            quote = quote.replace(" ... ", " ")
        label = attributes.get("type", "").strip() or element
        self.mentions.append(Mention(self._place, label, pieces, quote or None))


def _recognises(source: Source) -> bool:
    head = source.head()
    return head.startswith("<") and re.search(r"<(?:TEXT|TAGS)[\s>]", head) is not None


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    parser = _Parser(source)
    parser.parse(xml := _as_declared(source))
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


def _as_declared(source: Source) -> str:
    """Read the XML in the code page that it declares, in place of a guess."""
    xml = source.text()
    if not source.guess or source.guess.startswith("utf") or not (declared := _DECLARED.search(xml, 0, 200)):
        return xml
    try:
        codec = codecs.lookup(declared[1]).name
    except LookupError:
        raise FinerError(f"{source.place}: declares an unknown encoding. Name it with --encoding.") from None
    if codec.startswith(("iso8859", "cp125", "mac-")):
        source.assume(decoding.WINDOWS if codec == "iso8859-1" else codec)
    return source.text()


FORMAT = Format("i2b2", (".xml",), _recognises, _read)
