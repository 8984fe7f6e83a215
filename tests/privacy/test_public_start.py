"""A real private federation that goes on from a tagger of public text."""

from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.weights.checkpoint import open_checkpoint
from tests.learning.tiny import NAMES, notes
from tests.privacy.sites import THREE, with_notes
from tests.services.rig import Federation, finer, wait_for


def test_sites_serve_the_public_tagger_at_once_and_train_on_from_it_under_a_budget(tmp_path, tiny_base):
    write_jsonl(public := tmp_path / "public.jsonl", notes(80, seed=5))
    flags = [part for name in NAMES for part in ("--type", name)]
    flags += ["--set", "batch_size=4", "--set", "epochs=8", "--set", "learning_rate=0.003"]
    finer(
        "steward", "public-start", public, "--encoder", tiny_base.folder, "--out", tmp_path / "start", *flags
    )
    gentle = {"policy.dp.learning_rate": 1e-3, "policy.dp.head_learning_rate": 1e-3}
    start = open_checkpoint(tmp_path / "start")

    with Federation(tmp_path, start, sites=THREE, node=gentle, charter=["--epsilon", 8]) as federation:
        with_notes(federation).start()
        wait_for(lambda: str(federation.status("a")["promoted"]).startswith("0-"))
        assert federation.round().state == "published"
        wait_for(lambda: federation.status("a")["promoted"].startswith("1-"))

    card, status = federation.aggregator.registry.latest(), federation.status("a")
    assert (card.types, card.task.teacher.version, status["privacy"]["private_rounds"]) == (
        tuple(NAMES),
        0,
        1,
    )
    assert {row["f1"] for row in status["gate"]["types"].values() if row["support"]} == {100}
