"""A recorded model call as the HTTP replies that it got, so that a rerun can give them again.

This is the reverse of `exchange.py`, which writes what is read here.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.errors import GameTraceError
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.framing import DONE
from otel_gametrace.runs.details import without
from otel_gametrace.runs.facts import Details, amount, count, section, text

Ending = Literal["whole", "broken", "left", "failed"]

# A game gets this long, beyond the time that it took when it was recorded, to leave a call again.
GRACE_SECONDS = 2.0
# OpenAI's client does not retry if it is told to wait for longer than this.
_LONGEST_RETRY_SECONDS = 120


class Unanswerable(GameTraceError):
    """The record lacks a reply. The message says why, and can follow the word "since"."""


@dataclass(frozen=True)
class Answer:
    """What one attempt at a request got.

    Attributes:
        status: The HTTP status, or None if no reply began.
        headers: The few that the record knows. The body is never compressed.
        pieces: The body. A stream has one piece for each event.
        ending: What came after the pieces. "whole" is the end of the body. "broken" is an error
            in the middle of it, and "failed" one before any reply. "left" says that the game
            stopped reading or waiting, so that the rest is unknown.
        error: The module and class of the exception that the game got, such as "httpx.ReadError".
        message: That exception's text, if it was captured.
        patience: How many seconds to stay silent after the pieces. It is 0 unless the game
            left, whose own timeout must then get the time to end the call again.
        request_hash: That of its request, if the call's first entry does not hold the request.
    """

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    pieces: tuple[bytes, ...] = ()
    ending: Ending = "whole"
    error: str | None = None
    message: str | None = None
    patience: float = 0
    request_hash: str | None = None


def request_hash(request: Details) -> str:
    """Names a request, as an exchange or the first entry of its call describes it."""
    stored = dump_value([request.get("modelRequest"), request.get(REQUEST_CONTENT)])
    return hashlib.sha256(json.dumps(json.loads(stored), sort_keys=True).encode()).hexdigest()


def answers_of(closed: Details) -> list[Answer]:
    """An answer for each attempt in the details of a `kernel.messageended`, earliest first.

    Raises Unanswerable if one of them was not captured, was redacted or was truncated.
    """
    response = section(closed, "response")
    earlier = response.get("earlier")
    attempts = [(each, None) for each in earlier] if type(earlier) is list else []
    # Without a last attempt, the game got its result in some other way after the earlier ones.
    if not attempts or response.keys() - {"earlier"}:
        attempts.append((response, closed.get("result")))
    return [_answer(each, result, text(closed.get("provider"))) for each, result in attempts]


def _answer(response: Any, result: Any, provider: str | None) -> Answer:
    if type(response) is not dict or not response.keys() & {"status", "raised", "leftEarly"}:
        raise Unanswerable("its reply was not captured from an HTTP client or the gateway")
    if response.get("redacted"):
        raise Unanswerable("its reply was redacted")
    status, raised = count(response.get("status")), section(response, "raised")
    if "status" in response and not (status and 200 <= status <= 999):
        raise Unanswerable("its reply has no valid HTTP status")
    waited = amount(response.get("waitedSeconds"))
    ending: Ending = "whole"
    if response.get("leftEarly"):
        ending = "left"
    elif "raised" in response:
        ending = "failed" if status is None else "broken"
    return Answer(
        status,
        _headers(response, provider) if status else {},
        _pieces(response, result, ending) if status else (),
        ending,
        text(raised.get("type")),
        text(raised.get("message")),
        waited + GRACE_SECONDS if ending == "left" and waited is not None else 0,
        text(response.get("requestHash")),
    )


def _headers(response: Details, provider: str | None) -> dict[str, str]:
    headers = {}
    if (kind := text(response.get("contentType"))) and kind.isascii() and kind.isprintable():
        headers["content-type"] = kind
    if type(should_retry := response.get("shouldRetry")) is bool:
        headers["x-should-retry"] = str(should_retry).lower()
    if (seconds := amount(response.get("retryAfterSeconds"))) is not None:
        headers["retry-after"] = f"{seconds:.3f}".rstrip("0").rstrip(".")
    would_retry = (seconds or 0) <= _LONGEST_RETRY_SECONDS or provider == "anthropic"
    if response["status"] >= 300 and would_retry:
        # Clients prefer this header to the one above, and would take 0 for no advice at all.
        headers["retry-after-ms"] = "1"
    return headers


def _pieces(response: Details, result: Any, ending: Ending) -> tuple[bytes, ...]:
    kind, events = text(response.get("contentType")) or "", response.get("events")
    if "amazon.eventstream" in kind:
        raise Unanswerable("its reply is a binary stream, which is not kept")
    if response.get("truncated"):
        if type(result) is not dict or ending != "whole" or not response.get("complete"):
            raise Unanswerable("its reply was too long to keep, or could not be read")
        events = _streamed_again(result, kind)
    elif events is None:
        if (body := response.get("body", result)) is None:
            raise Unanswerable("its reply was not captured")
        events = [body if type(body) is str else _json(body)]
    if type(events) is not list or not all(type(each) is str for each in events):
        raise Unanswerable("the events of its reply are not text")
    return tuple(each.encode(errors="backslashreplace") for each in events if each)


def _streamed_again(result: Details, content_type: str) -> list[str]:
    """A stream that adds up to `result`, in fewer and larger events than the model sent."""
    try:
        if "choices" in result:
            return [f"data: {each}\n\n" for each in (*map(_json, _chat_events(result)), DONE)]
        if "candidates" in result:
            is_sse = "event-stream" in content_type
            return [f"data: {_json(result)}\r\n\r\n" if is_sse else _json([result])]
        if result.get("done") is True:  # Ollama's last line has the counts, and no text.
            return [f"{_json(each)}\n" for each in _ollama_events(result)]
        events = _responses_events(result) if "output" in result else _anthropic_events(result)
        return [f"event: {each['type']}\ndata: {_json(each)}\n\n" for each in events]
    except (AttributeError, LookupError, TypeError):
        raise Unanswerable("its stream was too long to keep") from None


def _chat_events(result: Details) -> Iterator[Details]:
    head = without(result, "choices", "usage")
    if head.get("object") == "chat.completion":
        head["object"] = "chat.completion.chunk"
    for index, choice in enumerate(result["choices"]):
        said: Details = {"index": index} | without(choice, "message") | {"finish_reason": None}
        last = {"index": said["index"], "finish_reason": choice["finish_reason"]}
        if "message" in choice:
            said["delta"], last["delta"] = dict(choice["message"]), {}
            if calls := said["delta"].get("tool_calls"):
                said["delta"]["tool_calls"] = [{"index": at} | it for at, it in enumerate(calls)]
        else:
            last["text"] = ""
        yield head | {"choices": [said]}
        yield head | {"choices": [last]}
    if "usage" in result:
        yield head | {"choices": [], "usage": result["usage"]}


def _ollama_events(result: Details) -> Iterator[Details]:
    said = ("model", "created_at", "message", "response", "thinking", "logprobs")
    yield {key: result[key] for key in said if key in result} | {"done": False}
    blank = {"role": "assistant", "content": ""}
    last = {"message": blank} if "message" in result else {"response": ""}
    yield without(result, "thinking", "logprobs") | last


# For each type of part in the Responses API: the name of its events, and the key of its text.
_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def _responses_events(result: Details) -> Iterator[Details]:
    events: list[Details] = []

    def add(kind: str, **fields: object) -> None:
        events.append({"type": f"response.{kind}", "sequence_number": len(events)} | fields)

    def add_text(part: Details, place: Details) -> None:
        name, key = _PARTS[part["type"]]
        add(f"{name}.delta", delta=part[key], **place)
        add(f"{name}.done", **{key: part[key]}, **place)

    def blank(part: Details) -> Details:
        return part | {_PARTS[part["type"]][1]: ""} if part["type"] in _PARTS else part

    add("created", response=result | {"output": [], "status": "in_progress", "usage": None})
    for index, item in enumerate(result["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        lists = [key for key in ("summary", "content") if item.get(key)]
        add("output_item.added", output_index=index, item=blank(item) | {key: [] for key in lists})
        if item["type"] in _PARTS:
            add_text(item, place)
        for key in lists:
            name = "content_part" if key == "content" else "reasoning_summary_part"
            for position, part in enumerate(item[key]):
                inner = place | {f"{key}_index": position}
                add(f"{name}.added", part=blank(part), **inner)
                add_text(part, inner)
                add(f"{name}.done", part=part, **inner)
        add("output_item.done", output_index=index, item=item)
    add(result["status"], response=result)
    yield from events


def _anthropic_events(result: Details) -> Iterator[Details]:
    stop = {key: result.get(key) for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_start", "message": result | dict.fromkeys(stop) | {"content": []}}
    for index, block in enumerate(result["content"]):
        keys = [key for key in ("text", "thinking", "signature") if block.get(key)]
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
        begun = block | dict.fromkeys(keys, "")
        if block.get("input"):
            deltas.append({"type": "input_json_delta", "partial_json": _json(block["input"])})
            begun["input"] = {}
        yield {"type": "content_block_start", "index": index, "content_block": begun}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": stop, "usage": result["usage"]}
    yield {"type": "message_stop"}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
