"""Forwards a game's requests to one model server, and has the model calls among them recorded.

The game gets the upstream's own status, headers and bytes, as they come. Nothing here waits for the
record, and nothing here knows an API. No header or URL is logged, since either may hold a key.

An upstream beyond loopback is reached through HTTPS_PROXY if that is set, and SSL_CERT_FILE names a
private certificate authority.
"""

import base64
import math
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from requests import utils
from yarl import URL

from otel_gametrace.bridge.access import Access, Address, Reason, Refusal, names_loopback
from otel_gametrace.bridge.gateway_record import HEADER_PREFIX, Call, Calls
from otel_gametrace.bridge.intake import Intake
from otel_gametrace.bridge.over_http import NOT_FROM_PAGES, Listener
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.export.endpoints import host_and_port, is_loopback, parse_url
from otel_gametrace.models.exchange import may_be_model_call

TOKEN_HEADER = f"{HEADER_PREFIX}Token"

# These are about one connection, and so are not passed on to the next.
_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
# aiohttp adds these to a request, and to a response, that does not have them.
_REQUEST_DEFAULTS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_RESPONSE_DEFAULTS = ("Content-Type", "Date", "Server")
_FOR_US = re.compile(f"Host|Expect|Origin|{HEADER_PREFIX}.*", re.IGNORECASE)
_PARENT_SEGMENT = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")
_BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)
_MAX_HEADER_BYTES = 128 * 1024
# Many model servers close a connection after 5 idle seconds. A request sent just then would fail.
_KEEP_ALIVE_SECONDS = 4
# When the server stops, aiohttp waits twice this long before it cancels the calls in flight.
_SHUTDOWN_SECONDS = 1.5


# The names of these four are the `errorType` of a call that did not get its whole reply.
class UpstreamUnreachable(Exception):
    """No connection to the upstream could be made."""


class ConnectionBroken(Exception):
    """The upstream hung up before the end of its reply, or did not speak HTTP."""


class Cancelled(Exception):
    """The game hung up before the reply began."""


class GatewayStopped(Exception):
    """The server was stopped before the end of the reply."""


class Upstream:
    """The one server that a gateway forwards to. Of its URL, only `origin` may be shown."""

    def __init__(self, text: str) -> None:
        example = "https://api.openai.com"
        url = parse_url(text, "--upstream", example)
        if not url.scheme:
            raise InvalidInputError(f"--upstream must begin with http:// or https://: {example}")
        self.host_and_port = host_and_port(url)
        try:
            quoted = URL(f"{url.scheme}://{self.host_and_port}{url.path}?{url.query}")
        except ValueError:
            raise InvalidInputError(f"--upstream is not an address such as {example}") from None
        self.origin = str(quoted.origin())
        self._path, self._query = quoted.raw_path.rstrip("/"), quoted.raw_query_string
        self.authorization = None
        if url.username or url.password:
            login = unquote(f"{url.username}:{url.password or ''}")
            self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        proxies = {} if is_loopback(url) else utils.get_environ_proxies(self.origin)
        proxy = utils.select_proxy(self.origin, proxies)
        self.proxy = proxy and utils.prepend_scheme_if_needed(proxy, "http")
        self.tls = ssl.create_default_context() if url.scheme == "https" else None
        if self.tls:  # On macOS, Python may know none of the system's authorities.
            self.tls.load_verify_locations(utils.DEFAULT_CA_BUNDLE_PATH)

    def url_for(self, target: str) -> str:
        """Where a request for this path and query goes. Raises Refusal if it could go elsewhere."""
        path, _, query = _checked(target).partition("?")
        # The game's base URL and --upstream may both end in /v1, which is meant only once.
        if not f"{path}/".startswith(f"{self._path}/"):
            path = self._path + path
        query = "&".join(filter(None, (query, self._query)))
        return f"{self.origin}{path}?{query}" if query else self.origin + path


def _checked(target: str) -> str:
    path = target.partition("?")[0]
    if not path.startswith("/") or "#" in target or _PARENT_SEGMENT.search(unquote(path)):
        advice = "the gateway is no proxy. Make it the base URL, and ask for a path without .."
        raise Refusal(Reason.BAD_DATA, advice)
    return target


class Gateway(Listener):
    """Only a subclass that gives the answers itself can do without an `upstream`."""

    def __init__(
        self, address: Address, access: Access, max_connections: int, upstream: Upstream | None
    ) -> None:
        super().__init__(address, access, max_connections)
        self._upstream = upstream
        self._session: aiohttp.ClientSession | None = None
        self._grace_ends = math.inf
        own = self.address.reachable
        own_names = (str(own), f"localhost:{own.port}")
        if upstream and names_loopback(own) and upstream.host_and_port in own_names:
            self._socket.close()
            raise InvalidInputError("--upstream is the gateway itself. Name the model's server.")

    async def start(self, intake: Intake) -> None:
        self._intake, self._calls = intake, Calls(intake)
        if self._upstream and (tls := self._upstream.tls):
            connector = aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=tls
            )
        else:
            # llama.cpp closes a connection after a stream without saying so, and a request that
            # is lost on it cannot safely be sent again. Without TLS, a new connection is cheap.
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(),  # The game decides how long it waits.
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_REQUEST_DEFAULTS,
            auto_decompress=False,
            proxy=self._upstream.proxy if self._upstream else None,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )
        app = web.Application()
        app.on_response_prepare.append(_remove_default_headers)
        await self._listen(
            app,
            handler_cancellation=True,
            shutdown_timeout=_SHUTDOWN_SECONDS,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def stop(self) -> None:
        """Calls in flight get a moment to end. The rest are broken off, and recorded as such."""
        self._grace_ends = time.monotonic() + _SHUTDOWN_SECONDS
        await super().stop()
        if self._session is not None:
            self._calls.cut_off(GatewayStopped("The gateway was stopped."))
            await self._session.close()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        upstream, target = self._upstream, request.raw_path
        try:
            self._refuse_browsers(request)
            # A page's GET may have no Origin.
            is_from_page = request.headers.get("Sec-Fetch-Site", "none") != "none"
            if is_from_page and not self._is_from_named_page(request):
                raise Refusal(Reason.BROWSER, NOT_FROM_PAGES)
            if not self._access.admits(f"Bearer {request.headers.get(TOKEN_HEADER, '')}"):
                advice = f"send the bridge's token in the header `{TOKEN_HEADER}: TOKEN`"
                raise Refusal(Reason.UNAUTHENTICATED, advice)
            url = upstream.url_for(target) if upstream else f"http://gateway{_checked(target)}"
        except Refusal as refusal:
            self._intake.count(refusal)
            return error_response(refusal.reason.http_status, str(refusal))

        given = _end_to_end(request)
        if upstream and upstream.authorization and "Authorization" not in request.headers:
            given.append(("Authorization", upstream.authorization))
        headers = [(name, value) for name, value in given if not _FOR_US.fullmatch(name)]
        begun, call = b"", None
        if may_be_model_call(request.method, url):
            begun = await _read_up_to(request.content, self._intake.max_request_bytes)
            whole = begun if len(begun) <= self._intake.max_request_bytes else None
            call = await self._calls.begin(url, given, whole)
        body = (begun or None) if request.content.at_eof() else _rest(begun, request.content)
        try:
            return await self._forward(request, url, headers, body, call)
        finally:
            # If the call is still open, the game has left it, unless `stop` is breaking it off.
            if call and time.monotonic() < self._grace_ends:
                cancelled = Cancelled("The game hung up before the reply began.")
                call.end(None if call.has_reply else cancelled, left_early=True)

    async def _forward(
        self,
        request: web.Request,
        url: str,
        headers: list[tuple[str, str]],
        body: bytes | AsyncIterator[bytes] | None,
        call: Call | None,
    ) -> web.StreamResponse:
        assert self._session is not None
        assert self._upstream is not None
        response = web.StreamResponse()
        try:
            reply = await self._session.request(
                request.method,
                URL(url, encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
            problem = f"cannot reach {self._upstream.origin} ({type(error).__name__})"
            self._calls.warn("unreachable", f"the gateway {problem}. The game is answered 502.")
            if call:
                call.end(UpstreamUnreachable(problem))
            return error_response(502, problem)
        except _BROKEN:
            break_off(request, call)
            return response

        with suppress(ConnectionError):  # The game has left.
            async with reply:  # To leave this early closes the connection, which ends the work.
                if call:
                    call.respond(reply.status, reply.headers)
                response = _Relayed(reply)
                # The head of a finished answer goes with its body. Were it sent ahead, a busy game
                # would take up two answers in the order of their heads, and not in the record's.
                if call is None or reply.content_length is None:
                    await response.prepare(request)
                await _relay(reply.content, request, response, call)
        return response


class _Relayed(web.StreamResponse):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        super().__init__(status=reply.status, reason=reply.reason, headers=_end_to_end(reply))
        self.lacks = [name for name in _RESPONSE_DEFAULTS if name not in reply.headers]


async def _remove_default_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name in response.lacks if isinstance(response, _Relayed) else ():
        response.headers.pop(name, None)


async def _relay(
    content: aiohttp.StreamReader,
    request: web.Request,
    response: web.StreamResponse,
    call: Call | None,
) -> None:
    """A call's end is queued before the game has its last bytes, so what it does next follows."""
    is_over = is_broken = False
    while not is_over:
        try:
            piece = await content.readany()
            is_over = content.at_eof()
        except _BROKEN:
            # aiohttp raises without giving the bytes that came before the break.
            piece, is_over, is_broken = content._read_nowait(-1), True, True
        if call:
            call.feed(piece)
            if is_over and not is_broken:
                call.end()
        if not response.prepared:
            await response.prepare(request)
        await response.write(piece)
    if is_broken:
        break_off(request, call)


def break_off(request: web.Request, call: Call | None) -> None:
    """Hangs up on the game as the upstream did on us, once it has had what was written."""
    if call:
        call.end(ConnectionBroken("The upstream hung up before the end of its reply."))
    if request.transport is not None:
        request.transport.close()


def _end_to_end(message: web.Request | aiohttp.ClientResponse) -> list[tuple[str, str]]:
    """The headers to pass on, spelled as they came. aiohttp can send values only in UTF-8."""
    named = {name.strip() for name in message.headers.get("Connection", "").lower().split(",")}
    dropped = _HOP_BY_HOP | named
    headers = ((name.decode(), _text_of(value)) for name, value in message.raw_headers)
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def _text_of(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


async def _read_up_to(content: aiohttp.StreamReader, limit: int) -> bytes:
    """The whole body, or a beginning of it that is longer than `limit`."""
    body = bytearray()
    while len(body) <= limit and (piece := await content.readany()):
        body += piece
    return bytes(body)


async def _rest(begun: bytes, content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    if begun:
        yield begun
    async for piece in content.iter_any():
        yield piece


def error_response(status: int, message: str) -> web.Response:
    """An answer of the gateway's own. Model clients show the message of such a body."""
    error = {"code": status, "type": "gateway_error", "message": f"gametrace: {message}"}
    return web.json_response({"error": error}, status=status)
