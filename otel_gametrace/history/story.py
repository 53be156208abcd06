"""A row of a transcript as labelled lines, which both `show` and the report display.

These are the labels:

- input: the run's input, unless the prompt says the same.
- told, dropped: what was new in the prompt, and the lines that an edited message no longer has.
- said, thought, reply: the reply's words, its reasoning, and a note on it, such as a retry.
- tool, result, asked: a tool call, what it returned, and a request that no recorded call matches.
- changed, tried: a change to the world, and a mutation that was refused or is uncertain.
- unsure: who else may have made the change above it.
- failed, open: a failure, and work that has no recorded end.
- score, labels: those of the run.

Reasoning is a thought only if the server sends it apart from the text. That takes
`--reasoning-parser` in vLLM, `--reasoning-format deepseek` in llama.cpp, and `"think": true` in
Ollama.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from otel_gametrace.models.dialogue import text_of
from otel_gametrace.models.messages import input_messages, parsed
from otel_gametrace.results import Row
from otel_gametrace.text import counted, moment
from otel_gametrace.world.attribution import ALSO_POSSIBLE, names_of

# The label of a line without text, which stands for a model call between its prompt and its reply.
MODEL_CALL = "model"
VALUE_WIDTH = 200
_FIELDS_SHOWN = 20
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=_-]+|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{256,}=*")
_GAPS = {
    "dropped": "the span may have lost the system prompt or earlier messages",
    "server": "it goes on from a history that the provider keeps, which is not in this request",
}


class Line(Struct):
    """`step` is the step that the line tells of, or else the run. `text` was recorded, and `note`
    is our own remark. A line about a change to one value has that `field` in place of a text.
    """

    label: str
    step: Row
    text: str = ""
    note: str | None = None
    role: str | None = None
    field: Row | None = None


def lines_of(row: Row, full: bool = False) -> Iterator[Line]:
    if "steps" not in row:
        yield from _change(row, full)
        return
    steps = row["steps"]
    prompt = next((step["messages"] for step in steps if step["kind"] == "prompt"), None) or []
    told = [part.get("content") for message in prompt for part in message["parts"]]
    if row["input"] is None:
        if note := row.get("content") or row["inputType"]:
            yield Line("input", row, note=note)
    elif text_of(input_messages({"messages": row["input"]})) not in told:  # It may be messages.
        yield Line("input", row, _text(row["input"]))
    ran: defaultdict[object, int] = defaultdict(int)
    for step in steps:
        if step["kind"] == "tool":
            ran[step["tool"]] += 1
            ran[_call_key(step["tool"], step["arguments"])] += 1
    # What is on the screen already: the tools' results since the last prompt, and the prompts.
    results: list[object] = []
    prompts: set[int] = set()
    for step in steps:
        if step["kind"] == "prompt":
            yield from _prompt(step, [] if full else results, prompts)
            results = []
            prompts.add(step["sequence"])
        elif step["kind"] == "reply":
            yield Line(MODEL_CALL, step)
            yield from _reply(step, ran)
        elif step["kind"] == "tool":
            yield from _tool(step, full)
            results.append(step["result"])
        else:
            yield from _change(step, full)
    yield from _failure(row, "the run")
    for score in row.get("scores", ()):
        value = "unknown" if score["value"] is None else score["value"]
        yield Line("score", row, f"{score['name'] or '(no name)'} {value}")
    if labels := row.get("labels"):
        yield Line("labels", row, ", ".join(f"{key}={_text(it)}" for key, it in labels.items()))


def _prompt(step: Row, results: list[object], shown: set[int]) -> Iterator[Line]:
    """A prompt that goes on from one of those `shown` needs no note on what it leaves out."""
    since = step["since"]
    if "content" in step:
        yield Line("told", step, note=step["content"])
    if "gap" in step:
        yield Line("told", step, note=_GAPS[step["gap"]])
    if step["messagesLeftOut"] and since["sequence"] not in shown:
        when = moment(since["tick"], since["sequence"])
        left_out = counted(step["messagesLeftOut"], "earlier message")
        yield Line("told", step, note=f"{left_out} left out, as at {when}")
    for message in step["messages"] or ():
        role = role_of(message)
        for part in message["parts"]:
            if part.get("charactersLeftOut"):
                left_out = counted(part["charactersLeftOut"], "earlier character")
                yield Line("told", step, note=f"{left_out} of this {role} message left out")
            if part.get("removed"):
                yield Line("dropped", step, part["removed"], role=role)
            is_shown = part["type"] == "tool_call_response" and part["response"] in results
            if not is_shown and not (part.get("charactersLeftOut") and not part["content"]):
                yield Line("told", step, part_text(part), role=role)


def _reply(step: Row, ran: defaultdict[object, int]) -> Iterator[Line]:
    """A request for a tool is not repeated if a tool's own line says the same.

    `ran` counts those lines that no request has been matched with, by name and by `_call_key`.
    """
    messages = step["messages"]
    if messages is None and not step["error"] and not step["unfinished"]:
        model = step["model"] or step["provider"] or "the model"
        yield Line("reply", step, note=f"from {model}, {step.get('content', 'not captured')}")
    asked = set()
    for number, message in enumerate(messages or (), 1):
        if len(messages) > 1:
            yield Line("reply", step, note=f"choice {number} of {len(messages)}")
        for part in message["parts"]:
            if part["type"] == "tool_call":
                asked.add(part["name"])
                ran[call := _call_key(part["name"], part.get("arguments"))] -= 1
                if ran[call] < 0:
                    yield Line("asked", step, part_text(part))
            elif text := part_text(part):
                yield Line("thought" if part["type"] == "reasoning" else "said", step, text)
        if not (step["error"] or any(map(part_text, message["parts"]))):
            yield Line("reply", step, note="empty")
    for name in step["requestedTools"] or ():
        ran[name] -= 1
        if name not in asked and ran[name] < 0:
            yield Line("asked", step, _text(name))
    if step["retries"]:
        yield Line("reply", step, note=f"it took {step['retries'] + 1:,} attempts")
    if step["leftEarly"]:
        yield Line("reply", step, note="the game stopped reading before its end")
    yield from _failure(step, "the model call")


def role_of(message: Row) -> str:
    return " ".join(filter(None, (message["role"], message.get("name"))))


def part_text(part: Row) -> str:
    match part["type"]:
        case "tool_call":
            return _call_text(part["name"], part.get("arguments"))
        case "tool_call_response":
            return _text(part["response"])
        case "blob" | "uri":
            size = counted(part["bytes"], "byte") if "bytes" in part else None
            facts = (part.get("modality") or "file", part.get("mime_type"), part.get("uri"), size)
            return f"[{', '.join(filter(None, facts))}]"
    return _text(part.get("content", part))


def _call_key(name: str | None, arguments: object) -> tuple[str | None, str]:
    return name, json.dumps(parsed(arguments), sort_keys=True) if arguments else "null"


def _call_text(name: str | None, arguments: object) -> str:
    return (name or "(no name)") + ("" if arguments is None else f" {_text(arguments)}")


def _tool(step: Row, full: bool) -> Iterator[Line]:
    yield Line("tool", step, _call_text(step["tool"], step["arguments"]), note=step.get("content"))
    for change in step["changes"]:
        yield from _change(change, full)
    if step["result"] is not None:
        yield Line("result", step, _text(step["result"]))
    yield from _failure(step, step["tool"] or "the tool")


def _change(step: Row, full: bool) -> Iterator[Line]:
    fields, status = step["fields"], step.get("status", "committed")
    if fields is None:
        payload = _text(step["payload"]) if step["payload"] is not None else ""
        if not full and len(payload) > VALUE_WIDTH:
            payload = f"{payload[:VALUE_WIDTH]}..."
        note = "old values unknown" if status == "committed" else status
        note += f": {step['errorMessage']}" if "errorMessage" in step else ""
        label = "changed" if status == "committed" else "tried"
        yield Line(label, step, f"{step['type'] or 'a mutation'} {payload}", note)
    shown = (fields or [])[: None if full else _FIELDS_SHOWN]
    doubt = "replayed past a gap" if step.get("afterGap") else None
    yield from (Line("changed", step, note=doubt, field=field) for field in shown)
    if fields is not None and len(fields) > len(shown):
        yield Line("changed", step, note=f"and {counted(len(fields) - len(shown), 'more field')}")
    elif fields == []:
        yield Line("changed", step, note=f"nothing, by {step['type']}")
    if ALSO_POSSIBLE in step:
        others = names_of(step[ALSO_POSSIBLE])
        yield Line("unsure", step, f"{others} ran at the same time, and may have made this change")


def _failure(step: Row, subject: str) -> Iterator[Line]:
    if step["error"]:
        message = "" if step["errorMessage"] is None else f": {_text(step['errorMessage'])}"
        yield Line("failed", step, f"{subject}, with {step['error']}{message}")
    elif step["unfinished"]:
        yield Line("open", step, f"{subject} has no recorded end")


def without_base64(text: str) -> str:
    """The text with the size of each stretch of base64 in its place."""
    return _BASE64.sub(_named_blob, text)


def _named_blob(found: re.Match[str]) -> str:
    """A long word in one case, such as a scream or a number, is no blob."""
    data = found[0]
    is_word = data in (data.lower(), data.upper())
    if is_word and not found.string.endswith(";base64,", 0, found.start()):
        return data
    return f"[{counted(len(data), 'character')} of base64]"


def _text(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, ensure_ascii=False)
