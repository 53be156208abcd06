"""One actor's handling of one input."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sized
from enum import Enum

from opentelemetry.trace import Span

from otel_gametrace.content.capture import ARGUMENTS
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.otlp import conventions
from otel_gametrace.recording.calls import ErrorType, ModelCall, ToolCall
from otel_gametrace.recording.mutations import Outcome
from otel_gametrace.recording.scope import RecorderContext, Scope, current_scope, record_mutation
from otel_gametrace.recording.sink import checked
from otel_gametrace.recording.usage import Cost, Ledger, SessionLedgers, checked_usage
from otel_gametrace.runs import details as build
from otel_gametrace.runs import facts
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details

_RESPONSE_FACTS = ("provider", "requestedModel", "responseModel", "responseId", "stopReason")
_MAX_LISTED_RESPONSES = 100


class Run(Scope):
    """From `recorder.run(...)`. Its calls may overlap, and come from any thread or task."""

    _CONVENTION = conventions.RUN
    _START_KIND = kinds.INPUT_RECEIVED

    def __init__(
        self, recorder: RecorderContext, origin: Event, opened: Details, sessions: SessionLedgers
    ) -> None:
        super().__init__(recorder, origin, None, opened)
        self._sessions, self._ledger = sessions, Ledger()
        self._id = os.urandom(8).hex()
        self._next_turn, self._next_call = itertools.count(1), itertools.count(1)
        self._turn = self._tool_calls = 0
        self._responses: list[Details] = []
        # The names of the scores that are on its span.
        self._scored: list[str | None] = []
        self._status = "Completed"
        # What the last entry says beside the status and the totals.
        self._closed: Details = {}

    @property
    def actor(self) -> str:
        """The actor's id, as it is recorded."""
        return str(self._origin.actor_id)

    def model_call(
        self,
        *,
        provider: str | None = None,
        model: str | None = None,
        cause: str = "Assistant",
        messages: int | Sized | None = None,
        tools: int | Sized | None = None,
        system: object = None,
    ) -> ModelCall:
        """A `with` block around one request to `model` at `provider`, and its retries.

        `cause` is the category under which this call's tokens are totalled, such as "compaction".
        `messages` and `tools` are the request's lists, or their lengths. The lists are counted,
        and are themselves kept only with `capture="inputs"`. A prompt as text is one message.
        `system` is a system prompt that stands apart from the messages, and is kept as they are.
        """
        given = known(model=model, system=system, messages=messages, tools=tools)
        request = self._capture.request(given)
        request["modelRequest"] = known(**request["modelRequest"])
        return self._model_call(self._capture.name("provider", provider), cause, request)

    def _model_call(self, provider: str | None, cause: str, request: Details) -> ModelCall:
        """`request` has the keys of the first entry that describe it, with capture applied."""

        def on_end(reply: Details) -> None:
            if len(self._responses) < _MAX_LISTED_RESPONSES:
                self._responses.append({key: reply[key] for key in _RESPONSE_FACTS if key in reply})
            # A reply without counts makes the cost unknown. A failure without them cost nothing.
            if "usage" in reply or "errorType" not in reply:
                self._book(cause, reply.get("usage", {}))

        number = self._turn = next(self._next_turn)
        turn = build.turn_of(self._id, number)
        return ModelCall(self, turn, build.model_requested(turn, provider) | request, on_end)

    def tool(
        self,
        name: str,
        *,
        call_id: str | None = None,
        arguments: object = None,
        operation: str | None = None,
    ) -> ToolCall:
        """A `with` block around one use of the tool `name`.

        `call_id` is the model's id for the call, and is made up if not given. `arguments` are kept
        only with `capture="arguments"`. `operation` names a sub-command of a tool that has several.
        """
        capture = self._capture
        number = self._tool_calls = next(self._next_call)
        call_id = capture.name("call_id", call_id) or f"call-{number}"
        call = build.turn_of(self._id, self._turn)
        call |= build.tool_name(capture.name("name", name), call_id)
        if operation is not None:
            call |= known(operation=capture.name("operation", operation))
        return ToolCall(self, call, capture.admit(ARGUMENTS, arguments))

    def mutate(
        self,
        type: str,
        payload: object,
        *,
        operation_id: str | None = None,
        applied: bool = False,
        tick: int | None = None,
    ) -> Outcome:
        """As `Recorder.mutate`, in this run's name.

        `tick` is the game's time of the change, if that has moved on since the run began.
        """
        change = {"type": type, "payload": payload}
        return record_mutation(
            self._recorder, self._origin, self._span, change, operation_id, applied, tick
        )

    def session_loaded(self, *, revision: int | None = None, messages: int | None = None) -> None:
        """The actor's memory was loaded: its `revision`, and the number of `messages` in it."""
        self._write(kinds.SESSION_LOADED, self._session_facts(revision, messages))

    def context_collected(
        self, sources: Iterable[str], *, duration_ms: float | None = None
    ) -> None:
        """The prompt's context was gathered from these named `sources`, in `duration_ms`."""
        self._write_phase(kinds.CONTEXT_COLLECTED, "sources", sources, duration_ms)

    def tools_collected(self, names: Iterable[str], *, duration_ms: float | None = None) -> None:
        """The tools with these `names` were chosen to be offered, in `duration_ms`."""
        self._write_phase(kinds.TOOLS_COLLECTED, "names", names, duration_ms)

    def skills_selected(self, ids: Iterable[str], *, duration_ms: float | None = None) -> None:
        """The skills with these `ids` were chosen for the prompt, in `duration_ms`."""
        self._write_phase(kinds.SKILLS_SELECTED, "ids", ids, duration_ms)

    def route(
        self,
        route: str,
        *,
        reason: str | None = None,
        workflow: str | None = None,
        duration_ms: float | None = None,
        model_duration_ms: float | None = None,
        classification: Mapping[str, object] | None = None,
    ) -> None:
        """The input goes by `route`, such as "Agent" or "QuickResponse", for a short `reason`.

        `workflow` names the workflow, if the route is one. Choosing took `duration_ms`, of which a
        routing model took `model_duration_ms`. `classification` is what that model reported, under
        keys such as "status" and "failure".
        """
        capture = self._capture
        details = known(
            route=capture.name("route", route),
            reason=capture.name("reason", reason),
            workflow=capture.name("workflow", workflow),
            durationMilliseconds=capture.number("duration_ms", duration_ms),
            modelDurationMilliseconds=capture.number("model_duration_ms", model_duration_ms),
        )
        self._closed["route"] = details.get("route")
        if isinstance(classification, Mapping):
            for given, value in classification.items():
                key = capture.label("classification", given)
                value = capture.label("classification", value)
                if isinstance(key, str) and value is not None:
                    name = f"classification{key[:1].upper()}{key[1:]}"
                    details[name] = capture.redacted(value, key)
        elif classification is not None:
            capture.leave_out("classification", classification, "a dict")
        self._write(kinds.ROUTE_SELECTED, details)

    def usage(
        self,
        cause: str,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: Cost = None,
    ) -> None:
        """Book usage that no `model_call` reported, such as a tool's own, under a `cause`.

        `input_tokens`, `output_tokens` and `cost` are as in `ModelCall.usage`. One count without
        the other makes the run's tokens unknown, so give `output_tokens=0` for an embedding.
        Bookings add up, and are written with the run's end.
        """
        usage = checked_usage(
            self._capture, cost, input_tokens=input_tokens, output_tokens=output_tokens
        )
        self._book(cause, usage)

    def session_saved(self, *, revision: int | None = None, messages: int | None = None) -> None:
        """The actor's memory was saved: its `revision`, and the number of `messages` in it.

        The entry also gets this actor's usage in the session so far, by cause.
        """
        details = self._session_facts(revision, messages)
        self._closed |= known(revision=details.get("revision"))
        usage = self._sessions.saved(self._origin.session_id, self._origin.actor_id)
        self._write(kinds.SESSION_SAVED, details | usage)

    def event(self, kind: str, details: object = None) -> None:
        """An entry of the game's own `kind`, such as "quest.offered", for specs to ask about.

        `details` is any JSON value, and is kept less its credentials. The keys `arguments`,
        `result` and `error` in it are kept only with their classes of `capture`.
        """
        checked(Event(kind))
        self._write(kind, self._capture.filter_details(kind, details))

    def score(self, name: str, value: float) -> None:
        """Record the game's own measure of this run, such as `score("insult", True)`.

        `value` is a number, or a truth value, which counts as 1 or 0. Anything else is recorded as
        unknown, and fails the rules on `name`. Scores are kept whatever `capture` says.
        """
        score, tracing = self._capture.score(name, value), self._recorder.tracing
        self._write(kinds.SCORE, score)
        if not self._ended and conventions.fits_on_run(score["name"], self._scored):
            self._scored.append(score["name"])
            tracing.score(self._span, score)
        else:
            parent = None if self._ended else self._span
            tracing.score_apart(self._origin, score, self._opened.get("labels", {}), parent)

    def fail(
        self,
        error_type: ErrorType = "Failed",
        *,
        message: str | None = None,
        status: str | None = None,
    ) -> None:
        """Mark the run failed without raising.

        `error_type` is a name or an exception, and becomes the run's status; `status` is its older
        name. `message` is kept only with `capture="exceptions"`.
        """
        argument, cause = ("error_type", error_type) if status is None else ("status", status)
        name = self._capture.error_type(argument, cause)
        self._status = name if name and name != "Completed" else "Failed"
        self._closed |= known(error=self._error_text(message))

    def _start_span(self) -> Span:
        """A run that begins inside another has that one's labels too."""
        outer = current_scope()
        if outer is not None and outer._recorder is self._recorder and not outer._is_in_doubt():
            while outer._parent is not None:
                outer = outer._parent
            if inherited := outer._opened.get("labels"):
                self._opened["labels"] = inherited | self._opened.get("labels", {})
        return super()._start_span()

    def _write_phase(
        self, kind: str, key: str, names: Iterable[str], duration_ms: float | None
    ) -> None:
        is_many = isinstance(names, Iterable) and not isinstance(names, str | bytes)
        listed = list(names) if is_many else [names]
        kept = self._capture.names(key, listed)
        details = known(
            count=len(listed) if is_many or (kept and isinstance(names, str | Enum)) else None,
            durationMilliseconds=self._capture.number("duration_ms", duration_ms),
        )
        self._write(kind, {key: kept} | details)

    def _session_facts(self, revision: object, messages: object) -> Details:
        return known(
            revision=self._capture.label("revision", revision),
            messages=self._capture.count("messages", messages),
        )

    def _book(self, cause: str, usage: Details) -> None:
        cause = self._capture.name("cause", cause) or "Unknown"
        self._ledger.add(cause, usage)
        self._sessions.add(self._origin.session_id, self._origin.actor_id, cause, usage)

    def _ending(self, error: BaseException | None) -> tuple[str, Details, str | None]:
        totals = {"turns": self._turn, "toolCalls": self._tool_calls, "responses": self._responses}
        if error is None:
            kind, details = kinds.RUN_COMPLETED, build.run_completed(self._status, **self._closed)
        else:
            kind = kinds.RUN_FAILED
            details = build.run_failed(type(error).__name__, self._error_text(error))
        details |= totals | self._ledger.to_details()
        return kind, details, facts.run_error(kind, details)
