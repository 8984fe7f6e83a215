"""One script of instructions for private sites whose stores differ by one patient, and all that they send."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from finer.v1 import federation_pb2 as pb
from finer_core.federation.published import Task, encode_weights
from finer_core.federation.quantiser import Quantiser
from finer_core.learning.private import PrivateTrainer
from finer_core.text.spans import Document, Span
from finer_core.text.windows import Windower
from finer_core.weights.model import Model
from tests.learning.tiny import notes
from tests.privacy.scripted import IS_RELEASE, PRIVATE, STRICT_GATE, Hub

TYPES = ("CITY",)
ODD_WORD = "quito"
_HELD_OUT = "odd-20"
# The fields that are drawn afresh, or computed from such. Only their lengths are compared.
_FRESH = {
    "channel_key",
    "mask_key",
    "seed_commitment",
    "signature",
    "ciphertext",
    "seed_digest",
    "key_digest",
}
_FRESH |= {"value", "sealed_head", "id"}
_SETTINGS = PRIVATE | {"policy.dp.rounds": 20, "policy.max_rounds_per_day": 6, "policy.keep_examples": "task"}
_SETTINGS |= STRICT_GATE


def found(folder, base):
    """A federation in which the private site `a` has no notes yet."""
    hub = Hub.found(folder, base, {"a": _SETTINGS, "b": {}, "c": {}})
    for seed, name in enumerate("bc"):
        hub.sites[name].add(notes(4, seed=seed, types=TYPES))
    return hub


def odd_patient(side):
    """The only patient whose note names a city, under an id that the fixed key puts on this side."""
    spans = tuple(Span(6 * n, 6 * n + 5, "CITY") for n in range(30))
    patient = {"training": "odd-0", "holdout": "odd-57"}[side]
    return Document("odd", " ".join([ODD_WORD] * 30), spans, frozenset(TYPES), patient)


def transcript(federation, folder, extra=()):
    """Run the script on a copy of `federation`, and return what left site `a`, and what happened there.

    `charged` is the number of charges in the site's audit log as each training began.
    """
    with federation.copy(folder) as hub:
        site, charged, train = hub.sites["a"], [], PrivateTrainer.train
        site.add(notes(6, types=TYPES, mentioning=["AGE"]))

        def watched(trainer, units, **options):
            if units:
                charged.append(len(site.audit("privacy_charged")))
            return train(trainer, units, **options)

        with patch.object(PrivateTrainer, "train", watched):
            _script(hub, site, extra)
    examples = json.loads(site.run("status", "--json"))["examples"]
    published = {encode_weights(model): card.ref.version for card, model in hub.models}
    return {
        "sent": [[rpc, _public(request, published)] for rpc, request in site.sent],
        "charged": charged,
        "sides": [examples["training"], examples["holdout"]],
        "verdicts": [entry["accepted"] for entry in site.audit("model_judged")],
    }


def _script(hub, site, extra):
    # An honest round, and an import. Without the odd patient it brings nothing that can train.
    echo = site.check_in(1).checkpoint
    hub.sum(hub.poll(1))
    hub.sum(hub.plan(1, new_types=TYPES))
    site.repeat()
    site.add([Document("late", "no fever .", (), frozenset(TYPES), _HELD_OUT), *extra])

    # Models that the odd patient's note decides the gate's verdict on.
    for round, label in enumerate(("B-CITY", "O"), start=2):
        card = hub.publish(hub.saying(label, TYPES), round=round - 1)
        echo = site.check_in(round, echo).checkpoint
    hub.sum(hub.poll(3), until="mask")
    # Comparing sums could unmask a poll's answers, so they count as sent.
    site.sent.append(("unmasked poll", hub.inputs["a"].tolist()))
    for known, model in hub.models:
        size = len(encode_weights(model))
        site.ask(3, hand_back=pb.HandBack(version=known.ref.version), upload_bytes=size)

    # One round asked for again and again, also after a restart, and then abandoned.
    site.prepare(hub.plan(3, card))
    site.repeat()
    site.prepare(hub.plan(3, card, seed=1))
    site.stop()
    site.prepare(hub.plan(3, card))
    site.check_in(3)
    site.prepare(hub.plan(3, card))

    # Odd models and plans: one that overflows, one with a head alone, a foreign teacher, a coarse quantiser.
    plain = hub.saying("O", TYPES)
    huge = {name: np.full_like(tensor, 1e30) for name, tensor in plain.tensors.items()}
    head = {name: tensor for name, tensor in plain.tensors.items() if name.startswith("classifier")}
    site.check_in(4)
    foreign = hub.publish(hub.saying("O", ("SIGN", "DRUG")))
    site.prepare(hub.plan(4, card, task=Task(number=2, cause="examples", teacher=foreign.ref)))
    site.prepare(hub.plan(4, hub.publish(Model(plain.labels, head))))
    site.prepare(hub.plan(4, hub.publish(Model(plain.labels, huge))))
    site.check_in(5)
    site.prepare(hub.plan(5, card, quantiser=Quantiser(sites=3, max_weight=1_000_000)))

    # The gate and training both fail on the odd patient's note. Then a task retires all the others.
    with _failing_on(ODD_WORD):
        site.check_in(6)
        site.prepare(hub.plan(6, card))
        card = hub.publish(hub.saying("I-CITY", TYPES), task=Task(number=1, cause="types", teacher=card.ref))
        site.hear()
        site.hear()
        site.check_in(7)
    site.prepare(hub.plan(7, card, task=Task(number=2, cause="examples", teacher=card.ref)))

    # Past the daily limit.
    site.check_in(8)
    site.prepare(hub.plan(8, card))


@contextmanager
def _failing_on(word):
    name = "split" if IS_RELEASE else "windows"
    split = getattr(Windower, name)

    def failing(windower, text, *arguments, **options):
        if word in text:
            raise MemoryError
        return split(windower, text, *arguments, **options)

    with patch.object(Windower, name, failing):
        yield


def _public(value, published, name=""):
    """A request as plain data, with masked vectors and fresh randomness reduced to their lengths."""
    if name in _FRESH:
        return len(value)
    if isinstance(value, pb.Checkpoint):
        value = json.loads(value.content) | {"signature": value.signature}
    elif hasattr(value, "ListFields"):
        value = {field.name: content for field, content in value.ListFields()}
    if isinstance(value, dict):
        return {key: _public(content, published, key) for key, content in value.items()}
    if isinstance(value, bytes):
        return value.hex() if name else published.get(value, f"{len(value)} masked bytes")
    return value if isinstance(value, str | int | float) else [_public(item, published) for item in value]


def differences(first, second):
    """The first calls in which two transcripts differ."""
    ours, theirs = ([*found["sent"], ["end", None]] for found in (first, second))
    return [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]][:3]
