"""Calls as a generated stub in any language would make them."""

from contextlib import contextmanager

import grpc
import pytest

from finer.v1 import tagging_pb2 as pb
from finer.v1.tagging_pb2_grpc import TaggingServiceStub

SMALL = ("--insecure", "--device", "cpu", "--threads", 1)


@contextmanager
def connected(tagger):
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(tagger.address, options) as channel:
        yield TaggingServiceStub(channel)


def request(*texts, **fields):
    return pb.TagRequest(documents=[pb.Document(id=str(n), text=t) for n, t in enumerate(texts)], **fields)


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def found(result):
    return [(entity.type, entity.text) for entity in result.entities]
