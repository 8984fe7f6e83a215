import pytest

from finer_core.trust.charter import BaseModelRef
from finer_core.trust.identity import Identity
from finer_core.trust.steward import Steward


class Federation:
    """A steward, an aggregator called hub, and sites a and b, all joined."""

    def __init__(self, folder):
        self.folder = folder
        encoder = BaseModelRef(name="tiny", digest="0" * 64)
        self.steward = Steward.create(folder / "steward", name="Test", types=["DRUG"], encoder=encoder)
        self.hub = self.admit("hub", "aggregator", ["localhost", "127.0.0.1"])
        self.a, self.b = self.admit("a"), self.admit("b")
        self.spread(self.hub, self.a)

    def admit(self, name, role="site", hosts=()):
        identity = Identity.create(self.folder / name / "identity", name, role, hosts)
        self.steward.admit([identity.request])
        identity.join(self.steward.welcome(name))
        return identity

    def spread(self, *identities):
        """Install the newest charter as another process would."""
        for identity in identities:
            Identity(identity.folder).accept_charter(self.steward.current().signed)


@pytest.fixture
def federation(tmp_path):
    return Federation(tmp_path / "ours")


@pytest.fixture
def strangers(tmp_path):
    return Federation(tmp_path / "theirs")
