import os
import signal
import sqlite3
import subprocess
import sys
import tomllib
from datetime import UTC, datetime

import pytest

from finer.aggregator.schedule import Scheduler
from finer.aggregator.settings import AggregatorSettings, Schedule
from finer.aggregator.storage.round_store import RoundStore
from finer.aggregator.storage.schema import open_database
from finer.runtime.database import Database
from finer.runtime.settings import load_settings, render_settings
from finer_core.decoding import read_toml_text
from finer_core.errors import FinerError
from finer_core.files import atomic_path, is_locked, locked

FIRST = ["CREATE TABLE a (x)"]


def test_an_older_database_is_migrated_with_its_rows(tmp_path):
    with Database(tmp_path / "db", [FIRST]).write() as rows:
        rows.execute("INSERT INTO a VALUES (7)")

    with Database(tmp_path / "db", [FIRST, ["ALTER TABLE a ADD y DEFAULT 8"]]).read() as rows:
        assert tuple(rows.execute("SELECT * FROM a").fetchone()) == (7, 8)


def test_a_migration_that_fails_changes_nothing(tmp_path):
    Database(tmp_path / "db", [FIRST])
    with pytest.raises(sqlite3.OperationalError):
        Database(tmp_path / "db", [FIRST, ["DROP TABLE a", "NONSENSE"]])

    with Database(tmp_path / "db", [FIRST]).read() as rows:
        assert rows.execute("SELECT count(*) FROM a").fetchone()[0] == 0


def test_a_newer_or_damaged_database_is_refused_with_its_remedy(tmp_path):
    Database(tmp_path / "new", [FIRST, []])
    (tmp_path / "bad").write_bytes(b"not sqlite" * 100)

    with pytest.raises(FinerError, match="Upgrade FINER"):
        Database(tmp_path / "new", [FIRST])
    with pytest.raises(FinerError, match="backup"):
        Database(tmp_path / "bad", [FIRST])


def test_a_write_that_fails_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "file").write_text("old")

    with pytest.raises(KeyError), atomic_path(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyError

    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_held_lock_shows_and_turns_a_second_holder_away(tmp_path):
    with locked(tmp_path / "lock"):
        assert is_locked(tmp_path / "lock")
        with pytest.raises(FinerError, match="taken"), locked(tmp_path / "lock", busy="taken"):
            pass
    assert not is_locked(tmp_path / "lock")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_settings_are_read_however_they_were_saved(tmp_path, encoding, newline):
    text = render_settings(AggregatorSettings, {}, ["schedule.cron=0 2 * * *", "recipe.epochs=3"]).decode()
    (tmp_path / "a.toml").write_text(text.replace(" =", "\xa0="), encoding=encoding, newline=newline)

    settings = load_settings(AggregatorSettings, tmp_path / "a.toml")

    assert (settings.schedule.cron, settings.recipe.epochs) == ("0 2 * * *", 3)


def test_the_commented_defaults_of_a_new_file_are_the_real_ones(tmp_path):
    lines = render_settings(AggregatorSettings, {}).decode().splitlines()
    (tmp_path / "a.toml").write_text("\n".join(line.removeprefix("# ") for line in lines))

    assert load_settings(AggregatorSettings, tmp_path / "a.toml") == AggregatorSettings()


def test_the_environment_overrides_one_key_of_a_table(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text("[tasks]\nmin_rounds = 1\nmax_rounds = 2\n")
    monkeypatch.setenv("FINER_AGGREGATOR_TASKS__MAX_ROUNDS", "9")

    tasks = load_settings(AggregatorSettings, tmp_path / "a.toml").tasks

    assert (tasks.min_rounds, tasks.max_rounds) == (1, 9)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('lisen = "h:1"', "lisen"),
        ('listen = "nowhere"', "HOST:PORT"),
        ('[schedule]\ncron = "daily"', "schedule.cron"),
        ('[schedule]\ntimezone = "Mars/Olympus"', "schedule.timezone"),
        ("[tasks]\nmin_rounds = 50", "above max_rounds"),
        ("\nlisten = h:1", "line 2"),
        ("", "is empty"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, named):
    (tmp_path / "a.toml").write_text(text)

    with pytest.raises(FinerError, match=f"a.toml.*{named}"):
        load_settings(AggregatorSettings, tmp_path / "a.toml")


def at(day, hour, minute=0):
    return datetime(2030, 1, day, hour, minute, tzinfo=UTC)


@pytest.fixture
def ledger(tmp_path):
    return RoundStore(open_database(tmp_path / "db"))


def test_a_round_is_queued_when_the_cron_line_falls_due_in_its_zone(ledger):
    scheduler = Scheduler(Schedule(cron="0 2 * * *", timezone="America/New_York"), ledger, now=at(1, 0))

    scheduler.tick(at(1, 6, 59))
    assert ledger.unfinished() is None
    scheduler.tick(at(1, 7))
    assert ledger.unfinished().trigger == "schedule"


@pytest.mark.parametrize(("catch_up", "rounds"), [(True, 1), (False, 0)])
def test_days_of_downtime_cost_at_most_one_round(ledger, catch_up, rounds):
    schedule = Schedule(cron="0 2 * * *", catch_up=catch_up)
    Scheduler(schedule, ledger, now=at(1, 0))

    restarted = Scheduler(schedule, ledger, now=at(9, 12))
    restarted.tick(at(9, 12))

    assert len(ledger.recent(10)) == rounds
    assert restarted.due == at(10, 2)


def test_no_exception_or_library_message_reaches_the_log():
    program = """if True:
        import logging, threading, warnings
        from finer.runtime import logs
        logs.start_logging("test")
        note = "Oriel" + " Vask"
        logging.getLogger("library").error("bad input %s", note)
        warnings.warn(note)
        thread = threading.Thread(target=int, args=[note])
        thread.start(), thread.join()
        raise KeyError(note)"""

    log = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr

    assert len(log.splitlines()) == 4
    assert "ValueError" in log
    assert "KeyError" in log
    assert "Vask" not in log


def test_a_child_stops_when_its_parent_is_gone():
    program = "from finer.runtime.children import follow_parent; import time; follow_parent(); time.sleep(60)"
    environment = {**os.environ, "FINER_LIFELINE": "1"}

    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, env=environment) as child:
        child.stdin.close()
        assert child.wait() == -signal.SIGTERM


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_a_no_break_space_is_kept_in_a_value_and_is_a_space_between_tokens(tmp_path, quote):
    text = f"# the site's key\n\xa0key\xa0=\xa0{quote}/a\xa0#b{quote}\xa0# isn't it\nn\xa0= 1\n"
    (tmp_path / "a.toml").write_bytes(text.encode())
    assert tomllib.loads(read_toml_text(tmp_path / "a.toml")) == {"key": "/a\xa0#b", "n": 1}
