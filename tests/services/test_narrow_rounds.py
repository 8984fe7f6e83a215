"""When a real federation sums in 16 bits, and what its sites then download."""

import json

from finer.aggregator.storage.directory import AggregatorDirectory
from tests.services.rig import AGGREGATOR, NARROW, finer

THREE = ("a", "b", "c")


def record_widths(tamper):
    """Return a list that gets the width of each update's plan."""
    widths = []

    def record(site, instruction):
        if site == "a" and (quantiser := json.loads(instruction.prepare.plan or "{}").get("quantiser")):
            widths.append(16 if "narrow_clip" in quantiser else 32)

    tamper(record)
    return widths


def test_only_a_new_folder_has_16_bits_unless_the_environment_asks(tmp_path, monkeypatch):
    def bits():
        return AggregatorDirectory(tmp_path / "hub").settings.sum_bits

    finer(AGGREGATOR, "init", "--dir", tmp_path / "hub", "--host", "127.0.0.1")
    assert bits() == 16
    path = tmp_path / "hub/aggregator.toml"
    path.write_text(path.read_text().replace("sum_bits = 16", ""))
    assert bits() == 32
    monkeypatch.setenv("FINER_AGGREGATOR_SUM_BITS", "16")
    assert bits() == 16


def test_sites_too_light_for_16_bits_go_on_in_32_also_after_a_restart(federation, tamper):
    federation, widths = federation(sites=THREE, count=20, aggregator={"sum_bits": 16}), record_widths(tamper)
    federation.start()

    assert federation.round().model == 1
    assert "too light for a 16-bit sum" in federation.aggregator.rounds.get(1).detail
    federation.stop(AGGREGATOR)
    federation.start(AGGREGATOR)
    assert federation.round().model == 2
    assert widths == [16, 32, 32]


def test_one_site_with_a_budget_keeps_the_sum_in_32_bits(federation, tamper):
    federation, widths = federation(sites=THREE[:2], count=20, aggregator=NARROW), record_widths(tamper)
    federation.admit("c", settings={"policy.dp.epsilon": 8})
    federation.command("c", "add", federation.folder / "export.jsonl", "--covers", "AGE", "--covers", "CITY")
    federation.start()

    assert "from 3 sites" in federation.round().detail
    assert widths == [32]
