"""A node whose clock was wrong for a while."""

from contextlib import closing
from datetime import datetime, timedelta

from finer.node.process.learner import Learner
from finer_core.trust import charter, identity
from tests.services.rig import AGGREGATOR, finer, wait_for


class Ahead(datetime):
    @classmethod
    def now(cls, tz=None):
        return super().now(tz) + timedelta(days=4000)


def test_a_charter_that_seemed_expired_is_taken_at_the_next_check_in(empty, monkeypatch):
    federation, accept = empty(sites=("a",)), identity.Identity.accept_charter
    finer("steward", "types", "--dir", federation.steward, "DATE")
    federation.install_charter()
    federation.start(AGGREGATOR)

    def accept_while_ahead(self, *signed):
        with monkeypatch.context() as patch:
            patch.setattr(charter, "datetime", Ahead)
            return accept(self, *signed)

    with closing(Learner(federation.node("a"))) as learner:
        with monkeypatch.context() as patch:
            patch.setattr(identity.Identity, "accept_charter", accept_while_ahead)
            wait_for(learner.poll_once)
        assert [entry["reason"] for entry in federation.audit("a", "charter_refused")] == ["expired"]

        federation.aggregator.rounds.request("operator")
        learner.poll_once()

    assert "DATE" in federation.node("a").charter.types
