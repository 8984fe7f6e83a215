import subprocess
import sys

import pytest

from finer_core.errors import FinerError
from finer_core.trust.audit import MAX_LINE_BYTES, AuditLog, Head, read_verified
from finer_core.trust.signatures import SigningKey

KEY = SigningKey()


@pytest.fixture
def log(tmp_path):
    log = AuditLog(tmp_path / "audit.log", KEY)
    for n in (1, 2, 3):
        log.append("unmasked", round=n)
    return log


def entries(log, key=KEY.public):
    return [entry for entry, _ in read_verified(log.path, key)]


def test_fields_come_back_and_cannot_forge_a_line(log):
    fields = {"event": "a\n{}\x1b[2J é", "sites": ["a"], "epsilon": 1e-7, "big": 2**70, "by": {"x": None}}
    head = log.append("refused", **fields)
    assert list(read_verified(log.path, KEY.public))[-1][1] == head == log.head()
    assert (head.entries, entries(log)[-1].fields) == (4, fields)
    assert log.path.read_text().replace("\n", "", 4).isprintable()


def test_an_unwritten_log_has_the_empty_head(tmp_path):
    assert AuditLog(tmp_path / "audit.log", KEY).head() == Head()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda a, b, c: [a, b.replace(b'"round":2', b'"round":9'), c], "line 2: was changed"),
        (lambda a, b, c: [a, c], "line 2: does not follow"),
        (lambda a, b, c: [b, c], "line 1: does not follow"),
        (lambda a, b, c: [a, c, b], "line 2: does not follow"),
        (lambda a, b, c: [a, b, b, c], "line 3: does not follow"),
        (lambda a, b, c: [a, b.replace(b'"round":2', b'"round":9,"round":2'), c], "line 2: is not"),
        (lambda a, b, c: [a, b, c, b"[1]\n"], "line 4: is not"),
        (lambda a, b, c: [a, b"x" * (2 * MAX_LINE_BYTES)], "line 2: is not"),
    ],
)
def test_tampering_is_found_at_its_line(log, change, problem):
    log.path.write_bytes(b"".join(change(*log.path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(FinerError, match=problem):
        entries(log)


def test_an_entry_from_another_chain_or_key_is_found(log, tmp_path):
    with pytest.raises(FinerError, match="line 1: was changed, or signed with another key"):
        entries(log, SigningKey().public)
    other = AuditLog(tmp_path / "other.log", KEY)
    other.append("started")
    other.path.write_bytes(other.path.read_bytes() + log.path.read_bytes().splitlines(keepends=True)[1])
    with pytest.raises(FinerError, match="line 2: does not follow"):
        entries(other)


def test_a_write_cut_short_at_any_byte_is_recorded_and_the_chain_goes_on(log):
    first, second, _ = log.path.read_bytes().splitlines(keepends=True)
    for size in [*range(0, len(first + second), 23), len(first) - 1, len(first), len(first + second) - 1]:
        log.path.write_bytes((first + second)[:size])
        kept = len(entries(log))
        assert kept == log.head().entries == (size >= len(first) - 1) + (size >= len(first + second) - 1)
        log.append("next")
        torn = size not in (0, len(first) - 1, len(first), len(first + second) - 1)
        assert [entry.event for entry in entries(log)][kept:] == ["audit_write_interrupted"] * torn + ["next"]


def test_nothing_is_added_to_a_damaged_log_or_beyond_the_limit(log):
    with pytest.raises(FinerError, match="is over"):
        log.append("big", text="x" * MAX_LINE_BYTES)
    assert len(entries(log)) == 3
    log.path.write_bytes(damaged := log.path.read_bytes() + b"junk\n")
    with pytest.raises(FinerError, match="last entry is damaged"):
        log.append("next")
    assert log.path.read_bytes() == damaged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_copy_saved_on_windows_still_verifies(log, encoding):
    log.path.write_bytes((log.path.read_text() + "\n").replace("\n", "\r\n").encode(encoding))
    log.append("next")
    assert len(entries(log)) == 4


def test_two_processes_make_one_chain(federation, tmp_path):
    script = """
import sys
from pathlib import Path
from finer_core.trust.audit import AuditLog
from finer_core.trust.identity import Identity
log = AuditLog(Path(sys.argv[1]), Identity(Path(sys.argv[2])))
print(flush=True)
sys.stdin.read()
for n in range(60):
    log.append("tick", n=n)
"""
    log = AuditLog(tmp_path / "shared.log", federation.a)
    command = [sys.executable, "-c", script, log.path, federation.a.folder]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    assert sorted(e.fields["n"] for e in entries(log, federation.a.public_key)) == sorted([*range(60)] * 2)
