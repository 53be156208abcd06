"""CoreAI's lines as our entries. The result is part of format 1, so it must not change.

A line's entries depend on the lines before it alone, so a log that has grown gives the same
entries as before and then some.

Each entry has CoreAI's `Seq` as its `sourceSequence`, and `Actor`, or else `Role`, as its actor.
Versions before `Role` give the world tool's mutations no `TraceId`, so those are in no run.

A tool call has its true duration and ends at its flush, so it may seem to start before its run. One
that is logged after its request's response counts in `summarize`, but gets no span. A model call
lasts as long as its request, and so includes its tools.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct, field

from otel_gametrace.content.capture import ARGUMENTS, EXCEPTIONS, RESULTS, CapturePolicy
from otel_gametrace.formats.coreai.chain import AuditRow, Kind
from otel_gametrace.formats.coreai.scene import COMMAND
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.journal.values import dump_value, nests_deeper
from otel_gametrace.runs import details as build
from otel_gametrace.runs.facts import Details

UNKNOWN = "coreai.entry"

# A command is logged before the tool call that made it, so the tool is known by the command's tag.
_TOOL_BY_SOURCE_TAG = {"": "world_command", "lua:world_command": "execute_lua"}
# A model's reply is routed just after its request has ended. So many are remembered for that.
_REMEMBERED_REQUESTS = 32
_MAX_JSON_DEPTH = 64
# The log shows a request as one turn, however many calls of the model it took.
_TURN = build.turn_of(None, 1)


class AuditRequest(Struct, array_like=True):
    """One request to a model with its tool calls, which is a run."""

    trace_id: str
    span_id: str
    input_id: str
    actor_id: str | None
    prompt_hash: str
    # By tool: how many calls have ended, and the receipt of the one that has not.
    calls: dict[str, int] = field(default_factory=dict)
    receipts: dict[str, Details] = field(default_factory=dict)

    def next_call(self, tool: str) -> tuple[str, str]:
        """The id and the span id of the call of `tool` that will be logged next."""
        call_id = f"{tool}-{self.calls.get(tool, 0) + 1}"
        return call_id, _digest(self.trace_id, call_id)[:16]


class Requests(Struct):
    """All that is carried from one line to the next. The keys come from `_key_of`."""

    open: dict[str, list[AuditRequest]] = field(default_factory=dict)
    ended: dict[str, AuditRequest] = field(default_factory=dict)


class Mapper:
    """Its entries have no `sequence` yet."""

    def __init__(
        self, recording_id: str, capture: CapturePolicy, warn: Callable[[str], None]
    ) -> None:
        self.requests = Requests()
        self._recording_id, self._capture, self._warn = recording_id, capture, warn

    def entries_of(self, row: AuditRow) -> list[Entry]:
        match row.kind:
            case Kind.COMMAND if row.tool_name == "WorldCommand":
                return [self._mutation(row)]
            case Kind.TOOL_CALL:
                return self._tool_call(row)
            case Kind.REQUEST:
                return self._request(row)
            case Kind.RESPONSE:
                return self._response(row)
            case Kind.COMMAND:
                details = {"command": row.tool_name} | self._content(RESULTS, "result", row.args)
                return [_entry(kinds.COREAI_ROUTED, details, row, self._find(row))]
            case Kind.RESET | Kind.ROTATION_MARKER | Kind.ROTATION_ANCHOR | Kind.DROPPED:
                return []  # They are about the log, not the game.
            case _:
                return [self._other(row)]

    def reminders(self, row: AuditRow) -> list[Entry]:
        """For an assembler that starts at `row`: that these runs have ended, and begin no more."""
        ended = self.requests.ended.values()
        return [_entry(kinds.RUN_COMPLETED, {}, row, request, request.span_id) for request in ended]

    def _request(self, row: AuditRow) -> list[Entry]:
        request = self._open(row)
        # The arguments are JSON but for .NET's spelling of a boolean.
        settings = _parsed(row.args.replace(":True", ":true").replace(":False", ":false"))
        settings = settings if isinstance(settings, dict) else {}
        opened = build.run_started(row.role or None)
        asked = build.model_requested(_TURN, row.model or None) | _known(
            promptHash=row.prompt_hash,
            routingProfile=settings.get("routingProfile"),
            streaming=settings.get("streaming"),
        )
        return [
            _entry(kinds.INPUT_RECEIVED, opened, row, request, request.span_id),
            _entry(kinds.MODEL_REQUESTED, asked, row, request),
        ]

    def _response(self, row: AuditRow) -> list[Entry]:
        request = self._find_open(row) or self._open(row)
        key, ended = _key_of(row), self.requests.ended
        self.requests.open[key].remove(request)
        if not self.requests.open[key]:
            del self.requests.open[key]
        ended.pop(key, None)
        ended[key] = request
        if len(ended) > _REMEMBERED_REQUESTS:
            del ended[next(iter(ended))]
        failed = row.result != "ok"
        reply = build.model_ended(_TURN, failed=failed, provider=row.model or None)
        reply |= self._outcome(row)
        outcome = build.run_completed("Failed" if failed else "Completed")
        return [
            _entry(kinds.MESSAGE_ENDED, reply, row, request),
            _entry(kinds.RUN_COMPLETED, outcome, row, request, request.span_id),
        ]

    def _tool_call(self, row: AuditRow) -> list[Entry]:
        request = self._find(row) or (self._open(row) if row.trace_id else None)
        tool, receipt = row.tool_name, None
        call_id, span_id = row.hash[:16], None
        if request is not None:
            call_id, span_id = request.next_call(tool)
            request.calls[tool] = request.calls.get(tool, 0) + 1
            receipt = request.receipts.pop(tool, None)
        call = _TURN | build.tool_name(tool or None, call_id)
        opened = call | self._content(ARGUMENTS, "arguments", row.args)
        took: Any = None if row.duration_ms == "" else row.duration_ms
        closed = build.tool_ended(
            call | self._outcome(row), failed=row.result != "ok", duration_ms=took, action=receipt
        )
        started = _entry(kinds.TOOL_STARTED, opened, row, request, span_id)
        if isinstance(row.duration_ms, float) and 0 <= row.duration_ms * 1e6 <= row.time_ns:
            started.time_ns -= round(row.duration_ms * 1e6)
            started.timestamp = format_time(started.time_ns)
        else:
            self._warn("Some tool calls have an impossible DurationMs. Their spans have no length.")
        return [started, _entry(kinds.TOOL_ENDED, closed, row, request, span_id)]

    def _mutation(self, row: AuditRow) -> Entry:
        operation_id, status = row.hash[:32], "committed" if row.result == "ok" else "failed"
        receipt = build.outcome(operation_id, status)
        details = build.mutation(operation_id, COMMAND, _parsed(row.args), status)
        details |= _known(role=row.role, sourceTag=row.source_tag)
        request = self._find(row) if row.trace_id else None
        if request is None and row.trace_id and not row.source_tag:
            request = self._open(row)  # The log lacks this request's start.
        parent = None
        tool = _TOOL_BY_SOURCE_TAG.get(row.source_tag or "")
        if request is not None and tool is not None and self._find_open(row):
            call_id, parent = request.next_call(tool)
            details |= build.tool_name(tool, call_id)
            request.receipts[tool] = receipt | {"dispatch": "executed"}
        entry = _entry(kinds.MUTATION, details, row, request)
        entry.parent_span_id = parent or entry.parent_span_id
        return entry

    def _other(self, row: AuditRow) -> Entry:
        kind = kinds.POLICY_DECISION if row.kind == Kind.POLICY_DECISION else UNKNOWN
        details = _known(sourceKind=row.kind, tool=row.tool_name, decision=row.policy_decision)
        details |= self._content(ARGUMENTS, "arguments", row.args) | self._outcome(row)
        return _entry(kind, details, row, self._find(row) if row.trace_id else None)

    def _open(self, row: AuditRow) -> AuditRequest:
        # Not CoreAI's TraceId, which may be any text, and which a retry uses again.
        ids = _digest(self._recording_id, row.hash)
        input_id = row.trace_id or row.hash[:32]
        request = AuditRequest(ids[:32], ids[32:48], input_id, _actor_of(row), row.prompt_hash)
        self.requests.open.setdefault(_key_of(row), []).append(request)
        return request

    def _find_open(self, row: AuditRow) -> AuditRequest | None:
        """Requests that share a TraceId are told apart by their prompts, where a line has one."""
        candidates = self.requests.open.get(_key_of(row))
        if candidates is None:
            return None
        same_prompt = (each for each in reversed(candidates) if each.prompt_hash == row.prompt_hash)
        return next(same_prompt, candidates[-1])

    def _find(self, row: AuditRow) -> AuditRequest | None:
        return self._find_open(row) or self.requests.ended.get(_key_of(row))

    def _outcome(self, row: AuditRow) -> Details:
        if row.result == "ok":
            return self._content(RESULTS, "result", row.result_detail)
        return _known(error=self._capture.admit(EXCEPTIONS, row.result_detail))

    def _content(self, content_class: str, key: str, text: str) -> Details:
        if not text or content_class not in self._capture.classes:
            return {}
        return {key: self._capture.admit(content_class, _parsed(text))}


def _entry(
    kind: str,
    details: Details,
    row: AuditRow,
    request: AuditRequest | None,
    span_id: str | None = None,
) -> Entry:
    return Entry(
        0,
        kind,
        actor_id=request.actor_id if request else _actor_of(row),
        input_id=request.input_id if request else None,
        timestamp=row.ts,
        trace_id=request.trace_id if request else None,
        span_id=span_id,
        parent_span_id=request.span_id if request and span_id != request.span_id else None,
        source_sequence=row.seq,
        raw_details=Raw(dump_value(details)),
        time_ns=row.time_ns,
    )


def _key_of(row: AuditRow) -> str:
    return ascii(row.trace_id or (row.actor, row.role))


def _actor_of(row: AuditRow) -> str | None:
    return row.actor or row.role or None


def _parsed(text: str) -> object:
    """A JSON object or array. Anything else, such as one that CoreAI cut short, stays text."""
    if not text.startswith(("{", "[")):
        return text
    try:
        deep = nests_deeper(text.encode(errors="replace"), _MAX_JSON_DEPTH)
        return text if deep else json.loads(text)
    except ValueError:
        return text


def _known(**values: object) -> Details:
    return {key: value for key, value in values.items() if value is not None and value != ""}


def _digest(*parts: str) -> str:
    return hashlib.sha256("/".join(parts).encode(errors="replace")).hexdigest()
