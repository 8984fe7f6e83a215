"""Real learners in one thread, under an aggregator that a test plays, instruction by instruction.

It stands in for the gRPC stub, so it sees every call that a learner makes. It runs on the released code too.
"""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

import grpc

from finer.v1 import federation_pb2 as pb
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.federation.plan import PollPlan, TrainPlan
from finer_core.federation.published import ModelCard, ModelRef, Task, encode_weights, model_digest
from finer_core.federation.quantiser import Quantiser
from finer_core.secagg.site import SiteSum
from finer_core.trust.charter import SignedCharter
from finer_core.trust.identity import Identity
from finer_core.weights.model import grow, initial_model
from tests.learning.tiny import NAMES, RECIPE
from tests.services import rig
from tests.services.rig import assignments, finer

IS_RELEASE = hasattr(rig, "NodeHome")
CATALOGUE = tuple(NAMES)
STEPS = ("advertise", "deal", "mask", "confirm", "unmask")
FIRST_TASK = Task(number=1, cause="types")
PRIVATE = {"policy.dp.epsilon": 8, "policy.dp.steps": 1, "policy.dp.sampling_rate": 1}
STRICT_GATE = {"gate.min_support": 1, "gate.standard_errors": 0}

_CLIENT = import_module("finer.learner.link" if IS_RELEASE else "finer.node.remote.client")
_QUIET = {"learner.threads": 1, "learner.device": "cpu", "learner.yield_cpu": False}


def _repeated(flag, values):
    return [part for value in values for part in (flag, value)]


class NotFound(grpc.RpcError):
    def code(self):
        return grpc.StatusCode.NOT_FOUND

    def details(self):
        return "no change is kept"


class Site:
    """A node's learner, and the aggregator's end of its connection. `sent` is every call that it made."""

    def __init__(self, hub, name):
        self.hub, self.name, self.folder = hub, name, hub.folder / name
        self.sent, self._learner, self._news, self._answer = [], None, None, None

    def run(self, command, *arguments):
        return finer("node", command, "--dir", self.folder, *arguments)

    def add(self, documents):
        documents = [replace(note, patient=note.patient or note.id) for note in documents]
        write_jsonl(path := self.hub.folder / "export.jsonl", documents)
        self.run("add", path, *_repeated("--covers", sorted(documents[0].types)))

    def audit(self, event):
        entries = (json.loads(line)["entry"] for line in (self.folder / "audit.log").read_text().splitlines())
        return [entry["fields"] for entry in entries if entry["event"] == event]

    def home(self):
        return (rig.NodeHome if IS_RELEASE else rig.NodeDirectory)(self.folder)

    def stop(self):
        """End the learner. The next instruction starts another."""
        if self._learner:
            self._learner.close()
        self._learner = None

    def hear(self, instruction=None):
        """Let the learner listen once, and return its reply or its upload's bytes."""
        self._answer, version = None, len(self.hub.models) - 1
        self._news = pb.ListenResponse(
            charter_digest=self.hub.charter.digest, model_version=version, instruction=instruction
        )
        with patch.object(_CLIENT, "FederationServiceStub", lambda channel: self):
            self._learner = self._learner or rig.Learner(self.home())
            assert self._learner.turn() if IS_RELEASE else self._learner.poll_once()
        return self._answer

    def ask(self, round, **fields):
        return self.hear(pb.Instruction(id=self.hub.new_id(), round=round, **fields))

    def repeat(self):
        return self.hear(self._news.instruction)

    def check_in(self, round, echo=None):
        return self.ask(round, check_in=pb.CheckIn(protocols=[1], checkpoint=echo, ticket=b"%d" % round))

    def prepare(self, plan):
        return self.ask(plan.round, prepare=pb.Prepare(plan=plan.encode()))

    def __getattr__(self, rpc):
        if not rpc[0].isupper():
            raise AttributeError(rpc)

        def call(request, timeout):
            if rpc == "Upload":
                request = b"".join(piece.chunk for piece in request)
            self.sent.append((rpc, request))
            return self._respond(rpc, request)

        return call

    def _respond(self, rpc, request):
        if rpc in ("Reply", "Upload"):
            self._answer = request
            return None
        if rpc == "Listen":
            return self._news
        if rpc == "GetUploadOffset":
            return pb.GetUploadOffsetResponse(open=True)
        if rpc == "GetCharter":
            return pb.GetCharterResponse(signed_charter=self.hub.charter.signed)
        if rpc == "DownloadChange":
            raise NotFound
        card, model = self.hub.models[request.version]
        if rpc == "DownloadModel":
            return [pb.DownloadModelResponse(chunk=encode_weights(model))]
        signature = self.hub.identity.sign("model card", card.encode())
        return pb.GetModelCardResponse(card=card.encode(), signature=signature)


class Hub(ExitStack):
    """The aggregator. `inputs` holds the last vector that each site masked, which a real one never sees."""

    def __init__(self, folder, base):
        super().__init__()
        self.folder, self.base = folder, base
        self.charter = SignedCharter.read(folder / "steward/charter.txt")
        self.identity = Identity(folder / "hub/identity")
        self.sites = {name: Site(self, name) for name in sorted(self.charter.charter.sites)}
        self.models, self.inputs, self._ids = [], {}, 0
        self.first = initial_model(base, RECIPE)
        self.start = self.publish(self.first, task=Task(number=0, cause="start"))
        for site in self.sites.values():
            self.callback(site.stop)

    @classmethod
    def found(cls, folder, base, sites, *, charter=()):
        """Make the members with the real commands. `sites` maps each name to its settings."""
        steward, types = ("--dir", folder / "steward"), _repeated("--type", NAMES)
        finer("steward", "init", *steward, "--name", "Test", "--encoder", base.folder, *types, *charter)
        finer("aggregator", "init", "--dir", folder / "hub", "--host", "127.0.0.1")
        for name, settings in sites.items():
            # A fixed key fixes the hold-out, and a relative path lets the folder be copied.
            keys = rig.SealingKeys(fingerprint_key=bytes(32), keys=(bytes(32),))
            rig.write_atomic(folder / f"{name}.key", keys.encode(), private=True)
            values = assignments(_QUIET | {"key_file": f"../{name}.key"} | settings)
            finer(
                "node", "init", "--dir", folder / name, "--name", name, "--aggregator", "127.0.0.1:1", *values
            )
        finer("steward", "admit", *steward, *(folder / n / "identity/request.txt" for n in ("hub", *sites)))
        for name in sites:
            finer("node", "join", "--dir", folder / name, folder / "steward/charter.txt")
        return cls(folder, base)

    def copy(self, folder):
        return Hub(shutil.copytree(self.folder, folder), self.base)

    def new_id(self):
        self._ids += 1
        return str(self._ids)

    def publish(self, model, *, task=FIRST_TASK, round=0):
        card = ModelCard(
            federation=self.charter.charter.federation,
            base=self.charter.charter.encoder.digest,
            ref=ModelRef(version=len(self.models), digest=model_digest(model)),
            parent=self.models[-1][0].ref if self.models else None,
            round=round,
            task=task,
            task_rounds=1,
            types=model.labels.types,
            folded=tuple(sorted(model.folded)),
            contributors=3,
        )
        self.models.append((card, model))
        return card

    def saying(self, label, types):
        """A model of `types` that gives every word one label."""
        model = replace(grow(self.first, types), folded=frozenset())
        model.tensors["classifier.bias"][model.labels.names.index(label)] = 20
        return model

    def poll(self, round):
        return PollPlan(round=round, model=self.models[-1][0].ref, catalogue=CATALOGUE)

    def plan(self, round, card=None, **changes):
        """A plan that goes on with a card's task, or by default opens the first with every type."""
        fields = {
            "model": (card or self.start).ref,
            "task": card.task if card else FIRST_TASK,
            "new_types": () if card else CATALOGUE,
            "recipe": RECIPE,
            "quantiser": Quantiser(sites=len(self.sites), max_weight=200_000),
        }
        return TrainPlan(round=round, **fields | changes)

    def sum(self, plan, *, until="unmask", losing=()):
        """Run a sum up to a step, and return the answers to that one. The uploads of `losing` are lost."""
        answers = {name: site.prepare(plan) for name, site in self.sites.items()}
        attempt, mask = self.new_id(), SiteSum.mask

        def watched(running, delivery, vector):
            self.inputs[delivery.shares[0].recipient] = vector.copy()
            return mask(running, delivery, vector)

        for step in STEPS[: STEPS.index(until) + 1]:
            left = {n: a for n, a in answers.items() if not (said(a) or (step == "confirm" and n in losing))}
            with patch.object(SiteSum, "mask", watched):
                answers = {
                    name: self.sites[name].ask(
                        plan.round, attempt=attempt, **{step: _request(step, name, left)}
                    )
                    for name in left
                }
        return answers


def said(answer):
    """A decline's code, or "" for any other answer."""
    return answer.declined.reason if isinstance(answer, pb.ReplyRequest) else ""


def _request(step, name, answers):
    replies = answers.values()
    if step == "deal":
        return {"advertisements": [reply.advertisement for reply in replies]}
    if step == "mask":
        return {"shares": [s for reply in replies for s in reply.dealt.shares if s.recipient == name]}
    if step == "unmask":
        return {"confirmations": [reply.confirmation for reply in replies]}
    return {"sites": list(answers)}
