"""Patches httpx, httpx2, requests and aiohttp, so that a listener hears a request and its reply.

The classes are patched, so it does not matter when a client was made. A reply is heard as the game
reads it: nothing is read ahead, and no byte or exception is changed. A redirect is part of its
request, and so is a request that one library makes for another, as a transport does.

In a rerun, a recorded answer takes the place of the library's connection. All above that is the
library's own code, so the game's event hooks and middlewares run, and the reply is heard as ever.

The game's own transport, adapter and proxy do not run then, and a redirect is not repeated.
"""

import functools
import importlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Protocol

from otel_gametrace.models.exchange import may_be_model_call
from otel_gametrace.recording.clients.answering import Ticket


class Listener(Protocol):
    """None of its methods raises. Whatever comes after the first `end` or `leave` is ignored."""

    @property
    def ticket(self) -> Ticket | None:
        """In a rerun, this gives the answer, and the request is not sent."""

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        """The reply's head has come."""

    def feed(self, data: bytes, *, decoded: bool, live: bool = True) -> None:
        """A piece of the body. It is not `live` if the client has read it some time ago."""

    def end(self, error: BaseException | None = None) -> None:
        """The body has ended, or `error` has broken the exchange."""

    def leave(self, *, dropped: bool = False) -> None:
        """The game has closed the reply, or has `dropped` it without doing so."""


# Takes a request's URL, headers and body. It returns None for other traffic, and raises only to
# stop a rerun.
Begin = Callable[[str, Mapping[str, str], bytes | None], Listener | None]
# A class, the name of its method, and a function that makes the wrapper for that method.
Wrappers = Iterator[tuple[type, str, Callable[[Any], Any]]]

# It holds an item while a request is being sent. A list, since a task may inherit the variable.
_sending: ContextVar[list[Listener] | None] = ContextVar("gametrace-sending", default=None)
# Each library, and the module of this package that knows it.
_LIBRARIES = {
    "httpx": "over_httpx",
    "httpx2": "over_httpx",
    "requests": "over_requests",
    "aiohttp": "over_aiohttp",
}


def patch(begin: Begin, on_failure: Callable[[str, Exception], None]) -> Callable[[], None]:
    """Patches the libraries that are installed, and returns the function that undoes it."""
    patched: list[tuple[type, str, Any, Any]] = []
    for name, module in _LIBRARIES.items():
        try:
            library = importlib.import_module(name)
            wrappers = importlib.import_module(f"{__name__}.{module}").wrappers(library, begin)
            for owner, method, wrap in wrappers:
                original = getattr(owner, method)
                wrapper = functools.wraps(original)(wrap(original))
                setattr(owner, method, wrapper)
                patched.append((owner, method, original, wrapper))
        except Exception as error:
            if not (isinstance(error, ImportError) and error.name == name):
                on_failure(name, error)

    def undo() -> None:
        for owner, method, original, wrapper in reversed(patched):
            # If another library has patched it since, ours stays beneath and passes all through.
            if vars(owner).get(method) is wrapper:
                setattr(owner, method, original)

    return undo


def is_wanted(method: object, url: object) -> bool:
    return method == "POST" and not _sending.get() and may_be_model_call("POST", str(url))


@contextmanager
def sending(listener: Listener) -> Iterator[None]:
    """A block around the sending of a request, up to the head of its reply."""
    token = _sending.set(mark := [listener])
    try:
        yield
    except BaseException as error:
        _hear_refusal(listener, error)
        listener.end(error)
        raise
    finally:
        mark.clear()
        with suppress(ValueError):  # An abandoned coroutine is closed in another context.
            _sending.reset(token)


def _hear_refusal(listener: Listener, error: BaseException) -> None:
    """A game's event hook may raise for a reply's status, before the library hands it to us."""
    with suppress(Exception):
        response = vars(error)["response"]
        if response.status_code >= 400:
            listener.respond(response.status_code, response.headers)
            if type(content := vars(response).get("_content")) is bytes:
                hear_whole(listener, content)
            listener.leave()


def leave_on_drop(holder: object, listener: Listener) -> None:
    weakref.finalize(holder, listener.leave, dropped=True).atexit = False


def hear_whole(listener: Listener, content: bytes) -> None:
    """For a body that the client has read and decompressed already."""
    listener.feed(content, decoded=True, live=False)
    listener.end()
