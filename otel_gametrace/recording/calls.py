"""The calls of a run: a request to a model with its retries, and a use of a tool."""

import os
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Self

from otel_gametrace.content.capture import REQUEST_CONTENT, RESULTS
from otel_gametrace.errors import MutationRejected, UnrecordableError, WriteError
from otel_gametrace.journal import kinds
from otel_gametrace.otlp import conventions
from otel_gametrace.recording.mutations import Outcome
from otel_gametrace.recording.scope import Block, Scope, record_mutation
from otel_gametrace.recording.usage import Cost, checked_usage
from otel_gametrace.runs import details, facts
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details

FailureCategory = Literal[
    "Unspecified",
    "InvalidArguments",
    "Authorization",
    "RuleRejected",
    "Transient",
    "Timeout",
    "Cancelled",
    "Conflict",
    "Internal",
]
# What a `fail` takes first: a name, or an exception or its class, which stands for its name.
ErrorType = str | BaseException | type[BaseException]

_CATEGORIES: list[tuple[type[BaseException], FailureCategory]] = [
    (TimeoutError, "Timeout"),
    (CancelledError, "Cancelled"),
    (KeyboardInterrupt, "Cancelled"),
    (PermissionError, "Authorization"),
    (ConnectionError, "Transient"),
    (MutationRejected, "RuleRejected"),
    (BaseException, "Internal"),
]
_GAMES_OWN = ("provider", "requested_model", "error_type", "error")
_ATTEMPTS = (("retry", "retries"), ("fallback", "fallbacks"))


class ModelCall(Scope):
    """From `run.model_call(...)`. An exception that leaves its block marks it failed."""

    _CONVENTION = conventions.MODEL_CALL
    _START_KIND = kinds.MODEL_REQUESTED

    def __init__(
        self, run: Scope, turn: Details, opened: Details, on_end: Callable[[Details], None]
    ) -> None:
        super().__init__(run._recorder, run._origin, run, opened)
        self._turn, self._on_end = turn, on_end
        # The arguments for `details.model_ended`.
        self._reply: dict[str, Any] = {
            "provider": opened.get("provider"),
            "requested_model": opened["modelRequest"].get("model"),
        }
        self._streaming = self._has_result = False
        # What the hooks have heard of each attempt, as arguments for `details.model_ended`, and
        # the function that cuts short an attempt that they are still hearing.
        self._heard: list[Details] = []
        self._stop_hearing: Callable[[], None] | None = None
        # The request that they heard. It goes into the last entry if the game gave no messages.
        self._heard_request: object = None
        # In a rerun: what it was given from the record.
        self._link: Details | None = None

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        return super().__enter__()

    def first_token(self) -> None:
        """The reply has begun. Only the first call counts, so it can stand in a streaming loop."""
        if not self._streaming:
            self._streaming = True
            self._write(kinds.MESSAGE_STARTED, details.first_token(self._turn))
            waited = time.perf_counter() - self._started
            self._span.set_attribute(conventions.FIRST_CHUNK_SECONDS, waited)

    def usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_one_hour_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost: Cost = None,
    ) -> None:
        """The counts that the provider reported. What is left out is unknown.

        `input_tokens` includes `cache_read_tokens` and `cache_write_tokens`, of which
        `cache_write_one_hour_tokens` is a part. `output_tokens` includes `reasoning_tokens`.
        `cost` is an amount, or a dict of its parts, such as "input" and "output".
        Calling this again replaces all that was given before.
        """
        self._reply["usage"] = checked_usage(
            self._capture,
            cost,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            cache_write_one_hour_tokens=cache_write_one_hour_tokens,
            reasoning_tokens=reasoning_tokens,
        )

    def response(
        self,
        *,
        id: str | None = None,
        model: str | None = None,
        stop_reason: str | None = None,
        result: object = None,
        requested_tools: Iterable[str] | None = None,
    ) -> None:
        """The response's `id`, the `model` that answered, and its `stop_reason`.

        `result` is the reply itself, which is kept only with `capture="results"`.
        `requested_tools` lists the names of the tools that the reply asks for, and is always kept.
        """
        if isinstance(requested_tools, Iterator):
            requested_tools = list(requested_tools)
        self._has_result |= result is not None
        self._reply |= known(
            requested_tools=self._capture.names("requested_tools", requested_tools),
            response_id=self._capture.name("id", id),
            response_model=self._capture.name("model", model),
            stop_reason=self._capture.name("stop_reason", stop_reason),
            result=self._capture.admit(RESULTS, result),
        )

    def retry(self, *, delay_ms: float = 0) -> None:
        """An attempt failed, and the same provider is asked again after `delay_ms`."""
        retry = self._reply.setdefault("attempts", {}).setdefault(
            "retry", {"attempts": 1, "retries": 0, "retryDelayMilliseconds": 0}
        )
        retry["attempts"] += 1
        retry["retries"] += 1
        delay, so_far = self._capture.number("delay_ms", delay_ms), retry["retryDelayMilliseconds"]
        retry["retryDelayMilliseconds"] = None if None in (delay, so_far) else so_far + delay

    def fallback(self, *, provider: str | None = None, model: str | None = None) -> None:
        """The request goes on to another `provider` or `model`."""
        attempts = self._reply.setdefault("attempts", {})
        count = attempts.get("fallback", {}).get("fallbacks", 0) + 1
        attempts["fallback"] = {"providerIndex": count, "fallbacks": count}
        self._reply |= known(
            provider=self._capture.name("provider", provider),
            response_model=self._capture.name("model", model),
        )

    def fail(self, error_type: ErrorType = "ProviderError", *, message: str | None = None) -> None:
        """Mark the call failed without raising.

        `error_type` is a name or an exception. `message` is kept only with `capture="exceptions"`.
        """
        name = self._capture.error_type("error_type", error_type) or "ProviderError"
        self._reply |= known(error_type=name, error=self._error_text(message))

    def _ending(self, error: BaseException | None) -> tuple[str, Details, str | None]:
        if self._stop_hearing is not None:
            self._stop_hearing()
        given = self._with_heard() if self._heard else self._reply
        if error is not None:
            given = known(error_type=type(error).__name__, error=self._error_text(error)) | given
        if "error_type" in given and self._has_result and not self._streaming:
            given = {"usage": {}} | given  # It was not free, even if its result is not captured.
        reply = details.model_ended(self._turn, failed="error_type" in given, **given)
        if self._link is not None:
            reply = details.in_a_rerun(reply, self._link)
        self._on_end(reply)
        if "messages" not in facts.section(self._opened, REQUEST_CONTENT):
            reply |= known(**{REQUEST_CONTENT: self._heard_request})
        return kinds.MESSAGE_ENDED, reply, facts.model_error(reply)

    def _awaits_a_reply(self) -> bool:
        """Whether a hooked request in this block is its first, or follows one that cost nothing."""
        is_free = self._stop_hearing is None
        return is_free and not any("usage" in attempt for attempt in self._heard)

    def _with_heard(self) -> dict[str, Any]:
        """The provider's own reply is preferred to the game's account of it."""
        *earlier, heard = self._heard
        given = known(**self._reply)
        heard = {key: value for key, value in heard.items() if key != "failed"}
        if "error_type" in heard and "usage" not in heard and given.keys() & {"usage", "result"}:
            earlier, heard = self._heard, {}  # The game has got its answer in some other way.
        # The game's names stand, and so does its own verdict.
        merged = given | heard | {key: given[key] for key in _GAMES_OWN if key in given}
        if (theirs := given.get("usage")) and (ours := heard.get("usage")):
            counts = ours if "totalTokens" in ours or "totalTokens" not in theirs else theirs
            merged["usage"] = counts | {
                "cost": (theirs if theirs["cost"]["known"] else ours)["cost"]
            }
        attempts = given.get("attempts", {})
        counted = sum(attempts.get(kind, {}).get(count, 0) for kind, count in _ATTEMPTS)
        if (more := len(self._heard) - 1 - counted) > 0:
            retries = attempts.get("retry", {}).get("retries", 0) + more
            attempts = attempts | {"retry": {"attempts": retries + 1, "retries": retries}}
        if attempts:
            merged["attempts"] = attempts
        if replies := [each["response"] for each in earlier if "response" in each]:
            merged["response"] = heard.get("response", {}) | {"earlier": replies}
        return merged


class Approval(Block):
    """From `tool.approval()`. Set `status` inside the block, unless the approval was granted.

    Set it to "Denied", "TimedOut", "Cancelled" or "Expired".
    """

    def __init__(self, call: Scope, asked: Details) -> None:
        self.status: Literal["Consumed", "Denied", "TimedOut", "Cancelled", "Expired"] = "Consumed"
        self._call, self._asked = call, asked

    def __enter__(self) -> Self:
        self._write(kinds.APPROVAL_PENDING, "Pending", 0)
        self._started = time.perf_counter()
        return self

    def _leave(self, error: BaseException | None) -> None:
        waited = round((time.perf_counter() - self._started) * 1000, 4)
        if error is not None and self.status == "Consumed":
            self.status = "TimedOut" if isinstance(error, TimeoutError) else "Cancelled"
        status = self._call._capture.name("status", self.status) or "Unknown"
        self._write(kinds.APPROVAL_COMPLETED, status, waited)

    def _write(self, kind: str, status: str, waited: float) -> None:
        self._call._write(kind, self._asked | {"status": status, "waitMilliseconds": waited})


class ToolCall(Scope):
    """From `run.tool(...)`. An exception that leaves its block marks it failed."""

    _CONVENTION = conventions.TOOL_CALL
    _START_KIND = kinds.TOOL_STARTED

    def __init__(self, run: Scope, call: Details, arguments: object) -> None:
        super().__init__(run._recorder, run._origin, run, details.tool_started(call, arguments))
        self._call, self._name = call, details.tool_name(call.get("tool"), call["toolCallId"])
        # The arguments for `details.tool_ended`.
        self._ending_with: dict[str, Any] = {}

    def mutate(
        self,
        type: str,
        payload: object,
        *,
        operation_id: str | None = None,
        applied: bool = False,
        tick: int | None = None,
    ) -> Outcome:
        """As `Run.mutate`, in this call's name. The outcome becomes the call's receipt."""
        change = {"type": type, "payload": payload} | self._name
        try:
            outcome = record_mutation(
                self._recorder, self._origin, self._span, change, operation_id, applied, tick
            )
        except (WriteError, UnrecordableError):
            raise  # Nothing was applied.
        except BaseException:
            self.receipt(operation_id or "unknown", "uncertain")
            raise
        if outcome.status == "duplicate":
            self._set_receipt(outcome.operation_id, "committed", "replayed")
        else:
            self._set_receipt(outcome.operation_id, outcome.status, "executed")
        return outcome

    def receipt(
        self,
        operation_id: str,
        status: Literal["committed", "rejected", "failed", "uncertain"],
        *,
        dispatch: Literal["executed", "replayed", "recovered"] = "executed",
        total_ms: float | None = None,
        host_ms: float | None = None,
    ) -> None:
        """The `status` that the game's own durable action reported for `operation_id`.

        `dispatch` is "replayed" if the action had been done before, and "recovered" if its outcome
        was found after a crash. `total_ms` is its duration, and `host_ms` the game's share of that.
        """
        self._set_receipt(
            self._capture.name("operation_id", operation_id),
            self._capture.name("status", status),
            self._capture.name("dispatch", dispatch),
            self._capture.number("total_ms", total_ms),
            self._capture.number("host_ms", host_ms),
        )

    def _set_receipt(
        self,
        operation_id: str | None,
        status: str | None,
        dispatch: str | None,
        total: float | None = None,
        host: float | None = None,
    ) -> None:
        self._ending_with["action"] = known(
            operationId=operation_id,
            status=status,
            dispatch=dispatch,
            duplicateExecutionPrevented=dispatch == "replayed",
            recovered=dispatch == "recovered",
            totalMilliseconds=total,
            hostMilliseconds=host,
            frameworkMilliseconds=None if total is None or host is None else max(0, total - host),
        )
        if status == "uncertain" or dispatch == "recovered":
            self._ending_with["uncertain"] = status == "uncertain"

    def result(self, value: object) -> None:
        """The `value` that the tool returned, which is kept only with `capture="results"`."""
        self._ending_with |= known(result=self._capture.admit(RESULTS, value))

    def progress(self, message: str | None = None) -> None:
        """A sign of life. The `message` is kept only with `capture="results"`."""
        kept = self._capture.admit(RESULTS, message)
        self._write(kinds.TOOL_PROGRESSED, known(**self._name, progressMessage=kept))

    def repeated(self, count: int, *, terminated: bool = False) -> None:
        """The model has made this call `count` times. It was told so, or `terminated` for it."""
        repeats = known(
            toolRepeatCount=self._capture.number("count", count),
            toolRepeatAction="Terminated" if terminated else "Advisory",
        )
        self._write(kinds.TOOL_REPEATED, self._name | repeats)

    def approval(self, approval_id: str | None = None) -> Approval:
        """A block around the wait for someone's consent. `approval_id` is made up if not given."""
        asked = {
            "approvalId": self._capture.name("approval_id", approval_id) or os.urandom(8).hex(),
            "runId": self._call["runId"],
            "toolCallId": self._call["toolCallId"],
            "toolName": self._call.get("tool"),
        }
        return Approval(self, asked)

    def fail(
        self,
        error_type: FailureCategory | ErrorType = "Unspecified",
        *,
        uncertain: bool = False,
        message: str | None = None,
        category: FailureCategory | None = None,
    ) -> None:
        """Mark the call failed without raising.

        `error_type` is a category such as "Timeout", or an exception; `category` is its older name.
        `uncertain` says that the tool's effect may have happened all the same. `message` is kept
        only with `capture="exceptions"`.
        """
        argument, cause = ("error_type", error_type) if category is None else ("category", category)
        self._ending_with |= self._failure(cause, message, argument)
        if uncertain:
            self._ending_with["uncertain"] = True

    def _failure(self, cause: object, message: object, argument: str = "") -> dict[str, Any]:
        kind = cause if isinstance(cause, type) else type(cause)
        category = next((name for each, name in _CATEGORIES if issubclass(kind, each)), None)
        return known(
            failed=True,
            category=category or self._capture.name(argument, cause) or "Unspecified",
            error_type=category and kind.__name__,
            error=self._error_text(message),
        )

    def _ending(self, error: BaseException | None) -> tuple[str, Details, str | None]:
        given = self._ending_with
        if error is not None:
            given = self._failure(error, error) | given
        closed = details.tool_ended(self._call, **given)
        return kinds.TOOL_ENDED, closed, facts.tool_error(closed)
