"""Parses XML with expat, within limits: no entity is expanded, nothing is fetched, and no error quotes it."""

import codecs
import re
from abc import ABC, abstractmethod
from typing import NoReturn
from xml.parsers import expat

from finer_core import decoding, limits
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_DECLARED = re.compile(r"""<\?xml[^>]{0,100}encoding\s*=\s*["']([\w-]{1,30})""")
_ROOT = re.compile(r"<(?:[\w.-]+:)?([A-Za-z_][\w.-]*)")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# XML forbids these, but notes hold form feeds.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class XmlParser(ABC):
    """Tells a subclass of each element as text is fed. With `namespaces`, a name is "URI NAME"."""

    def __init__(self, source: Source, *, namespaces: bool = False) -> None:
        self._source = source
        self._begun = False
        self._skipped_lines = self.depth = 0
        self._expat = expat.ParserCreate(namespace_separator=" " if namespaces else None)
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self.characters
        self._expat.StartDoctypeDeclHandler = self._doctype
        self._expat.SkippedEntityHandler = lambda name, is_parameter: self._refuse_entities()

    @property
    def place(self) -> str:
        """The file and the line being read."""
        return f"{self._source.place} line {self._expat.CurrentLineNumber + self._skipped_lines}"

    def feed(self, xml: str, *, last: bool = False) -> None:
        """Parse the next piece of the file. A control character becomes a space."""
        body = xml if self._begun else xml.lstrip(f"{decoding.BOM} \t\r\n")
        self._skipped_lines += xml.count("\n", 0, len(xml) - len(body))
        self._begun |= bool(body)
        try:
            self._expat.Parse(_CONTROL.sub(" ", body), last)
        except expat.ExpatError as error:
            raise FinerError(
                f"{self.place}: not valid XML ({expat.ErrorString(error.code)}). Correct it, or export the "
                "file again."
            ) from None

    @abstractmethod
    def start(self, element: str, attributes: dict[str, str]) -> None:
        """Take the start of an element. `depth` is 1 for the root."""

    @abstractmethod
    def characters(self, data: str) -> None:
        """Take a piece of text."""

    @abstractmethod
    def end(self, element: str) -> None:
        """Take the end of an element."""

    def _start(self, element: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth > limits.XML_DEPTH:
            raise FinerError(f"{self.place}: nested more than {limits.XML_DEPTH} deep. Export it again.")
        self.start(element, attributes)

    def _end(self, element: str) -> None:
        self.end(element)
        self.depth -= 1

    def _doctype(self, name: str, system: str | None, public: str | None, has_definitions: bool) -> None:
        # An external DTD is never fetched, so entities could only be defined here.
        if has_definitions:
            self._refuse_entities()

    def _refuse_entities(self) -> NoReturn:
        raise FinerError(
            f"{self.place}: relies on definitions in its DOCTYPE, such as entities, which FINER never "
            "expands. Remove them, and write the characters themselves."
        )


def root_name(source: Source) -> str | None:
    """Return the name of the file's root element, in lower case and without a prefix, if it is XML."""
    head = source.head()
    root = _ROOT.search(_COMMENT.sub("", head)) if head.startswith("<") else None
    return root[1].lower() if root else None


def follow_declaration(source: Source) -> None:
    """Take the code page that the XML declares, in place of a guess."""
    declared = _DECLARED.search(source.head(), 0, 200)
    if not source.guess or source.guess.startswith("utf") or not declared:
        return
    try:
        codec = codecs.lookup(declared[1]).name
    except LookupError:
        raise FinerError(f"{source.place}: declares an unknown encoding. Name it with --encoding.") from None
    if codec.startswith(("iso8859", "cp125", "mac-")):
        source.assume(decoding.WINDOWS if codec == "iso8859-1" else codec)
