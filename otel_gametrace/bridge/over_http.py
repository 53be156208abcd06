"""Serves OTLP/HTTP, the event service as plain HTTP, and the health route.

Silent connections must not use up the process's open files. asyncio's own server accepts without
limit, and does not show a connection until its TLS handshake is over. So the accepting is done
here, and each connection is then handed to aiohttp.
"""

import asyncio
import gzip
import io
import logging
import math
import socket
import ssl
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from otel_gametrace.bridge import batches, traces
from otel_gametrace.bridge.access import Access, Address, Reason, Refusal, names_loopback
from otel_gametrace.bridge.intake import Intake, Work
from otel_gametrace.bridge.store import RETRY_SECONDS, Store

# Time for a new connection's TLS handshake and the headers of its first request.
FIRST_REQUEST_SECONDS = 60
# A connection is not closed to make room until it has been silent for this long.
_GRACE_SECONDS = 1
_POLL_SECONDS = 0.1
# A crowd of NPCs may all connect in one frame, and a client that finds no room waits a second.
_BACKLOG = 1024
_ASKED_METHOD = "Access-Control-Request-Method"
NOT_FROM_PAGES = "the bridge takes no requests from web pages that --allow-origin does not name"


class _Connection:
    def __init__(self, accepted: socket.socket, handler: asyncio.Protocol) -> None:
        self.socket, self.handler = accepted, handler
        self.idle_since = time.monotonic()  # Infinite while a request is being served.
        self.has_asked = False
        self.transport: asyncio.Transport | None = None

    def open(self, tls: ssl.SSLContext | None) -> None:
        self._opening = asyncio.create_task(self._open(tls))

    async def _open(self, tls: ssl.SSLContext | None) -> None:
        try:
            self.transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: self.handler, self.socket, ssl=tls
            )
        except OSError:  # The peer has left, or does not speak TLS.
            self.socket.close()

    def close(self) -> None:
        self._opening.cancel()
        if self.transport is not None:
            self.transport.abort()


class Connections:
    """The connections of one listening socket, from now until `stop`.

    `new_handler` makes the protocol object that serves one connection. When `limit` connections
    are open, the one that has been idle for longest is closed to make room for the next.
    """

    def __init__(
        self,
        listener: socket.socket,
        new_handler: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        limit: int,
    ) -> None:
        self._listener, self._new_handler, self._tls = listener, new_handler, tls
        self._limit = limit
        self._open: dict[asyncio.Protocol, _Connection] = {}
        listener.setblocking(False)
        self._tasks = [asyncio.create_task(each) for each in (self._accept(), self._expire())]

    @contextmanager
    def serving(self, handler: asyncio.Protocol) -> Iterator[None]:
        """Keeps a handler's connection open while one of its requests is being answered."""
        connection = self._open.get(handler)
        if connection is None:  # It was closed while its request waited for its turn.
            raise ConnectionResetError
        connection.has_asked, connection.idle_since = True, math.inf
        try:
            yield
        finally:
            connection.idle_since = time.monotonic()

    async def stop(self) -> None:
        """Accept no more. Those that are open are for their handlers to close."""
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _accept(self) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # The peer has left already, or the machine is out of files.
                await asyncio.sleep(_POLL_SECONDS)
                continue
            try:
                while not self._make_room():
                    await asyncio.sleep(_POLL_SECONDS)
            except asyncio.CancelledError:
                accepted.close()
                raise
            connection = _Connection(accepted, self._new_handler())
            self._open[connection.handler] = connection
            connection.open(self._tls)
            await asyncio.sleep(0)  # An accept that need not wait gives nobody else a turn.

    def _make_room(self) -> bool:
        if len(self._open) >= self._limit:
            self._forget_closed()
        if len(self._open) >= self._limit:
            oldest = min(self._open.values(), key=lambda each: each.idle_since)
            if oldest.idle_since > time.monotonic() - _GRACE_SECONDS:
                return False
            self._open.pop(oldest.handler).close()
        return True

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(FIRST_REQUEST_SECONDS / 10)
            self._forget_closed()
            overdue = time.monotonic() - FIRST_REQUEST_SECONDS
            for each in list(self._open.values()):
                if not each.has_asked and each.idle_since < overdue:
                    self._open.pop(each.handler).close()

    def _forget_closed(self) -> None:
        self._open = {key: each for key, each in self._open.items() if each.socket.fileno() >= 0}


class Listener(ABC):
    """An HTTP server that takes its port when made, and requests from `start` on."""

    def __init__(self, address: Address, access: Access, max_connections: int) -> None:
        self._access, self._max_connections = access, max_connections
        self._tls = access.tls.context() if access.tls else None
        self._socket = socket.create_server(address, family=address.family, backlog=_BACKLOG)
        self._runner: web.AppRunner | None = None
        self.address = address._replace(port=self._socket.getsockname()[1])

    @abstractmethod
    async def start(self, intake: Intake) -> None: ...

    async def stop(self) -> None:
        """Requests that have arrived are answered first."""
        if self._runner is not None:
            await self._connections.stop()
            self._socket.close()
            await self._runner.cleanup()
        self._socket.close()

    async def _listen(self, app: web.Application, **options: Any) -> None:
        """`options` are for aiohttp's server."""
        app.router.add_route("*", r"/{path:[\s\S]*}", self._serve)
        app.on_response_prepare.append(self._let_the_page_read)
        # aiohttp logs a malformed request's own bytes, which may hold the token.
        silent = logging.Logger("silent", logging.CRITICAL + 1)
        self._runner = web.AppRunner(
            app, access_log=None, logger=silent, auto_decompress=False, **options
        )
        await self._runner.setup()
        assert self._runner.server is not None
        self._connections = Connections(
            self._socket, self._runner.server, self._tls, self._max_connections
        )

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        with self._connections.serving(request.protocol):
            is_preflight = request.method == "OPTIONS" and _ASKED_METHOD in request.headers
            if is_preflight and self._is_from_named_page(request):
                return _consent(request)
            return await self._answer(request)

    def _is_from_named_page(self, request: web.Request) -> bool:
        return request.headers.get("Origin") in self._access.origins

    async def _let_the_page_read(self, request: web.Request, response: web.StreamResponse) -> None:
        """It reads errors too. What a gateway's upstream has said of origins is replaced."""
        if self._is_from_named_page(request):
            response.headers.popall("Access-Control-Allow-Credentials", None)
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Expose-Headers"] = "*"
            response.headers.add("Vary", "Origin")

    @abstractmethod
    async def _answer(self, request: web.Request) -> web.StreamResponse: ...

    def _refuse_browsers(self, request: web.Request) -> None:
        """Browsers send an Origin. A page whose name was pointed at loopback shows in Host too."""
        if "Origin" in request.headers and not self._is_from_named_page(request):
            raise Refusal(Reason.BROWSER, NOT_FROM_PAGES)
        trusts_its_machine = self._access.token is None and names_loopback(self.address)
        if trusts_its_machine and not names_loopback(request.headers.get("Host", "localhost")):
            raise Refusal(Reason.BROWSER, "address the bridge as localhost, or give it a token")


def _consent(preflight: web.Request) -> web.Response:
    """A preflight cannot carry the token. The request that follows it must."""
    asked = preflight.headers
    headers = {
        "Access-Control-Allow-Methods": asked[_ASKED_METHOD],
        "Access-Control-Allow-Headers": asked.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }
    if asked.get("Access-Control-Request-Private-Network") == "true":
        headers["Access-Control-Allow-Private-Network"] = "true"
    return web.Response(status=204, headers=headers)


JSON = "application/json"
PROTOBUF = "application/x-protobuf"
HEALTH = "/health"

# A web page can send neither of these types without asking first, and only a named one is told yes.
_ROUTES: dict[str, dict[str, Work]] = {
    "/v1/traces": {JSON: traces.from_json, PROTOBUF: traces.from_protobuf},
    "/v1/events": {JSON: batches.from_json, PROTOBUF: batches.from_protobuf},
    # An SDK adds /v1/traces to OTEL_EXPORTER_OTLP_ENDPOINT, but not to an address given in code.
    # Here a request must have a span, or events sent to the wrong path would be acknowledged.
    "/": {
        JSON: partial(traces.from_json, fewest=1),
        PROTOBUF: partial(traces.from_protobuf, fewest=1),
    },
}
# Fewer than the files would allow, since a TLS connection has a buffer of 256 KiB.
_MAX_CONNECTIONS = 1024
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    405: {"Allow": "POST"},
    503: {"Retry-After": str(RETRY_SECONDS)},
}


class HttpServer(Listener):
    def __init__(self, address: Address, access: Access, max_connections: int) -> None:
        super().__init__(address, access, min(max_connections, _MAX_CONNECTIONS))

    async def start(self, intake: Intake) -> None:
        self._intake = intake
        await self._listen(web.Application(), shutdown_timeout=3)

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            self._refuse_browsers(request)
            if request.path == HEALTH and request.method in ("GET", "HEAD"):
                return self._health(request)
            self._access.check_token(request.headers.get("Authorization", ""))
            return _response(request, await self._store(request))
        except Refusal as refusal:
            self._intake.count(refusal)
            reason = refusal.reason
            status = Status(code=reason.grpc_code.value[0], message=str(refusal))
            return _response(request, status, reason.http_status)

    def _health(self, request: web.Request) -> web.Response:
        """A probe needs no token, but then learns nothing about the record."""
        failing = self._intake.store.failing
        report: dict[str, object] = {"status": "failing" if failing else "ok"}
        if self._access.admits(request.headers.get("Authorization", "")):
            report |= self._intake.health()
        return web.json_response(report, status=503 if failing else 200)

    async def _store(self, request: web.Request) -> Message:
        route = _ROUTES.get(request.path)
        if route is None:
            offered = f"POST {', POST '.join(_ROUTES)} and GET {HEALTH}"
            raise Refusal(Reason.NO_ROUTE, f"the bridge has only {offered}")
        if request.method != "POST":
            raise Refusal(Reason.METHOD, "use POST")
        work = route.get(request.content_type)
        if work is None:
            raise Refusal(Reason.MEDIA_TYPE, f"set Content-Type to {JSON} or {PROTOBUF}")
        encoding = request.headers.get("Content-Encoding", "").lower()
        if encoding == "gzip":
            work = partial(self._unzip, work)
        elif encoding not in ("", "identity"):
            raise Refusal(Reason.MEDIA_TYPE, "compress with gzip, or not at all")
        self._intake.check_size(request.content_length or 0)
        try:
            return await self._intake.take(request.content.iter_any(), work)
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(Reason.STALLED, "the request broke off; send it again") from None

    def _unzip(self, work: Work, store: Store, body: bytes) -> Message:
        try:
            with gzip.open(io.BytesIO(body)) as stream:
                body = stream.read(self._intake.max_request_bytes + 1)
        except (OSError, EOFError, zlib.error):
            raise Refusal(Reason.BAD_DATA, "the body is not whole gzip data") from None
        self._intake.check_size(len(body))
        return work(store, body)


def _response(request: web.Request, message: Message, status: int = 200) -> web.Response:
    headers = _HEADERS.get(status)
    if request.content_type == PROTOBUF:
        body, content_type = message.SerializeToString(), PROTOBUF
    else:
        body, content_type = f"{json_format.MessageToJson(message, indent=None)}\n".encode(), JSON
    return web.Response(body=body, status=status, content_type=content_type, headers=headers)
