"""Keeps an uncaught exception's text, which may quote a note, from reaching a gRPC caller."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache, partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from finer.runtime import logs
from finer.runtime.failures import describe
from finer_core.errors import FinerError

_Context = grpc.aio.ServicerContext[Any, Any]
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_MALFORMED = object()


class ErrorBoundary(grpc.aio.ServerInterceptor):
    """Answers a FinerError with FAILED_PRECONDITION and its message, and anything else with a bare INTERNAL.

    A request that cannot be parsed gets INVALID_ARGUMENT.
    Handlers are coroutines or async generators, and choose any other status with `context.abort`.
    """

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        """Return the method's handler with its exceptions caught, or None for an unknown method."""
        handler = await continuation(handler_call_details)
        return handler and _guarded(handler, handler_call_details.method)


@lru_cache(64)
def _guarded(handler: Any, method: str) -> Any:
    kind = next(kind for kind in _KINDS if getattr(handler, kind))
    guarded = _guard(getattr(handler, kind), method)
    make_handler = getattr(grpc, f"{kind}_rpc_method_handler")
    parse = handler.request_deserializer
    if parse and not handler.request_streaming:
        parse = partial(_parse_or_fault, parse)  # gRPC calls it before the handler, and would quote it
    return make_handler(guarded, parse, handler.response_serializer)


def _parse_or_fault(parse: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return parse(data)
    except DecodeError:
        return _MALFORMED


def _guard(behaviour: Callable[[Any, _Context], Any], method: str) -> Callable[[Any, _Context], Any]:
    async def call(request: Any, context: _Context) -> Any:
        if request is _MALFORMED:
            await _refuse_malformed(context, method)
        try:
            return await behaviour(request, context)
        except Exception as error:
            await _abort(error, context, method)

    async def stream(request: Any, context: _Context) -> AsyncIterator[Any]:
        if request is _MALFORMED:
            await _refuse_malformed(context, method)
        responses = behaviour(request, context)
        try:
            async for response in responses:
                yield response
        except Exception as error:
            await _abort(error, context, method)
        finally:
            await responses.aclose()

    return stream if inspect.isasyncgenfunction(behaviour) else call


async def _refuse_malformed(context: _Context, method: str) -> None:
    logs.warning("malformed request", method=method, peer=context.peer())
    message = "not this method's message with text in UTF-8. Check the caller's stubs and encoding."
    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)


async def _abort(error: Exception, context: _Context, method: str) -> None:
    if isinstance(error, grpc.aio.AbortError):
        raise error
    if isinstance(error, DecodeError):  # from a stream of requests
        await _refuse_malformed(context, method)
    if isinstance(error, FinerError):
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, describe(error))
    logs.failure("call failed", error, method=method)
    await context.abort(grpc.StatusCode.INTERNAL, "internal error: see the server's log")
