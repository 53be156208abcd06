"""The one mapping from runs, calls and mutations to span names and attributes.

It serves both the SDK spans of a running game and the spans that are made from a record, so it
works on details alone. docs/spans.md lists the main names, and all are part of format 1.

The names for Langfuse come from its source, and those for Datadog from its docs, which list none
for cached or reasoning tokens. A recorded cost has no currency, so record dollars if a backend is
to show it. By default, Tempo cuts a list of messages at 2,048 bytes.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from otel_gametrace.content.capture import name_or_digest
from otel_gametrace.journal.entry import Entry, Event
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.messages import as_text, input_messages, output_messages
from otel_gametrace.otlp.shortening import messages_text
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import Details

SCOPE = "otel_gametrace"
RECORDING_ID = "gametrace.recording.id"
UNFINISHED = "gametrace.unfinished"
MUTATION_PAYLOAD = "gametrace.mutation.payload"
FIRST_CHUNK_SECONDS = "gen_ai.response.time_to_first_chunk"
ERROR_TYPE = "error.type"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"

# These two are followed by the label's key, and by the score's name.
LABEL_PREFIX = "gametrace.label."
SCORE_PREFIX = "gametrace.score."
UNKNOWN_SCORE = "unknown"
# An SDK drops a span's attributes past 128.
_MAX_RUN_SCORES = 32

# A stored line travels as span events, in pieces that are too short for any backend to cut.
LINE_EVENT = "gametrace.entry"
LINE_SEQUENCE = "gametrace.entry.sequence"
LINE_TEXT = "gametrace.entry.line"
# These two are left out when the line is in one piece. Pieces count from 0.
LINE_PIECE = "gametrace.entry.piece"
LINE_PIECES = "gametrace.entry.pieces"

# Attributes are for looking and searching. The record keeps every value whole.
MAX_TEXT_CHARACTERS = 500
_MAX_REASONS = 16
_EVALUATION = "gen_ai.evaluation."

Attributes = dict[str, Any]
# Key in the details -> attribute, or the same again for a nested object.
Fields = dict[str, "str | Fields"]

IDENTITY = {
    "session_id": "gametrace.session.id",
    "actor_id": "gametrace.actor.id",
    "input_id": "gametrace.input.id",
    "timeline_id": "gametrace.timeline.id",
    "tick": "gametrace.tick",
    "calendar_json": "gametrace.calendar",
}
# Langfuse adds up every name under `gen_ai.usage.` that it does not know, so add none lightly.
USAGE = {
    "input_tokens": ["gen_ai.usage.input_tokens"],
    "output_tokens": ["gen_ai.usage.output_tokens"],
    "cache_read_tokens": ["gen_ai.usage.cache_read.input_tokens"],
    # Phoenix reads only the second name, which is the older one.
    "cache_write_tokens": [
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
    ],
    "reasoning_tokens": ["gen_ai.usage.reasoning.output_tokens"],
    # Langfuse reads the second name, and Datadog the third.
    "cost": ["gametrace.cost", "gen_ai.usage.cost", "gen_ai.cost.estimated_total"],
}


class Convention(NamedTuple):
    """How a run, a call, a mutation or a timing looks as a span."""

    operation: str
    # The attribute whose value completes the span's name.
    subject: str
    fields: Fields
    # Captured content, as JSON text.
    content: dict[str, str]


RUN = Convention(
    "invoke_agent",
    "gen_ai.agent.name",
    {
        "type": "gametrace.input.type",
        "queueMilliseconds": "gametrace.queue_ms",
        "route": "gametrace.route",
        "status": "gametrace.run.status",
    },
    {"payload": "gametrace.input.payload"},
)
MODEL_CALL = Convention(
    "chat",
    "gen_ai.request.model",
    {
        "modelRequest": {"model": "gen_ai.request.model"},
        "requestedModel": "gen_ai.request.model",
        "provider": "gen_ai.provider.name",
        "responseModel": "gen_ai.response.model",
        "responseId": "gen_ai.response.id",
        "otherHost": "gametrace.other_host",
        "turn": "gametrace.turn",
        "providerAttempts": {
            "retry": {"retries": "gametrace.retries"},
            "fallback": {"fallbacks": "gametrace.fallbacks"},
        },
    },
    {"requestContent": "gametrace.request", "result": "gametrace.reply"},
)
TOOL_CALL = Convention(
    "execute_tool",
    "gen_ai.tool.name",
    {
        "tool": "gen_ai.tool.name",
        "toolCallId": "gen_ai.tool.call.id",
        "failureCategory": "gametrace.failure_category",
        "outcomeUncertain": "gametrace.outcome_uncertain",
        "action": {
            "operationId": "gametrace.action.operation_id",
            "status": "gametrace.action.status",
            "dispatch": "gametrace.action.dispatch",
        },
    },
    {"arguments": "gen_ai.tool.call.arguments", "result": "gen_ai.tool.call.result"},
)
MUTATION = Convention(
    "mutate",
    "gametrace.mutation.type",
    {
        "type": "gametrace.mutation.type",
        "operationId": "gametrace.mutation.operation_id",
        "status": "gametrace.mutation.status",
    },
    {},
)
TIMING = Convention(
    "timing",
    "gametrace.timing.kind",
    {
        "kind": "gametrace.timing.kind",
        "itemId": "gametrace.timing.item_id",
        "responseId": "gametrace.timing.response_id",
        "requestId": "gametrace.timing.request_id",
        "firstProgressMilliseconds": "gametrace.timing.first_progress_ms",
    },
    {},
)
# For a score that its run's span cannot take.
SCORE = Convention("score", "", {}, {})


def identity_attributes(origin: Event | Entry, recording_id: str) -> Attributes:
    """The attributes that every span has: who acted, and when in the game."""
    attributes: Attributes = {RECORDING_ID: recording_id}
    for field, attribute in IDENTITY.items():
        value = getattr(origin, field)
        if value is not None:
            attributes[attribute] = span_text(value) if type(value) is str else value
    return attributes


def start_attributes(convention: Convention, identity: Attributes) -> Attributes:
    attributes = identity.copy()
    if convention in (RUN, MODEL_CALL, TOOL_CALL):
        attributes["gen_ai.operation.name"] = convention.operation
    elif convention is SCORE:
        attributes.pop(IDENTITY["input_id"], None)  # It would pass for a run.
    if convention is RUN and (actor := identity.get(IDENTITY["actor_id"])):
        attributes[RUN.subject] = actor
    if convention in (RUN, MODEL_CALL) and (session := identity.get(IDENTITY["session_id"])):
        attributes["gen_ai.conversation.id"] = session
    return attributes


def add_details(
    attributes: Attributes, convention: Convention, details: Details, *, content: bool = True
) -> Attributes:
    """Add what the details of a part's start or end say."""
    _add_fields(attributes, convention.fields, details)
    # On model calls only: a backend that sums over spans must not count a token twice.
    if convention is MODEL_CALL:
        _add_reply(attributes, details)
    elif convention is RUN and (responses := facts.objects_in(details.get("responses"))):
        # OpenGameAgent gives its stop reasons only here, after the calls' spans are final.
        reasons = [facts.text(each.get("stopReason")) for each in responses]
        if listed := [span_text(reason) for reason in dict.fromkeys(reasons) if reason]:
            attributes[FINISH_REASONS] = listed[:_MAX_REASONS]
    if content:
        for key, attribute in convention.content.items():
            if details.get(key) is not None:
                attributes[attribute] = span_text(dump_value(details[key]).decode())
                _add_content(attributes, convention, key, details)
    return attributes


def label_attributes(labels: Details) -> Attributes:
    return {_key(LABEL_PREFIX, key): _label_value(value) for key, value in labels.items()}


def score_attribute(name: str | None, value: float | None) -> Attributes:
    return {_key(SCORE_PREFIX, name or ""): UNKNOWN_SCORE if value is None else value}


def fits_on_run(name: str | None, earlier: Collection[str | None]) -> bool:
    """Whether the span of an open run, which has scores with these names, can take this one."""
    return name not in earlier and len(earlier) < _MAX_RUN_SCORES


def evaluation_event(name: str | None, value: float | None) -> tuple[str, Attributes]:
    """The name and the attributes of the GenAI conventions' event for a score."""
    result = (
        {ERROR_TYPE: "_OTHER"} if value is None else {_EVALUATION + "score.value": float(value)}
    )
    return _EVALUATION + "result", {_EVALUATION + "name": _key("", name or "")} | result


def late_reply_attributes(identity: Attributes, reply: object) -> Attributes:
    """For a span that shows a reply which was logged after its call had ended."""
    return identity | {
        # Without a kind, Phoenix would take a span with messages for one more model call.
        "openinference.span.kind": "CHAIN",
        "output.value": span_text(as_text(reply)),
        OUTPUT_MESSAGES: messages_text(output_messages(reply)),
    }


def details_of(attributes: Attributes, fields: Fields) -> Details:
    """The inverse of `add_details`, for spans that carry no entries."""
    details: Details = {}
    for key, target in fields.items():
        if isinstance(target, str):
            if target in attributes:
                details[key] = attributes[target]
        elif inner := details_of(attributes, target):
            details[key] = inner
    return details


def span_name(convention: Convention, attributes: Attributes) -> str:
    subject = attributes.get(convention.subject)
    return convention.operation if subject is None else f"{convention.operation} {subject}"


def failure_text(details: Details) -> str | None:
    """The exception's own words, if they were captured."""
    message = facts.text(details.get("error")) or facts.text(details.get("message"))
    return span_text(message) if message else None


def span_text(text: str) -> str:
    """Text that is short enough for any backend, without the lone surrogates of a cut emoji."""
    if len(text) > MAX_TEXT_CHARACTERS:
        text = text[: MAX_TEXT_CHARACTERS - 1] + "…"
    return text if text.isascii() else text.encode(errors="replace").decode()


def _key(prefix: str, name: str) -> str:
    return prefix + span_text(name_or_digest(name))


def _label_value(value: object) -> object:
    """An integer that is too large for OTLP, such as a seed, becomes text."""
    return (
        value if type(value) is bool or facts.number(value) is not None else span_text(str(value))
    )


def _add_reply(attributes: Attributes, details: Details) -> None:
    if details.get("usage"):
        usage = facts.usage_of(details)
        for field, names in USAGE.items():
            if (value := getattr(usage, field)) is not None:
                for name in names:
                    attributes[name] = value
    if reason := facts.text(details.get("stopReason")):
        attributes[FINISH_REASONS] = [span_text(reason)]
    # Phoenix prices a call by the requested model, unless this names the one that answered.
    answered = attributes.get("gen_ai.response.model")
    if answered and answered != attributes.get(MODEL_CALL.subject, answered):
        attributes["llm.model_name"] = answered


def _add_content(
    attributes: Attributes, convention: Convention, key: str, details: Details
) -> None:
    """Add a piece of captured content under the names that LLM backends show."""
    value = details[key]
    if convention is not MODEL_CALL:
        # Phoenix shows an input only from this name. Langfuse then looks at no other pair of names.
        attributes["output.value" if key == "result" else "input.value"] = span_text(as_text(value))
        if convention is RUN:
            said = {"role": "user", "parts": [{"type": "text", "content": as_text(value)}]}
            attributes[INPUT_MESSAGES] = messages_text([said])
    elif key == "result":
        reason = facts.text(details.get("stopReason")) or (facts.model_error(details) and "error")
        attributes[OUTPUT_MESSAGES] = messages_text(output_messages(value, reason))
    elif messages := input_messages(facts.section(details, key)):
        attributes[INPUT_MESSAGES] = messages_text(messages)


def _add_fields(attributes: Attributes, fields: Fields, details: Details) -> None:
    for key, target in fields.items():
        value = details.get(key)
        if value is None:
            continue
        if not isinstance(target, str):
            if type(value) is dict:
                _add_fields(attributes, target, value)
        elif type(value) is str:
            attributes[target] = span_text(value)
        elif type(value) is bool or facts.number(value) is not None:
            attributes[target] = value
