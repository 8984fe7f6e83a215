import os
from datetime import UTC, datetime, timedelta

import pytest
import torch
from prometheus_client import REGISTRY

from finer.node.process import background_worker, collectors
from finer.node.rounds.availability import set_paused
from finer.node.settings import NodeSettings
from finer.node.training_hours import within
from finer.runtime.settings import render_settings
from finer_core.errors import FinerError
from finer_core.learning import trainer
from tests.node.lexicon import GOOD
from tests.privacy.sites import THREE, refusals, updates_sent
from tests.services.rig import OLD


@pytest.mark.parametrize(
    ("window", "utc", "inside"),
    [
        ("Mon-Fri 19:00-07:00", "2026-01-05 17:59", False),
        ("Mon-Fri 19:00-07:00", "2026-01-05 18:00", True),
        ("Mon-Fri 19:00-07:00", "2026-07-06 17:00", True),  # summer time
        ("Mon-Fri 19:00-07:00", "2026-01-10 05:59", True),  # Friday's night
        ("Mon-Fri 19:00-07:00", "2026-01-10 06:00", False),
        ("Mon-Fri 19:00-07:00", "2026-01-05 02:00", False),  # Sunday's night
        ("sun 22:00 - 6:00", "2026-01-05 02:00", True),
        ("Sat-Mon", "2026-01-05 22:59", True),
        ("Sat-Mon", "2026-01-05 23:00", False),
        ("18:00-24:00", "2026-01-07 22:59", True),
        ("02:00-03:00", "2026-10-25 01:30", True),  # the hour that comes twice
    ],
)
def test_hours_follow_the_sites_wall_clock(window, utc, inside):
    assert within([window], datetime.fromisoformat(f"{utc}Z"), timezone="Europe/Oslo") is inside


@pytest.mark.parametrize(
    "setting",
    [
        'learner.hours=["nights"]',
        'learner.hours=[""]',
        'learner.hours=["19:00-24:30"]',
        "learner.timezone=Europe/Olso",
        "proxy=user:hunter2@proxy:3128",
        "proxy=https://user:hunter2@proxy:3128",
        "proxy=http://user:hunter2/x@proxy:3128",
    ],
)
def test_a_bad_setting_is_refused_by_name_without_its_value(setting):
    with pytest.raises(FinerError, match=setting.partition("=")[0]) as caught:
        render_settings(NodeSettings, {"aggregator": "hub:1", "key_file": "key"}, [setting])
    assert "hunter2" not in str(caught.value)


def test_sites_sit_out_while_paused_outside_their_hours_or_past_their_daily_limit(federation):
    federation = federation(sites=THREE, count=10)
    elsewhen = f"{datetime.now(UTC) + timedelta(hours=12):%H:00-%H:59}"
    federation.admit("closed", settings={"learner.hours": [elsewhen]})
    federation.admit("limited", settings={"policy.max_rounds_per_day": 1})
    federation.admit("paused")
    for site in federation.sites[3:]:
        federation.annotate(site, OLD, count=10)
    federation.command("paused", "pause")
    federation.start()

    federation.round()
    assert federation.gated("paused").model.version == 1 and federation.status("paused")["paused"]
    federation.command("paused", "pause", "--off")
    federation.round()

    assert [updates_sent(federation, site) for site in federation.sites[3:]] == [[], [1], [2]]
    assert [refusals(federation, site) for site in federation.sites[3:]] == [[], ["daily_limit"], []]
    assert not federation.status("closed")["hours"]["open"]


def test_a_limit_stops_training_under_way_and_the_next_round_works(federation, monkeypatch):
    federation = federation(sites=THREE, count=10, aggregator={"tasks.max_rounds": 3})
    federation.admit("d", settings={"learner.memory_mb": (cap := background_worker._resident_mb() + 2000)})
    federation.annotate("d", OLD, count=40)
    fit, finished = trainer.fit, []

    def fit_until_limited(student, objective, batches, recipe):
        if is_d := len(batches) > 3 * recipe.epochs:
            if limit == "paused":
                set_paused(federation.node("d"), True)
            else:
                patch.setattr(background_worker, "_resident_mb", lambda: cap + 1)
        fit(student, objective, batches, recipe)
        finished.append(is_d)

    federation.start()
    for limit in ("memory_cap", "paused"):
        with monkeypatch.context() as patch:
            patch.setattr(background_worker, "_CHECK_SECONDS", 0)
            patch.setattr(trainer, "fit", fit_until_limited)
            assert federation.round().dropped == {"d": f"update.prepare: {limit}"}
    assert finished == [False] * 6

    federation.command("d", "pause", "--off")
    federation.round()
    assert updates_sent(federation, "d") == [3]


def test_only_heavy_work_runs_at_idle_priority_and_the_cap_reads_real_memory(site):
    home = site({"learner.yield_cpu": True, "learner.memory_mb": 50}).home
    shop = background_worker.BackgroundWorker(home)
    assert (shop.run(lambda: os.sched_getscheduler(0)), os.sched_getscheduler(0)) == (os.SCHED_IDLE, 0)
    with pytest.raises(FinerError, match=r"Raise learner\.memory_mb from 50"):
        shop.train(lambda: torch.nn.Identity()(0))


def test_gauges_follow_commands_and_survive_a_damaged_file(site, tmp_path):
    site = site({"gate.promotion": "manual"})
    collectors.watch(site.home)

    def read(*names):
        return [REGISTRY.get_sample_value(f"finer_learner_{name}") for name in names]

    switches = ("awaiting_promotion", "pinned", "paused", "last_backup_timestamp_seconds")
    site.publish(GOOD)
    assert read(*switches) == [1, 0, 0, 0]
    site.run("promote"), site.run("pin"), site.run("pause"), site.run("backup", tmp_path / "node.tar")
    assert [bool(value) for value in read(*switches)] == [False, True, True, True]
    assert read("certificate_expiry_timestamp_seconds")[0] > datetime.now(UTC).timestamp()

    (site.home.folder / "journal.sqlite").write_bytes(b"damaged" * 1000)
    assert [value == value for value in read("paused", "disk_free_bytes")] == [False, True]
