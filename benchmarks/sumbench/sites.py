"""A federation whose sites speak the real protocol, and send a fixed change in place of training."""

import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

from finer.aggregator import server
from finer.aggregator.settings import AggregatorSettings
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.node.remote.client import AggregatorClient, AggregatorError
from finer.node.rounds.participant import Participant
from finer.node.rounds.plan_executor import Contribution, PlanExecutor
from finer.node.settings import NodeSettings
from finer.node.storage.directory import NodeDirectory
from finer.runtime.member import create_member
from finer.runtime.settings import render_settings
from finer.v1 import federation_pb2 as pb
from finer_core.federation.averaging import encode_update
from finer_core.federation.plan import PollPlan, decode_plan
from finer_core.federation.quantiser import Vector
from finer_core.federation.site import Drift, poll_vector
from finer_core.text.spans import Document
from finer_core.trust.charter import BaseModelRef
from finer_core.trust.sealing import Sealer
from finer_core.trust.steward import Steward
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.model import Model

TYPE = "DRUG"
CHANGE = np.float32(0.01)


class Updates:
    """Stands in for every site's `Preparation`. They share one vector, and each masks it for itself."""

    def __init__(self, start: Model) -> None:
        self._start, self._lock = start, threading.Lock()
        self._vector: Vector | None = None

    @property
    def vector_bytes(self) -> int:
        return 0 if self._vector is None else self._vector.nbytes

    def prepare(self, plan_bytes: bytes, *, round: int) -> Contribution:
        plan = decode_plan(plan_bytes)
        if isinstance(plan, PollPlan):
            vector = poll_vector(
                plan, covers=[TYPE], has_new_examples=True, drift=Drift(0, False), verdict=None
            )
            return Contribution(plan, plan_bytes, 1, 0, None, vector)
        with self._lock:
            if self._vector is None:
                trained = {name: tensor + CHANGE for name, tensor in self._start.tensors.items()}
                self._vector = encode_update(
                    self._start,
                    trained,
                    weight=plan.quantiser.max_weight,
                    covers=[TYPE],
                    quantiser=plan.quantiser,
                )
        return Contribution(plan, plan_bytes, 1, 0, None, self._vector)


def found(
    folder: Path, address: str, count: int, *, encoder: str, lora_rank: int, bits: int
) -> tuple[AggregatorDirectory, list[NodeDirectory]]:
    pinned = BaseModelRef(name=encoder, digest=open_checkpoint(encoder).digest())
    steward = Steward.create(folder / "steward", name="Benchmark", types=[TYPE], encoder=pinned)
    values: dict[str, Any] = {
        "listen": address,
        "metrics_listen": "127.0.0.1:0",
        "sum_bits": bits,
        "recipe": {"lora_rank": lora_rank},
    }
    settings = render_settings(AggregatorSettings, values)
    create_member(folder / "hub", name="hub", role="aggregator", hosts=["127.0.0.1"], settings=settings)
    hub, sites = AggregatorDirectory(folder / "hub"), []
    for name in (f"site-{n}" for n in range(count)):
        key_file = Sealer.create(folder / f"{name}.key").key_file
        settings = render_settings(NodeSettings, {"aggregator": address, "key_file": key_file})
        create_member(folder / name, name=name, role="site", settings=settings)
        sites.append(NodeDirectory(folder / name))
        sites[-1].examples.add(Document("", f"note {n}", (), frozenset([TYPE])) for n in range(12))
    steward.admit([member.identity.request for member in (hub, *sites)])
    for member in (hub, *sites):
        member.join(steward.charter_file, fingerprint=None)
    server.prepare(hub)
    return hub, sites


def take_part(home: NodeDirectory, updates: Updates, stop: threading.Event, drops_out: bool) -> None:
    participant, heard, uploads = Participant(home, cast(PlanExecutor, updates)), pb.ListenResponse(), 0
    with closing(AggregatorClient(home.settings.aggregator, home.identity.tls())) as client:
        while not stop.is_set():
            with suppress(AggregatorError):
                heard = client.listen(charter_digest=heard.charter_digest, model_version=heard.model_version)
                if not heard.HasField("instruction"):
                    continue
                uploads += heard.instruction.HasField("mask")
                if drops_out and uploads == 2:  # the first is the poll's
                    declined = pb.Declined(reason="site_error")
                    client.reply(pb.ReplyRequest(instruction_id=heard.instruction.id, declined=declined))
                elif isinstance(answer := participant.answer(heard.instruction), pb.ReplyRequest):
                    client.reply(answer)
                else:
                    client.upload(heard.instruction.id, answer)
