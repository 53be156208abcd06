"""`inspect --follow`: serves the report on loopback, and adds to it as the game writes.

The page comes without data. `script/live.js` then asks, again and again, for the blocks that it
lacks. The server changes nothing, and answers only a request that has the token.

A spec is judged only once the record is sealed.
"""

import hmac
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.formats.growing import FileWatch
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.viewer import Report
from otel_gametrace.viewer.page import Emit, block, shell

_POLL_SECONDS = 0.05
_LEAST_PAUSE_SECONDS = 0.25
# An update costs more as the recording grows, so the pause after one is this many times as long.
_PAUSE_FACTOR = 5
# A request for news is held for so long, if there is none.
_HOLD_SECONDS = 20


class Feed:
    """The blocks of one reading of a recording, which are final, and the latest draft."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._blocks: list[bytes] = []
        self._draft = b""
        self._reading = self._revision = 0

    def begin(self) -> None:
        with self._changed:
            self._blocks, self._draft = [], b""
            self._reading += 1

    def publish(self, blocks: list[bytes], draft: bytes) -> None:
        with self._changed:
            self._blocks += blocks
            self._draft = draft
            self._revision += 1
            self._changed.notify_all()

    def news(self, after: str) -> tuple[str, bytes]:
        """What a page lacks, and the `after` for its next request. Raises ValueError."""
        reading, revision, count = map(int, after.split("-"))
        with self._changed:
            if not self._changed.wait_for(
                lambda: self._draft and self._revision != revision, _HOLD_SECONDS
            ):
                return after, b""
            blocks = self._blocks[count if reading == self._reading else 0 :]
            mark = f"{self._reading}-{self._revision}-{len(self._blocks)}"
            return mark, b"".join([*blocks, self._draft])


class Follower:
    """Reads one recording into a feed. `new_report` is given where its blocks go."""

    def __init__(self, source: Source, new_report: Callable[[Emit], Report], feed: Feed) -> None:
        self._source, self._feed, self._watch = source, feed, FileWatch(source)
        self._blocks: list[bytes] = []
        self._report = new_report(lambda *it: self._blocks.append(block(*it)))
        self._last: Entry | None = None
        # The last entry that the feed has, and whether the game was running then.
        self._published: tuple[Entry | None, bool] = None, False
        self._due = time.monotonic() + _LEAST_PAUSE_SECONDS

    def run(self) -> None:
        """It goes on after a seal, since a game may append. It raises if the file is gone."""
        self._feed.begin()
        with self._watch.reading(), self._source.named_in_errors():
            for entry in self._source.entries(self._wait):
                self._report.contents.add([entry])
                self._last = entry
                self._publish(is_at_end=False)

    def _wait(self) -> bool:
        self._watch.check(self._last)
        self._publish(is_at_end=True)
        time.sleep(_POLL_SECONDS)
        return True

    def _publish(self, is_at_end: bool) -> None:
        if (began := time.monotonic()) < self._due or self._last is None:
            return
        is_sealed = is_at_end and self._last.kind == kinds.SEALED
        is_running = not is_at_end or (not is_sealed and self._source.is_live() is not False)
        if self._published[0] is not self._last or self._published[1] != is_running:
            self._published = self._last, is_running
            draft = self._report.draft(self._source, is_running, is_sealed)
            self._feed.publish(self._blocks, draft)
            self._blocks.clear()
        now = time.monotonic()
        self._due = now + max(_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * (now - began))


class _Server(ThreadingTCPServer):
    daemon_threads = True
    # On Windows, this would let another program take the port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int, feed: Feed) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.feed, self.token, self.page = feed, secrets.token_urlsafe(24), shell(is_live=True)
        self.hosts = [f"{name}:{self.server_address[1]}" for name in ("127.0.0.1", "localhost")]

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A tab may be closed at any moment.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 3 * _HOLD_SECONDS

    def do_GET(self) -> None:
        host, origin = self.headers["Host"], self.headers["Origin"]
        token = self.server.token.encode()
        try:
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            # Another name for this address is how a website would reach it.
            if host not in self.server.hosts or origin not in (None, f"http://{host}"):
                self._answer(HTTPStatus.FORBIDDEN, b"Other hosts and origins are refused.")
            elif not hmac.compare_digest(query.get("token", "").encode(), token):
                self._answer(HTTPStatus.FORBIDDEN, b"Open the whole address that was printed.")
            elif url.path == "/":
                self._answer(HTTPStatus.OK, b"".join(self.server.page), "text/html")
            elif url.path == "/blocks":
                mark, blocks = self.server.feed.news(query.get("after", ""))
                self._answer(HTTPStatus.OK, b"%b\n%b" % (mark.encode(), blocks))
            else:
                self._answer(HTTPStatus.NOT_FOUND, b"There is no such page.")
        except ValueError:
            self._answer(HTTPStatus.BAD_REQUEST, b"The address cannot be read.")

    def _answer(self, status: HTTPStatus, body: bytes, media_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A request's address holds the token, so nothing is logged."""


@contextmanager
def serving(feed: Feed, port: int) -> Iterator[str]:
    """Gives the page's address. Port 0 is any free one."""
    try:
        server = _Server(port, feed)
    except OSError as error:
        problem = f"cannot listen on port {port} ({error.strerror}); choose another with --port"
        raise InvalidInputError(problem) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{server.hosts[0]}/?token={server.token}"
        finally:
            server.shutdown()
