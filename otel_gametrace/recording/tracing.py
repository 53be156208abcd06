"""The SDK spans that stand for runs, calls and mutations while the game is running."""

import copy

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode

from otel_gametrace.journal.entry import Event
from otel_gametrace.otlp import conventions
from otel_gametrace.otlp.conventions import Attributes, Convention
from otel_gametrace.recording.provider import SystemIdGenerator
from otel_gametrace.runs.facts import Details

_IDS = SystemIdGenerator()
_NO_PARENT = Context()


class Tracing:
    """Without a provider of the user's, no processor sees the spans, so they get no attributes.

    Without `content`, they get none of that, since a backend could not erase it. `labels` are
    those of the launch.
    """

    def __init__(
        self,
        provider: sdk.TracerProvider | None,
        recording_id: str,
        content: bool = True,
        labels: Details | None = None,
    ) -> None:
        self._content, self._labels = content, labels or {}
        self.observed = provider is not None
        self._recording_id = recording_id
        provider = provider or sdk.TracerProvider(shutdown_on_exit=False)
        # A copy, since the provider keeps its tracers, and its choice of ids is not ours to change.
        self._tracer = copy.copy(provider.get_tracer(conventions.SCOPE))
        if isinstance(self._tracer, sdk.Tracer):
            self._tracer.id_generator = _IDS

    def start(
        self,
        convention: Convention,
        origin: Event,
        details: Details,
        parent: Span | None,
    ) -> Span:
        """A span with valid ids of its own, also where the SDK is disabled.

        `details` gains a `caller`, to which the span is linked: for a run the span that it began
        in, and for a call or a mutation the span of a framework's that it began in.
        """
        current, caller = trace.get_current_span(), None
        if convention is conventions.RUN or (self.observed and is_other_peoples(current)):
            caller = current.get_span_context()
            if caller.is_valid:
                details["caller"] = dict(zip(("traceId", "spanId"), ids_of(caller), strict=True))
        if parent is not None and not self.observed:  # Only its ids matter, and this is quicker.
            of = parent.get_span_context()
            ids = of.trace_id, _IDS.generate_span_id()
            return NonRecordingSpan(SpanContext(*ids, False, of.trace_flags, of.trace_state))
        if convention is conventions.MUTATION and not self.observed:  # It is never current.
            return _unrecorded(_IDS.generate_trace_id())
        attributes: Attributes = {}
        if self.observed:
            identity = conventions.identity_attributes(origin, self._recording_id)
            attributes = conventions.start_attributes(convention, identity)
            conventions.add_details(attributes, convention, details, content=self._content)
            if convention in (conventions.RUN, conventions.SCORE):
                attributes |= conventions.label_attributes(self._labels | details.get("labels", {}))
        span = self._tracer.start_span(
            conventions.span_name(convention, attributes),
            _NO_PARENT if parent is None else trace.set_span_in_context(parent, _NO_PARENT),
            SpanKind.CLIENT if convention is conventions.MODEL_CALL else SpanKind.INTERNAL,
            attributes,
            [Link(caller)] if caller and caller.is_valid else None,
        )
        above = trace.INVALID_SPAN_CONTEXT if parent is None else parent.get_span_context()
        if span.get_span_context().span_id in (0, above.span_id):
            return _unrecorded(above.trace_id or _IDS.generate_trace_id())
        return span

    def score(self, span: Span, score: Details) -> None:
        if self.observed:
            span.set_attributes(conventions.score_attribute(**score))
            span.add_event(*conventions.evaluation_event(**score))

    def score_apart(
        self, origin: Event, score: Details, labels: Details, parent: Span | None = None
    ) -> None:
        """Makes a span for a score that no run's span can take."""
        if self.observed:
            self.score(
                span := self.start(conventions.SCORE, origin, {"labels": labels}, parent), score
            )
            span.end()

    def end(self, span: Span, convention: Convention, details: Details, error: str | None) -> None:
        if self.observed and span.is_recording():
            attributes = conventions.add_details({}, convention, details, content=self._content)
            if error is not None:
                attributes[conventions.ERROR_TYPE] = error = conventions.span_text(error)
                said = conventions.failure_text(details) if self._content else None
                span.set_status(StatusCode.ERROR, said or error)
            span.set_attributes(attributes)
        span.end()


def _unrecorded(trace_id: int) -> Span:
    return NonRecordingSpan(SpanContext(trace_id, _IDS.generate_span_id(), False))


def is_other_peoples(span: Span) -> bool:
    scope = getattr(span, "instrumentation_scope", None)
    return scope is not None and scope.name != conventions.SCOPE


def ids_of(span: Span | SpanContext) -> tuple[str, str]:
    context = span if isinstance(span, SpanContext) else span.get_span_context()
    return f"{context.trace_id:032x}", f"{context.span_id:016x}"
