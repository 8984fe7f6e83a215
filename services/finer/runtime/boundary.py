"""Keeps an uncaught exception's text, which may quote a note, from reaching a gRPC caller."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from finer.runtime import logs
from finer.runtime.failures import describe
from finer_core.errors import FinerError

_Context = grpc.aio.ServicerContext[Any, Any]
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class ErrorBoundary(grpc.aio.ServerInterceptor):
    """Answers a FinerError with FAILED_PRECONDITION and its message, and anything else with a bare INTERNAL.

    Handlers are coroutines or async generators, and choose any other status with `context.abort`.
    """

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        """Return the method's handler with its exceptions caught, or None for an unknown method."""
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        kind = next(kind for kind in _KINDS if getattr(handler, kind))
        guarded = _guard(getattr(handler, kind), handler_call_details.method)
        make_handler = getattr(grpc, f"{kind}_rpc_method_handler")
        return make_handler(guarded, handler.request_deserializer, handler.response_serializer)


def _guard(behaviour: Callable[[Any, _Context], Any], method: str) -> Callable[[Any, _Context], Any]:
    async def call(request: Any, context: _Context) -> Any:
        try:
            return await behaviour(request, context)
        except Exception as error:
            await _abort(error, context, method)

    async def stream(request: Any, context: _Context) -> AsyncIterator[Any]:
        responses = behaviour(request, context)
        try:
            async for response in responses:
                yield response
        except Exception as error:
            await _abort(error, context, method)
        finally:
            await responses.aclose()

    return stream if inspect.isasyncgenfunction(behaviour) else call


async def _abort(error: Exception, context: _Context, method: str) -> None:
    if isinstance(error, grpc.aio.AbortError):
        raise error
    if isinstance(error, FinerError):
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, describe(error))
    logs.failure("call failed", error, method=method)
    await context.abort(grpc.StatusCode.INTERNAL, "internal error: see the server's log")
