"""Captured requests and replies, as the messages of the GenAI conventions: a role and parts.

It knows the shapes of OpenAI (chat and Responses), Anthropic, Gemini, Ollama, Bedrock and Vercel's
AI SDK, and the conventions' own. Any other JSON value becomes a text part, so it is shown and not
guessed at.
"""

from contextlib import suppress
from itertools import groupby
from typing import Any

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.journal.values import dump_value, load_value, nests_deeper
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details, section, text

Message = dict[str, Any]
Part = dict[str, Any]

# The keys under which a request holds its system prompt, and its conversation.
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
CONVERSATION_KEYS = ("messages", "contents", "input", "prompt")
_SPEAKERS = ("system", "user", "assistant")
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}
_BODY = ("content", "parts", "tool_calls", "audio", "images")
_RESPONSES_ITEMS = ("function_call", "function_call_output", "reasoning")
_TOOL_RESPONSE = "tool_call_response"
_MAX_DEPTH = 64


def input_messages(request: Details) -> list[Message]:
    """The messages of a request. A system prompt that stands apart from them comes first."""
    messages = [
        {"role": "system", "parts": _parts(section(request, key).get("parts", request[key]))}
        for key in _SYSTEM
        if request.get(key)
    ]
    for key in CONVERSATION_KEYS:
        for item in _listed(request.get(key)):
            is_plain = type(item) is dict and len(item) == 2 and item.get("role") in _SPEAKERS
            if is_plain and type(said := item.get("content")) is str:  # As most of a history is.
                messages.append({"role": item["role"], "parts": [_text(said)]})
                continue
            message = _message(item) or {"role": "user", "parts": _parts([item])}
            # Anthropic and Gemini put tool results in a user's message, and several in one.
            for is_result, parts in groupby(message["parts"], _is_tool_response):
                if is_result:
                    messages += [{"role": "tool", "parts": [part]} for part in parts]
                else:
                    messages.append(message | {"parts": list(parts)})
    if attached := _attachments({"images": request.get("images")}):
        messages.append({"role": "user", "parts": attached})
    return messages


def output_messages(reply: object, stop_reason: str | None = None) -> list[Message]:
    """One message for each choice in a reply, which may be a response, a message or its content.

    The conventions require a `finish_reason`. It is empty where it is unknown.
    """
    whole = reply if type(reply) is dict else {}
    choices = whole.get("choices") or whole.get("candidates") or reply
    messages = [_choice(each) for each in _listed(choices)]
    found = [message for message in messages if message is not None]
    is_one = type(choices) is list and choices is reply and not all(map(_finish_reason, reply))
    if not found or len(found) < len(messages) or is_one:
        items = whole.get("output") if whole.get("object") == "response" else reply
        found = [{"role": "assistant", "parts": _reply_parts(items)}]
        stop_reason = next(filter(None, map(_finish_reason, _listed(choices))), stop_reason)
    return [
        each | {"finish_reason": each.get("finish_reason") or stop_reason or ""} for each in found
    ]


def as_text(value: object) -> str:
    """Text as it is, and any other value as JSON."""
    return value if type(value) is str else dump_value(value).decode()


def parsed(value: object) -> object:
    """The object or list that JSON text holds. What is broken or very deep stays text."""
    whole = as_text(value)
    data = whole.encode(errors="replace")
    with suppress(InvalidInputError):
        if data.lstrip().startswith((b"{", b"[")):
            return whole if nests_deeper(data, _MAX_DEPTH) else load_value(data)
    return value


def _listed(value: object) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def _is_tool_response(part: Part) -> bool:
    return bool(part["type"] == _TOOL_RESPONSE)


def _finish_reason(choice: object) -> str | None:
    if type(choice) is not dict:
        return None
    keys = ("finish_reason", "finishReason", "stop_reason", "done_reason")
    return text(_first(choice, *keys) or section(choice, "incomplete_details").get("reason"))


def _choice(choice: object) -> Message | None:
    if type(choice) is not dict:
        return None
    message = _message(choice) or _message(_first(choice, "message", "content"))
    if message is None or message["role"] != "assistant":
        return None  # A game's own structured reply may have a "role" too.
    return message | {"finish_reason": _finish_reason(choice)}


def _reply_parts(reply: object) -> list[Part]:
    """The parts of a list of content blocks or Responses items. Other data stays in one piece."""
    parts = []
    for item in reply if type(reply) is list else ():
        if message := _choice(item):
            parts += message["parts"]
        elif part := _part(item):
            parts.append(part)
        elif type(item) is dict and "type" in item and parts:
            parts.append(_text(item))
        else:
            return [_text(reply)]
    return parts or [_text(reply)]


def _message(item: object) -> Message | None:
    if type(item) is not dict:
        return None
    role = text(item.get("role"))
    if role is None and item.get("type") in _RESPONSES_ITEMS and (part := _part(item)):
        return {"role": "assistant", "parts": [part]}
    if role is None or not any(key in item for key in _BODY):
        # Gemini lets a user's role be left out.
        is_bare = item.keys() <= {"role", "parts"} and type(item.get("parts")) is list
        return {"role": "user", "parts": _parts(item["parts"])} if is_bare else None
    if role in ("tool", "function") and "content" in item:
        return {"role": "tool", "parts": [_response(item.get("tool_call_id"), item["content"])]}
    parts = _parts(_first(item, "content", "parts") or None) + _parts(item.get("refusal") or None)
    parts += _attachments(item)
    if thought := _first(item, "reasoning_content", "reasoning", "thinking"):
        parts.insert(0, _text(thought, "reasoning"))
    for call in _listed(_first(item, "tool_calls", "function_call")):
        asked = call | section(call, "function") if type(call) is dict else {}
        parts.append(_tool_call(asked) or _text(call))
    role = _ROLES.get(role, role)
    return known(role=role, parts=parts or [_text("")], name=text(item.get("name")))


def _attachments(item: Details) -> list[Part]:
    """OpenAI puts a spoken reply beside a message's content, and Ollama its images."""
    parts = []
    if audio := item.get("audio"):
        spoken = section(item, "audio")
        transcript, sound = text(spoken.get("transcript")), _media(spoken, "audio")
        parts = [*_parts(transcript), *filter(None, [sound])] or [_text(audio)]
    for image in _listed(item.get("images") or None):
        # Ollama's Python client also takes a path. Base64 has neither a dot nor a colon.
        key = "url" if type(image) is str and ("." in image or ":" in image) else "data"
        parts.append(_media({key: image}, "image") or _part(image) or _text(image))
    return parts


def _parts(content: object) -> list[Part]:
    return [_part(each) or _text(each) for each in _listed(content)]


def _part(block: object) -> Part | None:
    if type(block) is not dict:
        return None
    match block.get("type"):
        case "text" | "input_text" | "output_text" | "refusal":
            said = text(_first(block, "text", "content", "refusal"))
            return None if said is None else _text(said)
        case "thinking" | "reasoning":
            thought = _listed(_first(block, "thinking", "content", "summary"))
            lines = [each.get("text", each) if type(each) is dict else each for each in thought]
            return _text("\n".join(map(as_text, lines)), "reasoning")
        case "tool_use" | "function_call" | "tool_call" | "tool-call":
            return _tool_call(block)
        case "tool_result" | "function_call_output" | "tool_call_response" | "tool-result":
            call_id = _first(block, "tool_use_id", "call_id", "toolCallId", "id")
            return _response(call_id, _first(block, "content", "output", "response", "result"))
        case "image_url" | "input_image":
            return _media(section(block, "image_url") or {"url": block.get("image_url")}, "image")
        case "image" | "document":
            return _media(section(block, "source"), block["type"])
        case "blob" | "uri":
            return _media(block, text(block.get("modality")))
        case None:
            return _gemini_part(block)
    return None


def _gemini_part(block: Details) -> Part | None:
    """Its REST API writes keys in camel case, and its Python client in snake case.

    Bedrock's blocks have no type either.
    """
    given = {key.replace("_", "").lower(): it for key, it in block.items() if it is not None}
    if type(given.get("text")) is str and given.keys() <= {"text", "thought", "thoughtsignature"}:
        return _text(given["text"], "reasoning" if given.get("thought") else "text")
    if answer := section(given, "functionresponse"):
        return _response(answer.get("id"), answer.get("response"))
    if answer := section(given, "toolresult"):
        return _response(answer.get("toolUseId"), answer.get("content"))
    if thought := section(given, "reasoningcontent", "reasoningText"):
        return _text(thought.get("text", ""), "reasoning")
    media = section(given, "inlinedata") or section(given, "filedata")
    return _tool_call(section(given, "functioncall") or section(given, "tooluse")) or _media(media)


def _text(value: object, kind: str = "text") -> Part:
    return {"type": kind, "content": as_text(value)}


def _tool_call(call: Details) -> Part | None:
    name = text(_first(call, "name", "toolName"))
    call_id = text(_first(call, "call_id", "toolCallId", "toolUseId", "id"))
    arguments = parsed(_first(call, "arguments", "input", "args"))
    return known(type="tool_call", id=call_id, name=name, arguments=arguments) if name else None


def _response(call_id: object, response: object) -> Part:
    response = response if type(response) is str else parsed(response)
    return known(type=_TOOL_RESPONSE, id=text(call_id)) | {"response": response}


def _media(source: Details, modality: str | None = None) -> Part | None:
    mime_type = text(_first(source, "mime_type", "mimeType", "media_type"))
    uri = text(_first(source, "url", "uri", "file_uri", "fileUri"))
    data = text(_first(source, "data", "content"))
    if uri is not None and uri.startswith("data:") and ";base64," in uri:
        mime_type, data = uri.removeprefix("data:").split(";base64,", 1)
    about = known(modality=modality or (mime_type or "").partition("/")[0], mime_type=mime_type)
    if data is not None and source.get("type") != "text":
        return {"type": "blob", **about, "content": data}
    return None if uri is None else {"type": "uri", **about, "uri": uri}


def _first(item: Details, *keys: str) -> Any:
    return next((item[key] for key in keys if item.get(key) is not None), None)
