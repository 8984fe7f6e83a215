from contextlib import closing

import pytest

from tests.compat.federation import (
    FORGOTTEN,
    MEMBERS,
    NEW,
    OLD,
    PINNED,
    PLAIN,
    PRIVATE,
    SITES,
    Federation,
)
from tests.compat.trees import PROGRAMS, RELEASED, REPOSITORY, Tree, extract_released, has_released_commit
from tests.learning.tiny import save_encoder


@pytest.fixture(scope="session")
def released_root(tmp_path_factory):
    if not has_released_commit():
        pytest.skip(
            f"the released commit {RELEASED} is absent: this checkout has no git history that holds it"
        )
    return extract_released(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def released(released_root, tmp_path_factory):
    with closing(Tree(released_root, tmp_path_factory.mktemp("released-logs"))) as tree:
        yield tree


@pytest.fixture(scope="session")
def today(released_root, tmp_path_factory):
    with closing(Tree(REPOSITORY, tmp_path_factory.mktemp("today-logs"))) as tree:
        yield tree


@pytest.fixture(scope="session")
def original(released, tmp_path_factory):
    """A federation that only the released code has touched: two tasks of one round each, then backups.

    One site keeps a review generator and has rotated its key. Two are under differential privacy: one has
    forgotten a patient since its backup, and the other has pinned its first release. `last_metrics` holds
    each member's last scrape.
    """
    save_encoder(encoder := tmp_path_factory.mktemp("encoder"))
    with Federation(tmp_path_factory.mktemp("original")) as federation:
        federation.found(released, encoder)
        for site in SITES:
            released.finer(federation.folder / f"{site}.key", program=PROGRAMS / "released_key.py")
            federation.make_node(released, site)
        federation.admit(released, *MEMBERS)
        for name in MEMBERS:
            federation.join(released, name)
        federation.start(released, *MEMBERS)
        for version, types in enumerate((OLD, NEW), start=1):
            for site in SITES:
                federation.annotate(released, site, types)
            round = federation.round(released)
            assert (round["model"], round["dropped"]) == (version, {}), round
            federation.wait_for_gates(version)
            if version == 1:
                released.finer(*federation.command(PINNED, "pin"))
        federation.last_metrics = {name: federation.metrics(name) for name in MEMBERS}
    released.finer(*federation.command(PLAIN, "rotate-key"))
    for name in MEMBERS:
        released.finer(*federation.command(name, "backup", federation.backup(name)))
    released.finer(*federation.command(PRIVATE, "forget", "--patient", FORGOTTEN))
    return federation


@pytest.fixture
def federation(original, tmp_path):
    """A copy of the released folders, with nothing running."""
    with original.copy(tmp_path / "federation") as copy:
        yield copy
