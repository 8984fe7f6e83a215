"""The one way out of a learner: every reply, upload and request to listen leaves through here."""

from finer.node import metrics
from finer.node.errors import PRIVATE_DECLINES
from finer.node.privacy.budget import dp_config
from finer.node.remote.client import AggregatorClient, Downloads
from finer.node.remote.recovery_cache import RecoveryCache
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer.runtime.wire import ANSWERS, FileChunks
from finer.v1 import federation_pb2 as pb
from finer_core.secagg.masks import MaskedInput

Answer = pb.ReplyRequest | MaskedInput

_ATTESTED = ("check_in", "prepare", "advertise")


class Outbox:
    """Owns the connection to the aggregator, and lends the rest of the learner only its downloads.

    A message is built here from the parts that its step calls for, so nothing else can ride along. Keepsakes
    and hand-backs come straight from the recovery cache, which knows nothing of the notes.
    """

    def __init__(self, home: NodeDirectory) -> None:
        self._home = home
        self._cache = RecoveryCache(home)
        self._client: AggregatorClient | None = None

    def downloads(self) -> Downloads:
        """Return the calls that fetch what the aggregator publishes."""
        return self._connect()

    def listen(self, heard: pb.ListenResponse) -> pb.ListenResponse:
        """Wait for news. The request repeats the aggregator's last words, never what the site has served."""
        return self._connect().listen(charter_digest=heard.charter_digest, model_version=heard.model_version)

    def hand_back(self, instruction: pb.Instruction) -> None:
        """Answer a request for a published model's weights."""
        self._send(instruction, self._cache.hand_back(instruction))

    def answer(self, instruction: pb.Instruction, answer: Answer) -> None:
        """Send the answer to a step of a round, or a decline in its place if it does not fit that step."""
        self._send(instruction, answer)

    def close(self) -> None:
        """Close the connection, which cancels any call in flight."""
        if self._client:
            self._client.close()

    def _send(self, instruction: pb.Instruction, answer: Answer | FileChunks) -> None:
        step = instruction.WhichOneof("step") or "unknown"
        if isinstance(answer, pb.ReplyRequest):
            reply = self._screened(step, answer)
        elif (step, type(answer)) in (("mask", MaskedInput), ("hand_back", FileChunks)):
            return self._connect().upload(instruction.id, answer)
        else:
            reply = _stopped(step)
        reply.instruction_id = instruction.id
        if step == "check_in":
            try:
                reply.keepsakes.CopyFrom(self._cache.check_in(instruction))
            except Exception as error:  # a site can take part without them
                metrics.FAILURES.labels("keepsakes").inc()
                logs.failure("keepsakes failed", error)
        return self._connect().reply(reply)

    def _screened(self, step: str, answer: pb.ReplyRequest) -> pb.ReplyRequest:
        kind = answer.WhichOneof("answer")
        if kind == "declined":
            if answer.declined.reason not in PRIVATE_DECLINES and self._may_be_private():
                return _stopped(step)
            return pb.ReplyRequest(declined=answer.declined)
        if kind is None or kind != ANSWERS.get(step):
            return _stopped(step)
        attestation = answer.checkpoint if step in _ATTESTED and answer.HasField("checkpoint") else None
        return pb.ReplyRequest(checkpoint=attestation, **{kind: getattr(answer, kind)})

    def _may_be_private(self) -> bool:
        try:
            return dp_config(self._home) is not None
        except Exception:
            return True

    def _connect(self) -> AggregatorClient:
        """Return the aggregator's client, made anew when a charter has changed the certificates."""
        tls, settings = self._home.identity.tls(), self._home.settings
        if self._client is None or self._client.tls != tls:
            self.close()
            self._client = AggregatorClient(settings.aggregator, tls, proxy=settings.proxy)
        return self._client


def _stopped(step: str) -> pb.ReplyRequest:
    metrics.FAILURES.labels("privacy").inc()
    logs.warning("an answer that this step does not allow was stopped; report it as a bug", step=step)
    return pb.ReplyRequest(declined=pb.Declined(reason="site_error"))
