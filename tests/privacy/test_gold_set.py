"""A gold set at a private site, through the commands."""

from dataclasses import replace

from finer.node.rounds.private_update import PrivateRound
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.federation.plan import PollPlan
from tests.learning.tiny import NAMES
from tests.privacy.sites import PRIVATE, add, patients, spend
from tests.services.rig import finer


def test_a_gold_set_changes_no_poll_spends_nothing_and_outlasts_a_new_key_and_a_restore(empty, tmp_path):
    site = empty(sites=("a",), node=PRIVATE)
    add(site, "a", patients(10, seed=1))
    home, gold = site.node("a"), patients(5, seed=2, types=tuple(NAMES))
    known = home.examples.training()[0]
    plan = PollPlan.model_construct(catalogue=tuple(NAMES))
    before = PrivateRound(home, site.base).poll(plan).tolist()
    write_jsonl(export := tmp_path / "gold.jsonl", [*gold, known, replace(known, text="Seen.", spans=())])

    said = site.command("a", "add", export, "--holdout")

    assert "1 notes are NOT held out" in said and "1 gold notes are set aside" in said
    assert "(10 of them gold)" in said and site.status("a")["examples"]["gold"] == 10
    assert "10 are the site's own gold set" in site.command("a", "report")
    assert [entry["gold"] for entry in site.audit("a", "examples_added")] == [False, True]
    assert PrivateRound(home, site.base).poll(plan).tolist() == before

    site.command("a", "backup", tmp_path / "a.tar")
    site.command("a", "rotate-key")
    finer("node", "restore", tmp_path / "a.tar", "--dir", home.folder, "--replace")
    assert "10 notes will not train" in add(site, "a", gold)
    assert site.node("a").examples.holdout()[-10:] == gold
    assert not {note.patient for unit in spend(site.node("a")) for note in unit} & {n.patient for n in gold}
