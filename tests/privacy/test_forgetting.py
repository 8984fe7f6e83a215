import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from finer.cli.main import build
from finer.node.storage.examples import ExampleStore
from finer.node.storage.replay_models import GENERATOR_CONTEXT
from finer_core.errors import FinerError
from finer_core.federation.published import ModelRef
from finer_core.trust.sealing import Sealer
from tests.privacy.sites import PRIVATE, THREE, add, patients, spend, with_notes
from tests.services.rig import OLD


@pytest.fixture
def site(empty):
    site = empty(sites=("a",))
    add(site, "a", patients(100, seed=1))
    return site


def forget(site, *options):
    return json.loads(site.command("a", "forget", "--json", *options))


def raw(home):
    return b"".join(path.read_bytes() for path in home.folder.rglob("*") if path.is_file())


def column(home, file, query):
    with closing(sqlite3.connect(home.folder / file)) as connection:
        return {row[0] for row in connection.execute(query)}


def keep_generator(home, text):
    sealed = home.sealer.seal(text, context=GENERATOR_CONTEXT)
    home.journal.replay.record_generator(home.examples.revision(), sealed)
    return sealed


@pytest.mark.parametrize("side", ["training", "holdout"])
def test_forgetting_a_patient_leaves_no_byte_of_their_notes_in_any_file(site, side):
    home = site.node("a")
    store = home.examples
    patient = getattr(store, side)()[0].patient
    keys = [store.keys(note) for note in getattr(store, side)() if note.patient == patient]
    others = [note for note in store.training() + store.holdout() if note.patient != patient]
    sealed = column(home, "examples.sqlite", "SELECT sealed FROM notes")
    with closing(sqlite3.connect(home.folder / "examples.sqlite")) as running:  # keeps the WAL in being
        running.execute("SELECT 1 FROM notes").fetchall()
        assert forget(site, "--patient", patient)[f"{side}_notes"] == 2
        left = raw(home)

    gone = sealed - column(home, "examples.sqlite", "SELECT sealed FROM notes")
    assert len(gone) == 2
    traces = [*(data[24:56] for data in gone), *(key for pair in keys for key in pair), patient.encode()]
    assert [trace for trace in traces if trace in left] == []
    assert store.training() + store.holdout() == others


def test_only_the_generators_made_from_a_forgotten_note_go_even_if_it_was_retired(site):
    home = site.node("a")
    keep_generator(home, b"first")
    add(site, "a", patients(10, seed=2))
    affected, note = keep_generator(home, b"second"), home.examples.training(after=1)[0]
    add(site, "a", patients(10, seed=3))
    keep_generator(home, b"third")
    home.examples.drop_training(upto=3, within=frozenset(OLD))

    receipt = forget(site, "--document", note.id)
    assert (receipt["already_retired_notes"], receipt["generators"]) == (1, 1)
    assert list(home.journal.replay.generators()) == [1, 3]
    assert affected not in raw(home)


def test_the_receipt_names_the_models_that_learned_from_the_notes(federation):
    federation = federation(sites=THREE, count=20)
    home = federation.node("a")
    federation.start()
    federation.round()
    add(federation, "a", patients(10, seed=50))
    federation.round()
    release = federation.gated("a").release
    home.journal.updates.record_sent(ModelRef(version=2, digest="0" * 64), 3, task=1, revision=2, unit=None)

    late = forget(federation, "--patient", home.examples.training(after=1)[0].patient)
    assert (late["models"], late["unconfirmed_models"], late["releases"]) == ([2], [3], [release])
    assert forget(federation, "--patient", home.examples.training()[0].patient)["models"] == [1, 2]
    assert federation.audit("a", "notes_forgotten")[0]["models"] == [2]


def test_a_forgetting_that_was_cut_short_is_finished_by_repeating_it(site):
    home = site.node("a")
    patient = home.examples.training()[0].patient
    keep_generator(home, b"text")
    home.examples.withdraw(patients=[patient], documents=[])
    assert forget(site, "--patient", patient)["generators"] == 1


def test_an_unknown_id_is_an_error_that_does_not_quote_it_and_the_others_are_forgotten(site):
    home = site.node("a")
    patient = home.examples.training()[0].patient
    arguments = ["node", "forget", "--dir", str(home.folder), "--patient", "-"]
    result = CliRunner().invoke(
        build("node"), arguments, input=f"{patient}\r\n\r\nnobody-7\r\n".encode("utf-16")
    )
    assert "id number 2 " in str(result.exception)
    assert "2 from training" in result.output
    assert "nobody-7" not in f"{result.exception}{result.output}{raw(home)}"


def test_a_patient_whom_pandas_respelled_is_caught_at_import_and_at_forget(empty):
    site = empty(sites=("a",))
    home, [first, second] = site.node("a"), patients(1, seed=1)
    add(site, "a", [replace(first, patient="10234")])
    with pytest.raises(FinerError, match=r"private\.jsonl line 1: the patient's id differs") as refusal:
        add(site, "a", [replace(second, patient="10234.0")])
    site.command("a", "backup", site.folder / "a.tar")

    arguments = ["node", "forget", "--dir", str(home.folder), "--patient", "10234.0"]
    result = CliRunner().invoke(build("node"), arguments)
    assert "KEPT under ids that look like those given: 1 (INCOMPLETE" in result.output
    assert "id number 1 " in str(result.exception) and "--look-alikes same" in str(result.exception)
    assert "10234" not in f"{refusal.value}{result.exception}{result.output}"

    said = site.command("a", "add", site.folder / "private.jsonl", "--look-alikes", "same")
    assert "1 notes were stored under another spelling" in said
    receipt = forget(site, "--patient", "010234", "--look-alikes", "same")
    assert (receipt["training_notes"] + receipt["holdout_notes"], receipt["look_alike_notes"]) == (2, 0)
    site.command("a", "restore", site.folder / "a.tar", "--replace")
    assert site.node("a").examples.training() + site.node("a").examples.holdout() == []


def test_rotation_seals_everything_again_and_a_retired_key_opens_nothing(site, tmp_path):
    home = site.node("a")
    notes, generator = home.examples.training(), keep_generator(home, b"text")
    sealed = column(home, "examples.sqlite", "SELECT sealed FROM notes")
    site.command("a", "rotate-key")
    assert home.sealer.open(generator, context=GENERATOR_CONTEXT) == b"text"  # as from a backup
    site.command("a", "rotate-key", "--retire-old")

    left = raw(home)
    assert not any(data[12:56] in left for data in [generator, *sealed])
    assert home.examples.training() == notes
    assert home.sealer.open(home.journal.replay.generators()[1], context=GENERATOR_CONTEXT) == b"text"
    with pytest.raises(FinerError, match="wrong key"):
        home.sealer.open(generator, context=GENERATOR_CONTEXT)


def test_an_import_that_a_rotation_overtakes_adds_nothing(tmp_path):
    sealer = Sealer.create(tmp_path / "key")
    store = ExampleStore(tmp_path / "examples.sqlite", sealer)

    def overtaken():
        yield from patients(5, seed=1)
        sealer.rotate()
        sealer.retire_old_keys()

    with pytest.raises(FinerError, match="rotated during this import"):
        store.add(overtaken())
    assert store.revision() == 0


def test_the_report_follows_the_nodes_real_settings(empty):
    federation = empty(sites=("a",))
    federation.admit("b", settings=PRIVATE | {"policy.keep_examples": "task", "policy.min_sites": 5})
    home = with_notes(federation).node("b")
    home.journal.updates.record_sent(ModelRef(version=0, digest="0" * 64), 1, task=1, revision=1, unit=None)
    spend(home), spend(home)
    plain, private = (" ".join(federation.command(site, "report").split()) for site in "ab")

    only_plain = ["privacy: OFF", "can memorise", "at least 3 sites", "notes are kept until `finer node"]
    only_private = [" of 8 spent", "are withheld", "at least 5 sites", "1 updates left WITHOUT"]
    assert [(text in plain, text in private) for text in only_plain] == [(True, False)] * 4
    assert [(text in plain, text in private) for text in only_private] == [(False, True)] * 4
    assert "PLAIN TEXT" in plain and federation.address in plain
