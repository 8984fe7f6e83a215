"""In 2027, Madrid's clocks go from 02:00 to 03:00 on 28 March, and back on 31 October, at 01:00 UTC."""

from datetime import UTC, datetime, timedelta

import pytest

from finer.aggregator.schedule import Scheduler
from finer.aggregator.settings import Schedule
from finer.aggregator.storage.round_store import RoundStore
from finer.aggregator.storage.schema import open_database

SPRING, AUTUMN = datetime(2027, 3, 28, tzinfo=UTC), datetime(2027, 10, 31, tzinfo=UTC)


def openings(folder, cron, midnight, *, down=(), restarting=False, catch_up=True):
    """When rounds are queued before 04:00 UTC, with a look every ten minutes but those that are `down`."""
    ledger = RoundStore(open_database(folder / "db"))
    schedule = Schedule(cron=cron, timezone="Europe/Madrid", catch_up=catch_up)
    scheduler, times = Scheduler(schedule, ledger, now=midnight), []
    for minute in range(10, 240, 10):
        now = midnight + timedelta(minutes=minute)
        if minute in down:
            continue
        if restarting and minute - 10 in down:
            scheduler = Scheduler(schedule, ledger, now=now)
        scheduler.tick(now)
        if round := ledger.unfinished():
            ledger.end(round.number, "idle", "")
            times.append(f"{now:%H:%M}")
    return times


@pytest.mark.parametrize(
    ("cron", "midnight", "expected"),
    [
        ("30 2 * * *", SPRING, ["01:00"]),
        ("30 2 * * *", AUTUMN, ["00:30"]),
        ("0 4 * * *", SPRING, ["02:00"]),
        ("0 4 * * *", AUTUMN, ["03:00"]),
        ("0 * * * *", SPRING, ["01:00", "02:00", "03:00"]),
        ("0 * * * *", AUTUMN, ["01:00", "02:00", "03:00"]),
    ],
)
def test_a_change_of_clocks_neither_skips_nor_repeats_a_round(tmp_path, cron, midnight, expected):
    assert openings(tmp_path, cron, midnight) == expected


@pytest.mark.parametrize(
    ("restarting", "catch_up", "expected"),
    [(False, True, ["01:10"]), (True, True, ["01:10"]), (True, False, [])],
)
def test_a_round_missed_before_the_repeated_hour_runs_at_most_once_in_it(
    tmp_path, restarting, catch_up, expected
):
    options = {"down": range(20, 70), "restarting": restarting, "catch_up": catch_up}

    assert openings(tmp_path, "30 2 * * *", AUTUMN, **options) == expected
