"""The gRPC adapter of the tagging service: finer.v1.TaggingService."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError

from finer.tagger.admission import Place
from finer.tagger.call import Call, Context
from finer.tagger.connections import Connections
from finer.tagger.description import describe_model
from finer.tagger.intake import Intake
from finer.tagger.messages import SHORT_BYTES, ResponseWriter, parse_request
from finer.tagger.request import Request, invalid
from finer.tagger.service import AccessRecord, Caller, TaggingService
from finer.tagger.streams import Stream, Streams
from finer.tagger.tls import caller_names
from finer.v1 import tagging_pb2 as pb

T = TypeVar("T")

SERVICE = pb.DESCRIPTOR.services_by_name["TaggingService"].full_name


class TaggingServicer:
    """Translates gRPC calls for the tagging service."""

    def __init__(self, service: TaggingService, helpers: Executor) -> None:
        self._service, self._settings, self._helpers = service, service.settings, helpers
        self._connections, self._intake = Connections(), Intake(service.settings)
        self._streams = Streams(service.settings)

    def register(self, server: grpc.aio.Server) -> None:
        """Add the methods to a server.

        Each is declared to take a stream of bytes, which is the same on the wire. gRPC would otherwise read
        and parse a request before anything could be checked.
        """
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Tag": grpc.stream_unary_rpc_method_handler(self._tag),
            "TagStream": grpc.stream_stream_rpc_method_handler(self._tag_stream),
            "GetModel": grpc.stream_unary_rpc_method_handler(self._get_model),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    async def _tag(self, _: object, context: Context) -> bytes:
        call = Call(context, self._connections)
        place = Place(call)
        call.when_over(partial(self._service.admission.release, place))
        async with call.statuses():
            with self._logged("Tag", call) as record:
                request = await self._only_message(call, self._parse)
                answer = await self._service.tag(request, record, place, ResponseWriter, spare=request.low)
        call.sending_since = time.monotonic()
        return answer

    async def _tag_stream(self, _: object, context: Context) -> None:
        call = Call(context, self._connections)
        stream = Stream(
            call,
            self._service,
            lambda first: self._intake.read(call, self._parse, first_of="stream" if first else None),
            partial(self._logged, "TagStream", call),
        )
        async with call.statuses():
            with self._logged("OpenStream", call):
                self._streams.add(stream)
            try:
                await stream.serve()
            finally:
                self._streams.discard(stream)

    async def _get_model(self, _: object, context: Context) -> bytes:
        call = Call(context, self._connections)
        async with call.statuses():
            with self._logged("GetModel", call):
                await self._only_message(call, _parse_model_request)
                model = await describe_model(self._service)
        return model.SerializeToString()

    async def _only_message(self, call: Call, parse: Callable[[bytes], Awaitable[T]]) -> T:
        if (message := await self._intake.read(call, parse, first_of="unary")) is None:
            await asyncio.sleep(1)  # a cancelled call's read ends the same way, just before it is cancelled
            raise invalid("the call ended without a request. Send one.")
        return message

    async def _parse(self, data: bytes) -> Request:
        if len(data) <= SHORT_BYTES:
            return parse_request(data, self._settings)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._helpers, parse_request, data, self._settings)

    def _logged(self, method: str, call: Call) -> AbstractContextManager[AccessRecord]:
        names = caller_names(call.context.auth_context()) if self._settings.client_ca else []
        return self._service.call(method, Caller(names, call.peer, call.context.time_remaining))


async def _parse_model_request(data: bytes) -> pb.GetModelRequest:
    with suppress(DecodeError):
        if len(data) <= SHORT_BYTES:
            return pb.GetModelRequest.FromString(data)
    raise invalid("not a GetModelRequest. Send an empty one.")
