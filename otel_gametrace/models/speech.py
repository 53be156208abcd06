"""Searching captured content, and saying why a record lacks it."""

import json
import re
from collections.abc import Iterator

from otel_gametrace.content.capture import ARGUMENTS, CLASSES, EXCEPTIONS, INPUTS, RESULTS
from otel_gametrace.journal.content_file import ERASED, MISSING, absence
from otel_gametrace.journal.entry import is_by_bridge
from otel_gametrace.models.messages import parsed
from otel_gametrace.runs.facts import COREAI, OPENGAMEAGENT, Details, section, text

_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_CONTENT = {
    INPUTS: "prompts",
    ARGUMENTS: "tools' arguments",
    RESULTS: "replies and tools' results",
    EXCEPTIONS: "the text of errors",
}
WHY_ABSENT = {
    ERASED: "Some content was erased.",
    MISSING: "Some content is missing: the record's .content file is absent, cut short or "
    "another's, or the record came in spans, whose attributes may still hold that content.",
}
_INSTRUMENTOR = (
    "An instrumentor needs its own setting for content, such as "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT."
)
# By the language of a client: how it is given a prompt, and a reply.
_HANDING_OVER = {
    "dotnet": ("run.ModelCall(messages: ...)", "call.Complete(result: ...)"),
    "gdscript": ('the option "messages" of run.model_call', 'the option "result" of end'),
}


def strings_in(value: object) -> Iterator[str]:
    """Each text and number in a JSON value. Text that holds JSON is also given decoded."""
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) is dict:
            pending += reversed(item.values())
        elif type(item) is list:
            pending += reversed(item)
        elif type(item) in (int, float):
            yield str(item)
        elif type(item) is str:
            yield item
            if type(inner := parsed(item)) is not str:
                pending.append(inner)
            elif "\\" in item:  # The JSON may stand in a code fence, or may have been cut short.
                yield _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), item)


def is_cut(value: object) -> bool:
    """Whether a writer put a marker in place of this value, or of a part of it."""
    pending = [value]
    for item in pending:
        if type(item) is dict:
            if item.keys() == {"unrecordable"} or item.keys() >= {
                "truncated",
                "originalCharacters",
            }:
                return True
            pending += item.values()
        elif type(item) is list:
            pending += item
    return False


def uncaptured(header: Details) -> list[str]:
    """The classes of content that a record with this header did not let in."""
    captured = header.get("capture")
    return [each for each in CLASSES if type(captured) is not list or each not in captured]


def why_absent(details: Details, key: str | None = None) -> str | None:
    """A sentence for an entry whose erasable content, or its part under `key`, is gone."""
    how = absence(details, key)
    return how and WHY_ABSENT[how]


def how_to_capture(header: Details, *classes: str) -> str:
    """Why a record with this header lacks these `classes` of content, and what would keep them."""
    source = header.get("source")
    language = text(section(header, "resource").get("telemetry.sdk.language"))
    if source == OPENGAMEAGENT:
        return (
            "OpenGameAgent's traces hold no prompts, replies or results, and no setting of ours "
            "adds them. The gateway of `gametrace serve --capture all` can record its model calls."
        )
    if lacking := [each for each in classes if each in uncaptured(header)]:
        names = "all" if len(lacking) == len(CLASSES) else ",".join(lacking)
        if source is not None:
            setting = f"read the original file with --capture {names}"
        elif is_by_bridge(header):
            setting = f"start the bridge with `gametrace serve --capture {names}`"
        elif language == "dotnet":
            flags = " | ".join(f"Capture.{each.title()}" for each in names.split(","))
            setting = f"set Capture = {flags} in the RecorderOptions"
        elif language == "gdscript":
            setting = f'give Trace.open the option "capture": "{names}"'
        else:
            setting = f'record with capture="{names}", or GAMETRACE_CAPTURE={names}'
        listed = "; ".join(_CONTENT[each] for each in lacking)
        return f"Not captured: {listed}. To keep them, {setting}."
    what = "prompts" if INPUTS in classes else "replies"
    if source == COREAI:
        return f"CoreAI did not log these {what}, and no setting of ours adds them."
    if source is not None:
        return f"Some {what} were not captured in the spans. {_INSTRUMENTOR}"
    missing = f"Some {what} were not captured, since none were handed over."
    if is_by_bridge(header):
        cure = "The engine has to send them with its events, or call its model through the gateway."
    elif language in _HANDING_OVER:
        return f"{missing} Use {_HANDING_OVER[language][INPUTS not in classes]}."
    else:
        given = "run.model_call(messages=)" if INPUTS in classes else "call.response(result=)"
        cure = f"Use {given} or recorder.instrument_models()."
    return f"{missing} {cure} {_INSTRUMENTOR}"
