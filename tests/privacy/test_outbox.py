"""Whatever a learner sends passes through its outbox, which lets out only what the step calls for."""

import ast
from pathlib import Path
from typing import get_args
from unittest.mock import Mock

import pytest

import finer.node
from finer.node.errors import PRIVATE_DECLINES, DeclineCode
from finer.node.rounds.outbox import Outbox
from finer.runtime.wire import FileChunks
from finer.v1 import federation_pb2 as pb
from tests.privacy.scripted import PRIVATE, Hub

NODE = Path(finer.node.__file__).parent
PREPARE, DEAL = pb.Instruction(id="1", prepare={}), pb.Instruction(id="1", deal={})
STOPPED = pb.ReplyRequest(instruction_id="1", declined={"reason": "site_error"})


def users(*names):
    """The node's modules that import, call or otherwise name one of these."""
    return {
        path.relative_to(NODE).as_posix()
        for path in NODE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if any(getattr(node, field, None) in names for field in ("id", "attr"))
        or (isinstance(node, ast.alias) and node.name in names)
    }


def test_only_the_outbox_can_reach_the_calls_that_send():
    assert users("FederationServiceStub", "open_channel", "_stub") == {"remote/client.py"}
    assert users("AggregatorClient", "ListenRequest") == {"rounds/outbox.py", "remote/client.py"}
    assert users("upload", "_connect") - {"remote/client.py"} == {"rounds/outbox.py"}


def test_the_only_code_that_a_private_site_keeps_back_is_the_one_about_its_update():
    assert set(get_args(DeclineCode)) - PRIVATE_DECLINES == {"empty_update"}


@pytest.fixture(scope="module")
def sends(tmp_path_factory, tiny_base):
    hub = Hub.found(tmp_path_factory.mktemp("outbox"), tiny_base, {"private": PRIVATE, "plain": {}})

    def send(site, instruction, answer):
        outbox, client = Outbox(hub.sites[site].home()), Mock()
        outbox._connect = lambda: client
        outbox.answer(instruction, answer)
        ((_, (sent,), _),) = client.method_calls
        return sent

    return send


@pytest.mark.parametrize(
    ("instruction", "answer"),
    [
        (PREPARE, pb.ReplyRequest(declined={"reason": "empty_update"})),
        (PREPARE, pb.ReplyRequest(declined={"reason": "a word of a note"})),
        (PREPARE, pb.ReplyRequest(presence={"features": ["a word of a note"]})),
        (DEAL, pb.ReplyRequest()),
        (pb.Instruction(id="1", mask={}), FileChunks(Path("examples.sqlite"))),
    ],
)
def test_an_answer_that_does_not_fit_its_step_is_stopped(sends, instruction, answer):
    assert sends("private", instruction, answer) == STOPPED


def test_nothing_rides_along_with_an_answer(sends):
    laden = pb.ReplyRequest(
        instruction_id="x", dealt={}, checkpoint={"content": b"x"}, keepsakes={"ticket": b"x"}
    )

    assert sends("private", DEAL, laden) == pb.ReplyRequest(instruction_id="1", dealt={})


def test_a_site_without_a_budget_still_says_that_its_update_is_empty(sends):
    answer = pb.ReplyRequest(instruction_id="1", declined={"reason": "empty_update"})

    assert sends("plain", PREPARE, answer) == answer
