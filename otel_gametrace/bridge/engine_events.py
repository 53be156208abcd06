"""The messages of proto/ as the events that the Recorder writes for the same happenings."""

import re
from collections.abc import Callable
from typing import Any, get_args

from otel_gametrace.bridge import free_values
from otel_gametrace.bridge.v1 import events_pb2 as v1
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.recording.calls import FailureCategory
from otel_gametrace.recording.sink import checked
from otel_gametrace.runs import details
from otel_gametrace.runs.facts import Details
from otel_gametrace.world.base import world_hash

_STATUSES = ("committed", "rejected", "failed", "uncertain")
_OWN_KINDS = (kinds.BOOKKEEPING, "otel.")

_KindAndDetails = tuple[str, Any]


def event_of(message: v1.Event) -> Event:
    """With all of its content still in it. Raises ValueError."""
    name = message.WhichOneof("body")
    if name is None:
        raise ValueError("it has no body, such as runStarted, that this version knows")
    if name in _OF_A_RUN:
        _require(message, "session_id", "actor_id", "input_id")
    kind, stored = (_OF_A_RUN.get(name) or _OF_ANY_TIME[name])(getattr(message, name))
    event = Event(
        kind,
        stored,
        session_id=message.session_id or None,
        actor_id=message.actor_id or None,
        input_id=message.input_id or None,
        timeline_id=message.timeline_id or "main",
        tick=message.tick if message.HasField("tick") else None,
        calendar_json=message.calendar_json or None,
        timestamp=message.operational_timestamp or None,
    )
    return checked(event)


def _run_started(body: v1.RunStarted) -> _KindAndDetails:
    payload, labels = free_values.read(body, "input"), free_values.read(body, "labels")
    opened = details.run_started(body.input_type or None, payload, labels=labels)
    return kinds.INPUT_RECEIVED, opened


def _run_ended(body: v1.RunEnded) -> _KindAndDetails:
    if not body.HasField("failure"):
        return kinds.RUN_COMPLETED, details.run_completed()
    failure = body.failure
    return kinds.RUN_FAILED, details.run_failed(failure.type or None, failure.message or None)


def _model_call_started(body: v1.ModelCallStarted) -> _KindAndDetails:
    request = _given(model=body.model, messages=free_values.read(body, "messages")) or None
    provider = body.provider or None
    return kinds.MODEL_REQUESTED, details.model_requested(_given(turn=body.turn), provider, request)


def _first_token(body: v1.FirstToken) -> _KindAndDetails:
    return kinds.MESSAGE_STARTED, details.first_token(_given(turn=body.turn))


def _model_call_ended(body: v1.ModelCallEnded) -> _KindAndDetails:
    reply = _given(response_model=body.response_model, stop_reason=body.stop_reason)
    if body.HasField("usage"):
        counts = {field.json_name: value for field, value in body.usage.ListFields()}
        cost = counts.pop("cost", None)
        reply["usage"] = details.usage(counts, cost)
    reply |= _outcome(body)
    if reply["failed"] and reply["result"] is not None:
        reply.setdefault("usage", {})  # It was not free, even if its result is not captured.
    turn = _given(turn=body.turn, requestedTools=list(body.requested_tools))
    return kinds.MESSAGE_ENDED, details.model_ended(turn, **reply)


def _tool_started(body: v1.ToolStarted) -> _KindAndDetails:
    _require(body, "tool")
    arguments = free_values.read(body, "arguments")
    return kinds.TOOL_STARTED, details.tool_started(_tool(body), arguments)


def _tool_ended(body: v1.ToolEnded) -> _KindAndDetails:
    _require(body, "tool")
    outcome = _outcome(body)
    if body.HasField("failure"):
        is_category = body.failure.type in get_args(FailureCategory)
        outcome["category"] = body.failure.type if is_category else "Unspecified"
    return kinds.TOOL_ENDED, details.tool_ended(_tool(body), **outcome)


def _mutation(body: v1.Mutation) -> _KindAndDetails:
    _require(body, "operation_id", "type")
    status = body.status or "committed"
    if status not in _STATUSES:
        raise ValueError(f"status is one of {', '.join(_STATUSES)}, not {status!r:.60}")
    payload = _required_value(body, "payload")
    change = details.mutation(body.operation_id, body.type, payload, status)
    return kinds.MUTATION, change | _tool(body)


def _snapshot(body: v1.Snapshot) -> _KindAndDetails:
    # To the record, a first state is a load too: the world is this now, whatever it was.
    return kinds.SNAPSHOT, {"reason": "load", "state": _required_value(body, "state")}


def _checkpoint(body: v1.Checkpoint) -> _KindAndDetails:
    digest = body.hash.lower()
    if not free_values.has(body, "state"):
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("a checkpoint needs a state, or a hash of 64 hex digits")
        return kinds.CHECKPOINT, {"hash": digest}
    state = free_values.read(body, "state")
    computed = world_hash(state)
    if digest not in ("", computed):
        raise ValueError(f"the hash does not match the state, whose world hash is {computed}")
    return kinds.CHECKPOINT, {"hash": computed, "state": state}


def _score(body: v1.Score) -> _KindAndDetails:
    """A bad value must not cost the engine its whole batch."""
    try:
        value = free_values.read(body, "value")
    except ValueError:
        value = None
    return kinds.SCORE, {"name": body.name, "value": value}


def _custom(body: v1.Custom) -> _KindAndDetails:
    _require(body, "kind")
    if body.kind.startswith(_OWN_KINDS):
        raise ValueError(f"the kind {body.kind!r:.60} is reserved")
    return body.kind, free_values.read(body, "details")


def _tool(body: v1.ToolStarted | v1.ToolEnded | v1.Mutation) -> Details:
    return details.tool_name(body.tool or None, body.tool_call_id or None)


def _outcome(body: v1.ModelCallEnded | v1.ToolEnded) -> dict[str, Any]:
    failure = _given(error_type=body.failure.type, error=body.failure.message)
    return failure | {
        "failed": body.HasField("failure"),
        "result": free_values.read(body, "result"),
    }


def _given(**fields: object) -> Details:
    """Protobuf cannot tell a field that is empty from one that was left out."""
    return {key: value for key, value in fields.items() if value}


def _require(message: Any, *names: str) -> None:
    for name in names:
        if not getattr(message, name):
            raise ValueError(f"{message.DESCRIPTOR.fields_by_name[name].json_name} is required")


def _required_value(body: v1.Mutation | v1.Snapshot, name: str) -> Any:
    if not free_values.has(body, name):
        raise ValueError(f"{name} is required")
    return free_values.read(body, name)


_OF_A_RUN: dict[str, Callable[[Any], _KindAndDetails]] = {
    "run_started": _run_started,
    "run_ended": _run_ended,
    "model_call_started": _model_call_started,
    "first_token": _first_token,
    "model_call_ended": _model_call_ended,
    "tool_started": _tool_started,
    "tool_ended": _tool_ended,
}
_OF_ANY_TIME: dict[str, Callable[[Any], _KindAndDetails]] = {
    "mutation": _mutation,
    "snapshot": _snapshot,
    "checkpoint": _checkpoint,
    "score": _score,
    "custom": _custom,
}
