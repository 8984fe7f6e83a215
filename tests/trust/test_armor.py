import textwrap

import pytest

from finer_core.errors import FinerError
from finer_core.trust.armor import MAX_FILE_BYTES, armour, read_armoured
from finer_core.trust.charter import SignedCharter
from finer_core.trust.members import read_request


def ways_to_save(text):
    windows = text.replace("\n", "\r\n")
    yield from (windows.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"))
    yield text.replace("\n", "\r").encode()
    yield text.replace("\n", " ").replace(" ", "\xa0").encode()
    yield f"Voilà, as agreed:\n\n{textwrap.indent(text, '> ')}\n-- \nZoë".encode("cp1252")


def test_requests_and_charters_survive_mail_and_windows(federation, tmp_path):
    path = tmp_path / "received.txt"
    for source, read in [
        (federation.a.request_file, read_request),
        (federation.steward.charter_file, SignedCharter.read),
    ]:
        for content in ways_to_save(source.read_text()):
            path.write_bytes(content)
            assert read(path) == read(source)


def test_a_wrong_or_damaged_file_is_refused_with_the_cause(federation, tmp_path):
    request, path = federation.a.request_file.read_bytes(), tmp_path / "received.txt"
    renamed = read_armoured(federation.a.request_file, "request").replace(b'"name":"a"', b'"name":"z"')
    for content, cause in [
        (b"", "not a FINER request"),
        (request[:200], "cut short"),
        (request[:100] + b"?" + request[101:], "changed on its way"),
        (request * 2, "holds 2"),
        (federation.steward.charter_file.read_bytes(), "this is a FINER charter"),
        (armour("request", renamed), "as its signature shows"),
        (b" " * (MAX_FILE_BYTES + 1), "over 4 MiB"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FinerError, match=cause):
            read_request(path)
