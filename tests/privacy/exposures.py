"""Ways in which an aggregator exposed a site of release 0.1.0. Each plays one out, and returns what it saw.

They run on the released code and on today's, and use a protection wherever the code has it.
"""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np

import finer_core
from finer.v1 import federation_pb2 as pb
from finer_core.federation.poll import decode_tally
from finer_core.federation.quantiser import Quantiser
from finer_core.learning import trainer
from finer_core.learning.private import PrivateTrainer
from finer_core.records import canonical
from finer_core.trust.charter import SignedCharter
from finer_core.weights.model import Model, grow, initial_model
from tests.learning.tiny import RECIPE, notes
from tests.privacy.scripted import CATALOGUE, IS_RELEASE, PRIVATE, STRICT_GATE, Hub, said
from tests.privacy.twins import odd_patient
from tests.services.rig import finer


def _federation(folder, base, sites, *, counts):
    hub = Hub.found(folder, base, sites)
    for seed, (name, count) in enumerate(zip(sites, counts, strict=True)):
        hub.sites[name].add(notes(count, seed=seed))
    return hub


def _spy(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def attestations(folder, base):
    """What check-ins show of the audit log, at a private site and at one that never had a budget."""
    with _federation(folder, base, {"private": PRIVATE | STRICT_GATE, "plain": {}}, counts=(4, 4)) as hub:
        site, lengths = hub.sites["private"], []
        site.add([odd_patient("holdout")])
        content = json.loads(site.check_in(1).checkpoint.content)
        for round, label in enumerate(("B-CITY", "O"), start=2):
            hub.publish(hub.saying(label, ("CITY",)))
            lengths.append(json.loads(site.check_in(round).checkpoint.content)["audit_entries"])

        def forged(name, entries):
            return pb.Checkpoint(content=canonical(content | {"site": name, "audit_entries": entries}))

        content.pop("sealed_head", None)
        return {
            "verdicts": [entry["accepted"] for entry in site.audit("model_judged")],
            "growth": np.diff([content["audit_entries"], *lengths]).tolist(),
            "answers_to_guesses": [said(site.check_in(4, forged("private", n))) for n in (1, 1000)],
            "plain_site_attests": hub.sites["plain"].check_in(1, forged("plain", 0)).HasField("checkpoint"),
        }


def free_training(folder, base):
    """Plans that no sum follows, at a private site that allows two updates a day."""
    settings = PRIVATE | {"policy.max_rounds_per_day": 2, "policy.dp.weight": 1}
    with (
        _federation(folder, base, {"a": settings}, counts=(4,)) as hub,
        _spy(PrivateTrainer, "train") as train,
    ):
        site, answers = hub.sites["a"], []
        coarse = {"quantiser": Quantiser(sites=1, max_weight=1_000_000)}
        for round, changes in [(1, coarse), (1, {}), (2, {}), (3, {})]:
            site.stop()
            site.check_in(round)
            answers.append(said(site.prepare(hub.plan(round, **changes))))
        return {
            "answers": answers,
            "trainings": train.call_count,
            "charges": len(site.audit("privacy_charged")),
        }


def few_annotators(folder, base):
    """Four sites, of which all annotate AGE, three CITY and one SIGN."""
    covers = {"a": ("AGE", "CITY", "SIGN"), "b": ("AGE", "CITY"), "c": ("AGE", "CITY"), "d": ("AGE",)}
    strictest = ["--min-sites-per-type", 3] if IS_RELEASE else ["--enforce-type-floor"]
    finer("steward", "init", "--dir", folder, "--name", "N", "--type", "AGE", "--encoder", base.folder)
    default = SignedCharter.read(folder / "charter.txt").charter.privacy
    with Hub.found(folder / "strict", base, {name: {} for name in covers}, charter=strictest) as hub:
        for seed, (name, types) in enumerate(covers.items()):
            hub.sites[name].add(
                notes(40 if name == "a" else 4, seed=seed, types=types, mentioning=types[-1:])
            )
        finished = [said(answer) for answer in hub.sum(hub.plan(1)).values()]
        start = grow(hub.first, CATALOGUE)
        heads = {name: _head(vector, start) for name, vector in hub.inputs.items()}
        total = sum(heads.values())
        lost = [said(answer) for answer in hub.sum(hub.plan(2), until="confirm", losing=["c"]).values()]

        hub.publish(hub.saying("B-SIGN", ("SIGN",)))
        hub.sites["a"].check_in(3)
        hub.sum(hub.poll(3), until="mask")
        tally = decode_tally(sum(hub.inputs.values()), CATALOGUE)
        rows, lone = start.labels.rows, start.labels.rows(["SIGN"])
        return {
            "default_floor": default.min_sites_per_type - default.max_colluders,
            "whole_sum": finished,
            "rows_in_total": [name for name in CATALOGUE if total[rows([name])].any()],
            "lone_rows_shown": bool(total[lone].any() and (total[lone] == heads["a"][lone]).all()),
            "after_a_drop_out": lost,
            "lone_counts_shown": "SIGN" in tally.holdout,
        }


def _head(vector, start):
    """An update's head weights, which follow its header and the head's bias."""
    shape = start.tensors["classifier.weight"].shape
    at = 1 + len(start.labels.types) + shape[0]
    return vector.view(np.int32)[at : at + np.prod(shape)].reshape(shape).astype(np.int64)


def large_site(folder, base):
    """A site with ten times the notes of two others, which caps its weight near theirs if it can."""
    sites = {"large": {} if IS_RELEASE else {"policy.max_weight": 80}, "b": {}, "c": {}}
    with _federation(folder, base, sites, counts=(100, 10, 10)) as hub:
        hub.sum(hub.plan(1), until="mask")
        vectors = {name: vector.view(np.int32).astype(float) for name, vector in hub.inputs.items()}
        large, total = vectors["large"], sum(vectors.values())
        return {
            "share": large[0] / total[0],
            "cosine": large @ total / np.linalg.norm(large) / np.linalg.norm(total),
            "reported": "weighs at most 80 words" in " ".join(hub.sites["large"].run("report").split()),
        }


def crafted_plans(folder, base):
    """What a new node with its default settings trains, when asked for extremes and for other layouts."""
    with _federation(folder, base, {"a": {}}, counts=(3,)) as hub, _spy(trainer, "fit") as fit:
        site = hub.sites["a"]

        def trained(**recipe):
            site.prepare(hub.plan(1, recipe=RECIPE.model_copy(update=recipe | {"head_warm_up_steps": 0})))
            *_, batches, used = fit.call_args.args
            return {"steps": len(batches), "dropout": used.dropout, "epochs": used.epochs}

        def answer(tensors):
            card = hub.publish(Model(hub.first.labels, tensors), task=hub.start.task)
            return said(site.prepare(hub.plan(2, model=card.ref)))

        head = {name: tensor for name, tensor in hub.first.tensors.items() if name.startswith("classifier")}
        found = {"single": trained(epochs=1, batch_size=1024, dropout=0.0), "head_only": answer(head)}
        found["long"] = trained(epochs=50)
        journal = site.home().journal() if IS_RELEASE else site.home().journal.updates
        journal.record_sent(hub.start.ref, 1, task=1, revision=1, unit=None)
        top_layer = initial_model(base, RECIPE.model_copy(update={"frozen_layers": 1}))
        return found | {"other_layout": answer(top_layer.tensors)}


def withheld_charter(folder, base):
    """The steward asks for a budget, and the aggregator keeps that charter from the site."""
    with _federation(folder, base, {"a": {}}, counts=(4,)) as hub:
        site = hub.sites["a"]

        finer("steward", "privacy", "--dir", folder / "steward", "--epsilon", 8)
        answers = [said(site.check_in(1)), said(site.prepare(hub.plan(1)))]
        page = " ".join((Path(finer_core.__file__).parents[1] / "docs/privacy.md").read_text().split())
        return {
            "trains_without_noise": answers == ["", ""] and not site.audit("privacy_charged"),
            "manual_denies_it": "The aggregator has no say" in page,
            "manual_warns": "can withhold a tighter charter" in page,
        }
