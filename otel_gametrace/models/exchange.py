"""One HTTP request to a model and its reply, as the details of a model call's entries.

The hooks and the gateway both use it in this order, and know nothing of any API themselves:

    exchange = Exchange.begin(method, url, headers, body, capture)  # None for other traffic.
    details.model_requested(turn, exchange.provider) | exchange.request
    exchange.respond(status, headers)
    if exchange.feed(piece):  # For each piece of the body.
        details.first_token(turn)
    details.model_ended(turn, **exchange.end(error, left_early=...))

None of these raises, whatever the bytes are. All that they give has been through `capture`.
"""

from __future__ import annotations

import base64
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from otel_gametrace.content.capture import EXCEPTIONS, INPUTS, RESULTS, CapturePolicy
from otel_gametrace.content.redaction import REDACTED
from otel_gametrace.models.apis import ROUTES, Facts, Gemini, Ollama, Reply, Route
from otel_gametrace.models.framing import DONE, Body, CorruptReply, UnreadableReply, value_of
from otel_gametrace.runs import details
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details, count, section, text

# The names of the GenAI conventions, by the end of the host. At any other host, the provider is
# the maker of the API, and the reply is marked `otherHost`, so that it gets no public price.
_PROVIDERS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "api.anthropic.com": "anthropic",
    "openrouter.ai": "openrouter",
    "api.groq.com": "groq",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "api.cohere.com": "cohere",
}
# How the names of the headers and URL parameters end that hold a credential.
_SECRET_NAMES = (
    *("key", "token", "secret", "auth", "authorization", "cookie", "password", "credential"),
    *("sig", "signature", "code"),
)
_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*")
_CODE = re.compile(r"[A-Za-z_]{1,48}")
_IN_PIECES = ("logprobs", "logprobsResult", "reasoning_details", "context")
_MAX_ERROR_CHARACTERS = 4096
_SECONDS = re.compile(r"[0-9]{1,7}(?:\.[0-9]+)?")
# The errors with which a game stops waiting: asyncio's, trio's and the gateway's.
_CANCELLED = ("CancelledError", "Cancelled")


def provider_at(host: str) -> str | None:
    return next((name for end, name in _PROVIDERS.items() if host.endswith(end)), None)


def may_be_model_call(method: str, url: str) -> bool:
    """Whether the body is worth reading. Only `Exchange.begin` can tell for certain."""
    return method.upper() == "POST" and bool(_routes_of(url.partition("?")[0]))


@lru_cache(maxsize=256)
def _routes_of(url: str) -> list[tuple[Route, str | None]]:
    """The routes that a URL without its query fits, each with the model that the path names."""
    path = unquote(url[-2048:])
    found = ((route, route.path.search(path)) for route in ROUTES)
    return [(route, match.groupdict().get("model")) for route, match in found if match]


class Exchange:
    """From `Exchange.begin`. It holds at most `framing.MAX_REPLY_BYTES` of a reply.

    Attributes:
        provider: Who is asked.
        model: The model that is asked for.
        cause: The category under which the call's tokens are totalled.
        request: The keys `modelRequest` and, if it is captured, `requestContent`.
        credentials: Those that the request carries. Nothing that the exchange gives holds one.
        is_retry: Whether the client says that it repeats a failed request. A caller may set it.
        problem: Why the reply could not be read, if so. Its usage is then unknown.
    """

    @classmethod
    def begin(
        cls,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        capture: CapturePolicy,
    ) -> Exchange | None:
        """The exchange that a request begins, or None if it is no model call.

        `url` is the whole URL, with its query. It and `headers` are never stored: they tell which
        credentials to take out of the rest. `body` is None if it could not be read.
        """
        if not may_be_model_call(method, url):
            return None
        try:
            asked = value_of(body) if body else None
            asked = asked if type(asked) is dict else {}
            given = {key for key, value in asked.items() if value}
            for route, model in _routes_of(url.partition("?")[0]):
                if any(keys <= given for keys in route.keys):
                    return cls(route, urlsplit(url), headers, known(model=model) | asked, capture)
        except ValueError:  # No client could have sent a request to this URL.
            pass
        return None

    def __init__(
        self,
        route: Route,
        url: SplitResult,
        headers: Mapping[str, str],
        asked: Details,
        capture: CapturePolicy,
    ) -> None:
        self._capture, self._reply = capture, route.reply()
        sent = _lowered(headers)
        self.credentials = _credentials_of(url, sent)
        host = url.hostname or ""
        named = provider_at(host)
        self.provider, self.cause = named or route.provider, route.reply.CAUSE
        self.request = self._request_details(asked)
        self._is_other_host = named is None
        self.model = self.request["modelRequest"].get("model")
        self.is_retry = sent.get("x-stainless-retry-count", "0") != "0"
        self.problem: str | None = None
        self._has_lines = route.reply is Ollama and asked.get("stream") is not False
        self._status: int | None = None
        self._content_type = ""
        self._advice: Details = {}
        self._begun_at = time.monotonic()
        self._body: Body | None = None
        self._has_begun = False
        self._error: object = None

    @property
    def is_complete(self) -> bool:
        """Whether nothing more can come of a stream. Gemini's may give its usage after its end."""
        body, reply = self._body, self._reply
        return reply.ended and type(reply) is not Gemini and bool(body and body.is_between_events)

    @property
    def is_refused(self) -> bool:
        """Whether the reply's status is that of a failure."""
        return self._status is not None and not 200 <= self._status < 300

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        """The reply's head has come."""
        given = _lowered(headers)
        self._status, self._content_type = status, given.get("content-type", "")
        if self.is_refused:
            self._advice = _advice_on_retrying(given)
        self._body = Body(
            given.get("content-encoding", ""),
            may_stream=not self.is_refused,
            has_lines=self._has_lines,
            keep=RESULTS in self._capture.classes,
        )

    def feed(self, data: bytes, *, decoded: bool = False) -> bool:
        """Take the next piece of the reply's body. True for the piece with the first token.

        `decoded` says that the client has decompressed it already.
        """
        had_begun = self._has_begun
        if self._body is not None:
            try:
                self._take(self._body.feed(data, decoded))
            except Exception as error:
                self._give_up(error)
        return self._has_begun and not had_begun

    def end(self, error: BaseException | None = None, *, left_early: bool = False) -> Details:
        """The arguments for `details.model_ended`, after the last piece.

        `error` is what broke the exchange. `left_early` says that the reader stopped before the
        end of the body, which counts for nothing if the reply was whole by then.
        """
        try:
            ending = self._ending(error, left_early)
        except Exception as fault:
            self._give_up(fault)
            ending = self._ending(error, left_early)
        self._body, self._reply = None, Reply()
        return ending

    def _request_details(self, asked: Details) -> Details:
        if INPUTS in self._capture.classes:
            with suppress(RecursionError):
                asked = self._hidden(asked)
        made = self._capture.request(asked)
        counts = made["modelRequest"] = known(**made["modelRequest"])
        said = next((asked[key] for key in ("contents", "input", "prompt") if key in asked), None)
        if "messages" not in counts and said is not None:
            counts["messages"] = len(said) if type(said) is list else 1
        if "contents" in asked and type(tools := asked.get("tools")) is list:
            # Gemini lists all functions as one tool.
            keys = ("functionDeclarations", "function_declarations")
            lists = [each.get(key) for each in tools if type(each) is dict for key in keys]
            counts["tools"] += sum(len(each) - 1 for each in lists if type(each) is list)
        return made

    def _take(self, events: Iterable[Any]) -> None:
        for event in events:
            if type(event) is dict:
                self._error = self._error or _error_in(event)
            elif event != DONE:
                continue
            if self._reply.add(event):
                self._has_begun = True

    def _give_up(self, error: Exception) -> None:
        is_ours = isinstance(error, UnreadableReply)
        self.problem = str(error) if is_ours else "it is not in the form of its API"
        self._body, self._reply = None, type(self._reply)()
        if isinstance(error, CorruptReply):
            self._error = {"code": "DecodingError", "message": str(error)}

    def _ending(self, error: BaseException | None, left_early: bool) -> Details:
        body, reply, status, capture = self._body, self._reply, self._status, self._capture
        accepted = status is not None and not self.is_refused
        value: Any = None
        is_whole = False
        if body is not None and body.is_stream:
            self._take(body.finish())
            value, is_whole = reply.result(), reply.ended or (reply.stopped and not left_early)
        elif body is not None:
            value = body.whole()
            is_whole = type(value) is dict
            self._error = _error_in(value[0] if value and type(value) is list else value)
        is_reply = accepted and type(value) is dict and type(reply) is not Reply
        if is_reply and reply.KEYS and not any(key in value for key in reply.KEYS):
            is_reply = False
        is_cut = left_early and not is_whole and error is None
        left_early = is_cut and accepted

        failure, message = None, None
        if self.is_refused:
            failure, message = f"HTTP {status}", self._error or value
        elif self._error:
            failure, message = _code_of(self._error), self._error
        elif error is not None:
            failure, message = type(error).__name__, str(error)
        elif body is not None and not left_early and type(reply) is not Reply:
            if body.is_stream and not is_whole:
                failure, message = "IncompleteStream", "The stream ended before its last event."
            elif not is_reply:
                self.problem = "it is not in the form of its API"

        facts = reply.facts(value) if is_reply else Facts()
        tokens = {key: each for key, each in facts.tokens.items() if count(each) is not None}
        if body is not None and body.is_stream and not reply.stopped:
            # A stream's early counts of its output are only the counts so far.
            tokens = known(**tokens | {"outputTokens": None, "reasoningTokens": None})
        # A request that was refused cost nothing. One that was accepted cost what we may not know.
        was_served = accepted and (is_reply or body is None or not self._error)
        tools = facts.tools if facts.tools or (is_whole and not failure) else None
        retry = {"retry": {"attempts": 2, "retries": 1}} if self.is_retry else None
        ending = known(
            failed=failure is not None,
            provider=self.provider,
            requested_model=self.model,
            response_model=self._name("model", facts.model),
            response_id=self._name("id", facts.id),
            stop_reason=self._name("stop_reason", facts.stop_reason),
            usage=details.usage(tokens, facts.cost) if was_served else None,
            attempts=retry,
            requested_tools=tools and capture.names("requested_tools", self._hidden(tools)),
            error_type=failure and self._hidden(failure),
            error=self._error_text(message),
            left_early=left_early or None,
            other_host=self._is_other_host or None,
        )
        if RESULTS in capture.classes:
            ending |= {"response": {}} if status is None else self._content(value, is_reply)
            response = ending["response"]
            response |= self._advice | self._interruption(error, is_cut)
            if response.get("truncated") and is_whole and not failure:
                response["complete"] = True
        return ending

    def _interruption(self, error: BaseException | None, is_cut: bool) -> Details:
        """What kept the game from getting the whole reply, if anything did."""
        kind = type(error)
        if is_cut or kind.__name__ in _CANCELLED:
            return {"leftEarly": True, "waitedSeconds": round(time.monotonic() - self._begun_at, 3)}
        if not isinstance(error, Exception):
            return {} if error is None else {"leftEarly": True}  # Such as Ctrl-C.
        name = self._name("error_type", f"{kind.__module__}.{kind.__name__}")
        return {"raised": known(type=name, message=self._error_text(str(error)))}

    def _content(self, value: Any, is_reply: bool) -> Details:
        """The reply itself, and what else it takes to give the same answer again."""
        body, allowed = self._body, value
        if is_reply and INPUTS not in self._capture.classes:
            allowed = {key: it for key, it in value.items() if key not in self._reply.ECHOES}
        kept = self._capture.admit(RESULTS, self._hidden(allowed))
        if is_reply and kept != allowed:
            kept = _without_pieces(kept)
        response = known(status=self._status, contentType=self._name("type", self._content_type))
        is_changed = kept != value
        if body is None:
            response["truncated"] = True
        elif not body.is_stream:
            response |= {} if is_reply else known(body=kept)
        elif (events := body.events()) is None:
            response["truncated"] = True
        else:
            # A credential may be split over events, so they are kept only if the reply has none.
            # Most strings recur in every event, and are searched only once.
            whole = "\n".join(dict.fromkeys("".join(events).split('"')))
            is_changed = is_changed or self._capture.redacted(self._hidden(whole)) != whole
            response |= {} if is_changed else {"events": events}
        if is_changed:
            response["redacted"] = True
        return known(result=kept if is_reply else None, response=response)

    def _name(self, argument: str, value: object) -> str | None:
        return self._capture.name(argument, self._hidden(text(value) or None))

    def _error_text(self, error: object) -> Any:
        if not error or EXCEPTIONS not in self._capture.classes:
            return None
        said = error.get("message") or error if type(error) is dict else error
        said = _QUERY.sub("", self._hidden(str(said)))
        return self._capture.admit(EXCEPTIONS, said)[:_MAX_ERROR_CHARACTERS]

    def _hidden(self, value: Any) -> Any:
        """A JSON value without the request's own credentials, whatever `redact` says."""
        if type(value) is str:
            for secret in self.credentials:
                value = value.replace(secret, REDACTED)
        elif self.credentials and type(value) is list:
            return list(map(self._hidden, value))
        elif self.credentials and type(value) is dict:
            return {self._hidden(key): self._hidden(item) for key, item in value.items()}
        return value


def _lowered(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        _as_text(name).lower(): value if type(value) is str else _as_text(value)
        for name, value in headers.items()
    }


def _as_text(value: object) -> str:
    """requests lets a header be bytes."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _advice_on_retrying(headers: dict[str, str]) -> Details:
    """Whether and when a refusal tells the client to try again. No header's text is kept."""
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    units = (("retry-after", 1), ("retry-after-ms", 1000))
    given = ((_SECONDS.fullmatch(headers.get(name, "").strip()), unit) for name, unit in units)
    seconds = next((float(number[0]) / unit for number, unit in given if number), None)
    return known(shouldRetry=should_retry, retryAfterSeconds=seconds)


def _credentials_of(url: SplitResult, headers: dict[str, str]) -> list[str]:
    """The credentials that a request carries, the longest first."""
    pairs = [each.partition("=")[::2] for each in url.query.split("&")]
    found = {url.password or ""}
    for name, value in (*pairs, *headers.items()):
        if (name := name.lower()).endswith(_SECRET_NAMES) and "idempotency" not in name:
            scheme, _, rest = value.partition(" ")
            if "cookie" in name:
                cookies = (each.partition("=")[2] for each in value.split(";"))
                found.update(each for each in cookies if len(each) >= 16)
                continue
            found.add(rest.strip() or scheme)
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    found.add(base64.b64decode(rest).decode().partition(":")[2])
    found |= set(map(unquote, found))
    # A local server takes any word for a key, and the dialogue may have that word too.
    secrets = (each for each in found if len(each) >= (16 if each.isalpha() else 8))
    return sorted(secrets, key=len, reverse=True)


def _without_pieces(value: Any) -> Any:
    """A reply may repeat its text token by token, where no search would find a credential."""
    if type(value) is dict:
        return {key: _without_pieces(it) for key, it in value.items() if key not in _IN_PIECES}
    return list(map(_without_pieces, value)) if type(value) is list else value


def _error_in(value: object) -> object:
    """What a reply or an event says has gone wrong. Each API has its own place for it."""
    if type(value) is not dict:
        return None
    if value.get("type") == "error" or value.get("object") == "error":
        return value.get("error") or value
    return value.get("error") or section(value, "response").get("error")


def _code_of(error: object) -> str:
    """The provider's own name for a failure, such as "overloaded_error"."""
    codes = map(error.get, ("code", "status", "type")) if type(error) is dict else ()
    names = (code for code in codes if type(code) is str and _CODE.fullmatch(code))
    return next((name for name in names if name != "error"), "ProviderError")
