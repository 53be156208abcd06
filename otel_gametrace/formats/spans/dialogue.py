"""The prompt and the reply on a model's span, in shapes that `models/messages.py` can read.

Content that a producer has cut short or hidden counts as not captured.

That shows in JSON, but plain text that a length limit has cut cannot be told from whole text.
"""

import re
from functools import lru_cache
from typing import Any

from otel_gametrace.models.dialogue import PARTIAL
from otel_gametrace.models.messages import (
    CONVERSATION_KEYS,
    input_messages,
    output_messages,
    parsed,
)
from otel_gametrace.otlp import conventions, dialects
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details, section

_HIDDEN = "__REDACTED__"  # OpenInference writes this for what its settings hide.
_JSON_START = re.compile(r'\[\s*\{|\{\s*"')
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
# OpenInference puts these words between an index and the fields of its item.
_WRAPPERS = ("message", "message_content", "tool_call")
_MAX_PATH = 12
_SYSTEM = "gen_ai.system_instructions"
_FLAT_PROMPTS = ("llm.input_messages.", "gen_ai.prompt.")


def request_in(attributes: Details, events: list[Details], is_whole: bool) -> Details | None:
    """`is_whole` is False if the span has lost attributes or events to a limit.

    The SDK drops the oldest first, and those hold the start of the prompt. What is left counts as
    all of it only if it still begins with a system prompt.
    """
    request = _request_in(attributes, events, is_whole)
    if request is None:
        return {PARTIAL: True} if _has_lost_its_start(attributes) else None
    if is_whole and not _has_lost_its_start(attributes):
        return request
    roles = [message["role"] for message in input_messages(request)[:1]]
    return request if roles in (["system"], ["developer"]) else request | {PARTIAL: True}


def _has_lost_its_start(attributes: Details) -> bool:
    """Some dumps do not say what was dropped, and none says what a length limit has cut."""
    if _SYSTEM in attributes and _first(attributes, _SYSTEM) is None:
        return True
    prompts = filter(None, map(_flat_prompt_of, attributes))
    return not all(_has_first(attributes, prefix) for prefix in prompts)


@lru_cache(maxsize=4096)
def _flat_prompt_of(key: str) -> str | None:
    """If this key holds the role of a message in a prompt, the prefix of that prompt's keys."""
    prefixes = _FLAT_PROMPTS if key.endswith(".role") else ()
    return next(filter(key.startswith, prefixes), None)


def _has_first(attributes: Details, prefix: str) -> bool:
    first = (f"{prefix}0.message.role", f"{prefix}0.role", f"{prefix}0.content")
    return not attributes.keys().isdisjoint(first)


def _request_in(attributes: Details, events: list[Details], is_whole: bool) -> Details | None:
    if messages := _first(attributes, conventions.INPUT_MESSAGES, "ai.prompt.messages"):
        system = _first(attributes, _SYSTEM)
        first = messages[0] if type(messages) is list else None
        has_system = type(first) is dict and first.get("role") == "system"
        return known(system=None if has_system else system, messages=messages)
    if is_whole and (messages := _unflattened(attributes, *_FLAT_PROMPTS) or _messages_in(events)):
        return {"messages": messages}
    found = _first(_with_events(attributes, events), *dialects.PROMPT)
    if type(found) is dict and any(key in found for key in CONVERSATION_KEYS):
        return found | known(system=section(found, "config").get("system_instruction"))
    if found is None:
        return None
    # The Responses API repeats the system prompt in its reply, and `input.value` may lack it.
    reply = _first(attributes, "output.value")
    system = reply.get("instructions") if type(reply) is dict and "output" in reply else None
    return known(system=system, messages=found)


def reply_in(attributes: Details, events: list[Details], is_whole: bool) -> object:
    if (reply := _first(attributes, dialects.REPLY[0])) is not None:
        return reply
    # OpenLLMetry writes a list without any message for a reply that it could not read.
    if reply := _first(attributes, dialects.REPLY[1]):
        return reply
    if is_whole and (
        messages := _unflattened(attributes, "llm.output_messages.", "gen_ai.completion.")
    ):
        return [{"role": "assistant"} | message for message in messages]
    if choices := [each for each in events if each.get("name") == "gen_ai.choice"]:
        return {"choices": [_choice(_said_in(each)) for each in choices]}
    reply = _first(_with_events(attributes, events), *dialects.REPLY[2:], *dialects.OTHER_REPLIES)
    if calls := _first(attributes, "ai.response.toolCalls"):
        return {"role": "assistant", "content": reply, "tool_calls": calls}
    return reply


def is_blank(reply: object, stop_reason: str | None) -> bool:
    """An empty reply shows that the model was silent only if the span says why it stopped."""
    return reply is None or all(
        each["finish_reason"] in ("", "unknown", "other", "error")
        and all(part.get("content") == "" for part in each["parts"])
        for each in output_messages(reply, stop_reason)
    )


def _first(attributes: Details, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) in (None, _HIDDEN):
            continue
        if type(value) is list:  # Some give each message as JSON text of its own.
            return [_decoded(item) for item in value]
        if type(value := _decoded(value)) is not str or not _JSON_START.match(value):
            return value
    return None


def _decoded(value: object) -> object:
    """MLflow writes text as JSON too, in quotes."""
    if type(value) is str and value.startswith('"'):
        inner = parsed(f"[{value}]")
        return inner[0] if type(inner) is list and len(inner) == 1 else value
    return parsed(value) if type(value) is str else value


def _with_events(attributes: Details, events: list[Details]) -> Details:
    for event in events:
        if event.get("name") in ("gen_ai.content.prompt", "gen_ai.content.completion"):
            attributes = section(event, "attributes") | attributes
    return attributes


def _messages_in(events: list[Details]) -> list[Details]:
    messages = []
    for event in events:
        if found := _MESSAGE_EVENT.fullmatch(str(event.get("name"))):
            if (body := _message(_said_in(event), found[1])) is None:
                return []
            messages.append(body)
    return messages


def _said_in(event: Details) -> Details:
    """Semantic Kernel gives an event's whole body in one attribute, as JSON or as plain text."""
    said = section(event, "attributes")
    body = _first(said, "gen_ai.event.content")
    return said if body is None else body if type(body) is dict else {"content": body}


def _choice(said: Details) -> Details:
    message = _first(said, "message")
    is_message = type(message) is dict and ("content" in message or "tool_calls" in message)
    body = _message(message if is_message else said | {"content": message}, "assistant")
    return known(message=body, finish_reason=said.get("finish_reason"))


def _message(said: Details, role: str) -> Details | None:
    """Strands gives a list of blocks as JSON text, and a tool's results are such blocks too."""
    content, calls = said.get("content"), _first(said, "tool_calls")
    if type(blocks := _first(said, "content")) is list:
        return known(role=role, parts=blocks, tool_calls=calls)
    if content is None and calls is None:
        return None
    return known(role=role, content=content, tool_calls=calls, tool_call_id=said.get("id"))


def _unflattened(attributes: Details, *prefixes: str) -> list[Details]:
    """The messages that stand in attributes such as `llm.input_messages.0.message.role`."""
    for prefix in prefixes:
        if not _has_first(attributes, prefix):
            continue
        root: Details = {}
        for key, value in attributes.items():
            if key.startswith(prefix):
                if value == _HIDDEN:
                    return []
                steps = [it for it in key[len(prefix) :].split(".") if it not in _WRAPPERS]
                node: Any = root
                for step in steps[:-1][:_MAX_PATH]:
                    node = node.setdefault(step, {}) if type(node) is dict else None
                if type(node) is dict and steps:
                    node["content" if steps[-1] == "text" else steps[-1]] = value
        messages = _with_lists(root)
        if type(messages) is list and all(type(each) is dict for each in messages):
            bodies = [_with_content(each) for each in messages]
            has_words = any(each.keys() & {"content", "tool_calls"} for each in bodies)
            return [{"content": ""} | each for each in bodies] if has_words else []
    return []


def _with_content(message: Details) -> Details:
    """OpenInference gives each of Anthropic's tool calls twice: as a call, and among the blocks."""
    blocks = message.pop("contents", None)
    if type(blocks) is list and "tool_calls" in message:
        blocks = [it for it in blocks if type(it) is not dict or it.get("type") != "tool_use"]
    return known(content=blocks) | message


def _with_lists(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if all(key.isascii() and key.isdigit() and len(key) < 10 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
