"""The HTTP routes, each over the same service as gRPC's methods."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from functools import partial
from importlib.resources import files
from typing import Any, TypeVar

from aiohttp import web

from finer.runtime import logs
from finer.tagger.admission import Place
from finer.tagger.answer import MakeWriter
from finer.tagger.description import describe_model
from finer.tagger.errors import RequestError
from finer.tagger.http import bodies, label_studio
from finer.tagger.http.exchange import HEADERS, JSON, Exchange, Receiving, refusal
from finer.tagger.http.openapi import openapi
from finer.tagger.messages import SHORT_BYTES
from finer.tagger.request import Request
from finer.tagger.service import TaggingService

T = TypeVar("T")
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_Reader = Callable[[dict[str, Any]], tuple[Request, MakeWriter]]


class HttpApi:
    """Translates HTTP calls for the tagging service."""

    def __init__(self, service: TaggingService, helpers: Executor) -> None:
        self._service, self._settings, self._helpers = service, service.settings, helpers
        # JSON may spell a character in six bytes, and an emoji in twelve.
        self._receiving = Receiving(
            8 * self._settings.max_request_characters, self._settings.max_message_bytes
        )
        self._parsing = asyncio.Lock()  # parsed, a long body may take twenty times its size
        self._busy: set[web.RequestHandler] = set()
        self._lately: set[web.RequestHandler] = set()

    def application(self) -> web.Application:
        """Return the routes."""
        page, settings = files(__package__).joinpath("page.html").read_bytes(), self._settings

        def tag(fields: dict[str, Any]) -> tuple[Request, MakeWriter]:
            return bodies.tag_request(fields, settings), bodies.JsonWriter

        def fhir(fields: dict[str, Any]) -> tuple[Request, MakeWriter]:
            return bodies.fhir_request(fields, settings), bodies.FhirWriter

        application = web.Application(middlewares=[self._boundary])
        application.add_routes(
            [
                web.post("/v1/tag", partial(self._answer, "HttpTag", tag, JSON)),
                web.post("/v1/fhir", partial(self._answer, "HttpFhir", fhir, "application/fhir+json")),
                web.get("/v1/model", self._model),
                web.get("/", partial(_fixed, page, "text/html", {"Content-Security-Policy": _policy(page)})),
                web.get("/openapi.json", partial(_fixed, json.dumps(openapi()).encode(), JSON, {})),
                web.get("/health", self._health),
                web.post("/setup", self._setup),
                web.post(
                    "/predict",
                    partial(self._answer, "HttpPredict", partial(label_studio.read, limits=settings), JSON),
                ),
            ]
        )
        return application

    def connections_used(self) -> set[web.RequestHandler]:
        """Return the connections that have had a call in hand since this was last asked."""
        used, self._lately = self._lately | self._busy, set()
        return used

    @web.middleware
    async def _boundary(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        """Give every failure as JSON, and withhold an unexpected one's words, which may quote a note."""
        self._busy.add(request.protocol)
        try:
            return await handler(request)
        except RequestError as error:
            return refusal(error.kind, str(error))
        except web.HTTPMethodNotAllowed as error:
            response = refusal("UNIMPLEMENTED", f"this path takes {error.headers['Allow']}.")
            response.headers["Allow"] = error.headers["Allow"]
            return response
        except web.HTTPNotFound:
            return refusal("NOT_FOUND", "no such path. /openapi.json lists them.")
        except Exception as error:
            logs.failure("call failed", error)
            return refusal("INTERNAL", "internal error: see the server's log")
        finally:
            self._busy.discard(request.protocol)
            self._lately.add(request.protocol)

    async def _answer(
        self, method: str, read: _Reader, content_type: str, http: web.Request
    ) -> web.StreamResponse:
        place = Place(exchange := Exchange(http, self._receiving))
        try:
            with self._service.call(method, exchange.caller) as record:
                request, writer = await self._parsed(exchange, read)
                if not (answer := await self._service.tag(request, record, place, writer, spare=request.low)):
                    raise RequestError(
                        "UNAVAILABLE", "the model failed on a note. Try again, and see the server's log."
                    )
            return await exchange.send(answer, content_type)
        finally:
            self._service.admission.release(place)

    async def _parsed(self, exchange: Exchange, read: Callable[[dict[str, Any]], T]) -> T:
        try:
            if len(body := await exchange.body()) <= SHORT_BYTES:
                return read(bodies.read_object(body))
            async with self._parsing:
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._helpers, lambda: read(bodies.read_object(body)))
        finally:
            exchange.forget_body()

    async def _model(self, http: web.Request) -> web.Response:
        with self._service.call("HttpGetModel", Exchange(http, self._receiving).caller):
            return await _fixed(bodies.as_json(await describe_model(self._service)), JSON, {}, http)

    async def _health(self, _: web.Request) -> web.Response:
        self._service.engine()
        return web.json_response({"status": "UP"}, headers=HEADERS)

    async def _setup(self, http: web.Request) -> web.Response:
        """Answer Label Studio's greeting. Its body holds a user's token, and is not read."""
        with self._service.call("HttpSetup", Exchange(http, self._receiving).caller):
            return web.json_response(
                {"model_version": self._service.engine().release.version}, headers=HEADERS
            )


async def _fixed(body: bytes, content_type: str, headers: dict[str, str], _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=HEADERS | headers)


def _policy(page: bytes) -> str:
    """Return a content security policy that lets the page's own script and style run, and reach only here."""
    hashes = {
        tag.decode(): base64.b64encode(hashlib.sha256(content).digest()).decode()
        for tag, content in re.findall(rb"(?s)<(script|style)>(.*?)</\1>", page)
    }
    inline = "".join(f"{tag}-src 'sha256-{digest}'; " for tag, digest in hashes.items())
    reach = "connect-src 'self'; img-src data:; form-action 'none'; base-uri 'none'; "
    return inline + reach + HEADERS["Content-Security-Policy"]
