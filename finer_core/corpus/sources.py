"""The files behind a path: itself, a folder's, or an archive's. Nothing goes onto a disk in the clear."""

import codecs
import gzip
import io
import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath
from typing import IO, cast

from finer_core import decoding, limits
from finer_core.corpus.spool import Spool
from finer_core.errors import FinerError

_ZIP, _GZIP = (b"PK\x03\x04", b"PK\x05\x06"), b"\x1f\x8b"
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)

_HEAD_CHARACTERS = 4096
_SPOOL_IN_MEMORY = 1 << 20

Opener = Callable[[], IO[bytes]]


class Source:
    """One file, which can be read any number of times. `place` names it in messages.

    `given` is the encoding to take in place of a guess. `guess` is the guessed one, once the file was read.
    """

    def __init__(self, place: str, opener: Opener, given: str | None = None) -> None:
        self.place, self._open, self.given = place, opener, given
        self._encoding: str | None = None
        self.guess: str | None = None

    @property
    def stem(self) -> str:
        """The file's name without its folder and suffix."""
        return PurePosixPath(self.place).stem

    @property
    def suffix(self) -> str:
        """The file's suffix, in lower case."""
        return PurePosixPath(self.place).suffix.lower()

    @property
    def encoding(self) -> str:
        """The file's codec, which is found on first use."""
        if self._encoding is None:
            with self._opened() as file:
                self._encoding, guessed = decoding.find_encoding(file, self.given, place=self.place)
            self.guess = self._encoding if guessed else None
        return self._encoding

    def assume(self, encoding: str | None) -> None:
        """Take `encoding` in place of any guess from now on."""
        self.given, self._encoding, self.guess = encoding, None, None

    def text(self) -> str:
        """Return the whole text, with its byte order mark if it has one: some tools' offsets count it."""
        with self._opened() as file:
            return decoding.read_whole(file, place=self.place).decode(self.encoding)

    def head(self) -> str:
        """Return the start of the text, from its first visible character."""
        starts = (chunk.lstrip(f"{decoding.BOM} \t\r\n") for chunk in self.chunks())
        return next(filter(None, starts), "")[:_HEAD_CHARACTERS]

    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces."""
        with self._opened() as file:
            yield from codecs.iterdecode(iter(partial(file.read, 1 << 16), b""), self.encoding)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line without its end, with its number from 1."""
        # CR CR LF is what a second conversion to Windows line ends leaves. A BOM may open any line, since
        # people join files with `cat`, and DOS programs end a file with Ctrl-Z.
        pairs = pairwise(chain([""], self.ended_lines()))
        lines = (line.lstrip(decoding.BOM) for last, line in pairs if (last[-1:], line) != ("\r", "\r\n"))
        return enumerate((kept.rstrip("\r\n") for line in lines if (kept := line.removesuffix("\x1a"))), 1)

    def ended_lines(self) -> Iterator[str]:
        """Yield each line with its own line end, for a format such as CSV in which a value may hold one."""
        with self._opened() as file, io.TextIOWrapper(file, self.encoding, newline="") as text:
            for line in iter(partial(text.readline, limits.LINE_CHARACTERS), ""):
                if len(line) == limits.LINE_CHARACTERS:
                    raise FinerError(
                        f"{self.place}: a line is longer than {limits.LINE_CHARACTERS:,} characters. "
                        "Write one record to a line."
                    )
                yield line

    def sibling_key(self, suffix: str) -> str:
        """Return the key in a `Listing` of the file with the same name but for its `suffix`."""
        return self.place[: len(self.place) - len(self.suffix)] + suffix

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with _undamaged(self.place), self._open() as file:
            yield file


Listing = Mapping[str, Source]
"""Files in the order of their names, each under its place with the suffix in lower case."""


@contextmanager
def open_sources(path: Path) -> Iterator[Listing]:
    """List what `path` holds, hidden files aside. Archives in a folder are opened too."""
    if not path.exists():
        raise FinerError(f"{path}: no such file or folder. Check the path.")
    with ExitStack() as stack:
        spool = Spool(stack.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY)))
        if path.is_dir():
            found = [
                source
                for file in walk(path)
                for source in (
                    _expand(str(file), _opener(file), stack, spool)
                    if file.suffix.lower() in _ARCHIVE_SUFFIXES
                    else [plain_source(file)]
                )
            ]
        else:
            found = _expand(str(path), _opener(path), stack, spool)
        listing: dict[str, Source] = {}
        for source in sorted(found, key=lambda source: source.place):
            if listing.setdefault(source.sibling_key(source.suffix), source) is not source:
                raise FinerError(f"{source.place}: two files have this name. Remove one.")
        yield listing


def plain_source(path: Path) -> Source:
    """Open a file as it is, or a pipe, within the limits on size."""
    return Source(str(path), _opener(path))


def streamed_source(path: Path, encoding: str | None = None) -> Source:
    """Open a file of any size, which is unpacked on each reading if its name ends in .gz."""
    if path.suffix.lower() == ".gz":
        return Source(str(path), lambda: cast(IO[bytes], gzip.GzipFile(path)), encoding)
    return Source(str(path), lambda: path.open("rb"), encoding)


def _opener(path: Path) -> Opener:
    if not path.is_file():
        # A pipe can be read only once.
        with path.open("rb") as pipe:
            return partial(io.BytesIO, decoding.read_whole(pipe, place=path))
    if path.stat().st_size > limits.FILE_BYTES:
        raise FinerError(f"{path}: larger than {limits.FILE_BYTES >> 30} GiB. Split it.")
    return lambda: path.open("rb")


def _hidden(name: str) -> bool:
    return (name.startswith((".", "~$")) and name not in (".", "..")) or name == "__MACOSX"


def walk(folder: Path) -> Iterator[Path]:
    """Yield the files under `folder`, hidden ones aside, always in the same order."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if not _hidden(name))
        if real not in seen:
            seen.add(real)
            paths = (Path(parent, name) for name in sorted(files) if not _hidden(name))
            # A dangling link is kept, to be reported; a pipe or a socket would block.
            yield from (path for path in paths if path.is_file() or not path.exists())


@contextmanager
def _undamaged(place: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        # gzip and bz2 report bad data as an OSError without a number.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise FinerError(f"{place}: the archive is damaged or cut short. Make or copy it again.") from None
    except NotImplementedError:
        raise FinerError(f"{place}: packed by a method that FINER cannot read. Unpack it first.") from None


def _expand(place: str, opener: Opener, stack: ExitStack, spool: Spool) -> list[Source]:
    file = stack.enter_context(opener())
    head = file.read(512)
    allowed = limits.expansion(file.seek(0, os.SEEK_END))
    file.seek(0)
    with _undamaged(place):
        if head.startswith(_ZIP):
            return _zip_members(place, stack.enter_context(_open_zip(file)), allowed)
        if not head.startswith(_GZIP):
            return _tar_members(place, file, allowed, spool) if _is_tar(head) else [Source(place, opener)]
        unpacked = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file)))
        head = unpacked.read(512)
        unpacked.seek(0)
        if _is_tar(head):
            return _tar_members(place, unpacked, allowed, spool)
        return [Source(place.removesuffix(".gz"), spool.keep(_Bounded(place, unpacked, allowed).read))]


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def _too_large(place: str, allowed: int) -> FinerError:
    return FinerError(
        f"{place}: unpacks to more than {allowed >> 20:,} MiB or {limits.ARCHIVE_FILES:,} files, the limit "
        "for an archive of its size. If that is right, unpack it and give the folder."
    )


def _member_place(place: str, name: str) -> str | None:
    parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
    if not parts or any(map(_hidden, parts)):
        return None
    inner = "/".join((place, *parts))
    if inner.lower().endswith(_ARCHIVE_SUFFIXES):
        raise FinerError(f"{inner}: an archive inside an archive. Unpack the outer one and give the folder.")
    return inner


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive. zipfile lets a bad name or offset through as another kind of error."""
    try:
        archive = zipfile.ZipFile(file)
    except (ValueError, OSError):
        raise zipfile.BadZipFile from None
    if any(member.header_offset < 0 for member in archive.infolist()):
        raise zipfile.BadZipFile
    return archive


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(member)
    except (ValueError, OverflowError):
        raise zipfile.BadZipFile from None


def _zip_members(place: str, archive: zipfile.ZipFile, allowed: int) -> list[Source]:
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):
        raise FinerError(f"{place}: an office document. Export its content as plain text in UTF-8.")
    # zipfile never returns more than a member's declared size.
    if len(members) > limits.ARCHIVE_FILES or sum(member.file_size for member in members) > allowed:
        raise _too_large(place, allowed)
    if any(member.flag_bits & 1 for member in members):
        raise FinerError(f"{place}: protected by a password. Unpack it and give the folder.")
    named = ((_member_place(place, member.filename), member) for member in members)
    return [Source(inner, partial(_open_member, archive, member)) for inner, member in named if inner]


class _Bounded:
    """A stream that fails once it has given more than `allowed` bytes."""

    def __init__(self, place: str, file: IO[bytes], allowed: int) -> None:
        self._place, self._file, self._allowed = place, file, allowed

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        if self._file.tell() > self._allowed:
            raise _too_large(self._place, self._allowed)
        return data


def _tar_members(place: str, file: IO[bytes], allowed: int, spool: Spool) -> list[Source]:
    sources = []
    bounded = _Bounded(place, file, allowed)
    with tarfile.open(fileobj=cast(IO[bytes], bounded), mode="r|") as archive:
        for count, member in enumerate(archive):
            if (
                count >= limits.ARCHIVE_FILES
                or member.offset_data + member.size > allowed
                or member.issparse()
            ):
                raise _too_large(place, allowed)
            if member.isdir() or not (inner := _member_place(place, member.name)):
                continue
            if not member.isfile() or not (content := archive.extractfile(member)):
                raise FinerError(f"{inner}: a link or a device, not a file. Unpack the archive first.")
            sources.append(Source(inner, spool.keep(content.read)))
    # gzip compares its checksum only at the very end.
    while bounded.read(1 << 16):
        pass
    return sources
