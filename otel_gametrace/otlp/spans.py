"""Turns entries into spans. They depend on the record alone, never on batching or the clock.

Each entry's line travels once, as an event of the span that owns the entry. A line that has no
owner, or that would make its span outgrow a request or its trace outgrow Tempo's 5 MB, goes in a
carrier: a span in a trace of its own, which exists only to hold lines. Stored spans of other
programs are sent on under their own ids.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from msgspec import Struct, field

from otel_gametrace.content.capture import name_or_digest
from otel_gametrace.content.redaction import scrub
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, ends_open_work
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.messages import as_text, input_messages, output_messages, parsed
from otel_gametrace.otlp import conventions, dialects, foreign
from otel_gametrace.otlp.conventions import Attributes, span_text
from otel_gametrace.otlp.foreign_policy import SpanPolicy
from otel_gametrace.otlp.shortening import MAX_MESSAGES_BYTES, messages_text
from otel_gametrace.runs import facts
from otel_gametrace.runs.assembler import Assembler
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.model import (
    ModelCall,
    Part,
    Run,
    Score,
    Timing,
    ToolCall,
    WorldChange,
    derived_ids,
    timing_of,
)

MAX_PIECE_BYTES = 2000  # Tempo cuts attribute values at 2,048 bytes.
MAX_SPAN_LINE_BYTES = 256_000
MAX_TRACE_LINE_BYTES = 1_200_000
EVENT_BYTES = 100  # The most that an encoded event takes beside its text.
_SPAN_BYTES = 100


class Piece(Struct, gc=False):
    """A stored line, or part number `index` of the `count` parts of a long one."""

    sequence: int
    time_ns: int
    text: bytes
    index: int = 0
    count: int = 1


class OutgoingSpan(Struct, gc=False):
    """A span on its way to a backend, with the stored lines that it carries."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    resource: Attributes
    pieces: list[Piece]
    # An estimate of its encoded size, in bytes.
    size: int
    kind: str = "internal"
    # The status message; None unless the span failed.
    error: str | None = None
    # Trace id and span id.
    links: Sequence[tuple[str, str]] = ()
    events: Sequence[tuple[str, int, Attributes]] = ()
    # Only other programs' spans set the remaining fields.
    scope: tuple[str, str] = (conventions.SCOPE, "")
    is_ok: bool = False
    dropped_attributes: int = 0


def pieces_of(entry: Entry) -> list[Piece]:
    """The entry's line, cut into pieces that are each valid UTF-8."""
    line = entry.line
    if len(line) <= MAX_PIECE_BYTES:
        return [Piece(entry.sequence, entry.time_ns, line)]
    texts, start = [], 0
    while len(line) - start > MAX_PIECE_BYTES:
        end = start + MAX_PIECE_BYTES
        while line[end] & 0xC0 == 0x80:  # This byte continues a character.
            end -= 1
        texts.append(line[start:end])
        start = end
    texts.append(line[start:])
    return [
        Piece(entry.sequence, entry.time_ns, text, index, len(texts))
        for index, text in enumerate(texts)
    ]


def estimated_size(attributes: Attributes) -> int:
    texts = "".join([value for value in attributes.values() if type(value) is str])
    return _SPAN_BYTES + 36 * len(attributes) + len(texts.encode(errors="replace"))


def _only_names(attributes: Attributes) -> Attributes:
    """For lean spans. A record may hold content or a credential where an id or a name belongs."""

    def shown(key: str, value: object) -> object:
        if type(value) is not str:
            return [shown(key, each) for each in value] if type(value) is list else value
        is_json = key == conventions.IDENTITY["calendar_json"] or key in dialects.OBJECTS
        return scrub(value) if is_json else name_or_digest(value)

    return {key: shown(key, value) for key, value in attributes.items()}


# A bridge stores spans of another recording. On the way out they belong to the bridge's.
ORIGIN_RECORDING_ID = "gametrace.origin.recording.id"

# A repeated span is recognised if the first copy is among this many latest ones.
_REMEMBERED_SPANS = 50_000
# Limits on the attributes, links and events that a backend sees. The span's line has them all.
_MAX_ITEMS = 128
_MAX_VISIBLE_BYTES = 128_000
_NO_CONTENT = SpanPolicy()

_Ids = tuple[str | None, str | None]


class ForeignMapper:
    """Maps other programs' spans. `carry` is given each line that must go in a carrier."""

    def __init__(self, lean: bool, carry: Callable[[Entry], None]) -> None:
        self._lean = lean
        self._carry: Callable[[Entry], None] = (lambda entry: None) if lean else carry
        self._started: dict[_Ids, Entry] = {}
        self._sent: OrderedDict[_Ids, None] = OrderedDict()
        self._line_bytes: OrderedDict[str | None, int] = OrderedDict()

    def add(self, entry: Entry, recording_id: str) -> OutgoingSpan | None:
        ids = (entry.trace_id, entry.span_id)
        is_start = entry.kind == kinds.SPAN_STARTED
        # One span id is never sent with two contents.
        if None in ids or ids in self._sent or (is_start and ids in self._started):
            self._carry(entry)
            return None
        if is_start:
            self._started[ids] = entry
            return None
        self._sent[ids] = None
        if len(self._sent) > _REMEMBERED_SPANS:
            self._sent.popitem(last=False)
        started = self._started.pop(ids, None)
        return self._span_of([started, entry] if started else [entry], recording_id)

    def finish(self, recording_id: str) -> list[OutgoingSpan]:
        """The spans that never ended. Nothing is remembered, since an export may start here."""
        spans = [self._span_of([entry], recording_id) for entry in self._started.values()]
        for memory in (self._started, self._sent, self._line_bytes):
            memory.clear()
        return spans

    def _span_of(self, entries: list[Entry], recording_id: str) -> OutgoingSpan:
        last = entries[-1]
        details = last.details()
        attributes = self._visible(facts.section(details, "attributes"))
        if origin := attributes.get(conventions.RECORDING_ID):
            attributes[ORIGIN_RECORDING_ID] = origin
        identity = conventions.identity_attributes(last, recording_id)
        if dialects.role_of(attributes) is dialects.Role.OTHER:
            identity.pop(conventions.IDENTITY["input_id"], None)  # It would pass for a run.
        attributes = identity | attributes | {conventions.RECORDING_ID: recording_id}
        attributes = _only_names(attributes) if self._lean else attributes
        error, name = None, _text_of(details, "name")
        if last.kind == kinds.SPAN_STARTED:
            attributes[conventions.UNFINISHED] = True
            error = "unfinished"
        elif details.get("status") == "error":
            error = "" if self._lean else _text_of(details, "statusMessage")
        span = OutgoingSpan(
            *(
                last.trace_id or "",
                last.span_id or "",
                last.parent_span_id,
                _NO_CONTENT.span_name(name, attributes, set()) if self._lean else name,
            ),
            *(foreign.time_of(details.get("startTime"), last), last.time_ns, attributes),
            resource=self._visible(facts.section(details, "resource")),
            pieces=[],
            size=estimated_size(attributes),
            kind=_text_of(details, "kind"),
            error=error,
            links=[
                (_text_of(link, "traceId"), _text_of(link, "spanId"))
                for link in foreign.items_of(details, "links")[:_MAX_ITEMS]
            ],
            scope=(_text_of(details, "scope"), _text_of(details, "scopeVersion")),
            is_ok=details.get("status") == "ok",
            dropped_attributes=min(facts.count(details.get("droppedAttributes")) or 0, 2**31),
        )
        self._add_events(span, details, last)
        for entry in () if self._lean else entries:
            self._attach_line(entry, span)
        return span

    def _add_events(self, span: OutgoingSpan, details: Details, entry: Entry) -> None:
        span.events = events = list[tuple[str, int, Attributes]]()
        for event in foreign.items_of(details, "events"):
            name = _text_of(event, "name")
            if name != conventions.LINE_EVENT and span.size < _MAX_VISIBLE_BYTES:
                attributes = self._visible(facts.section(event, "attributes"), name)
                events.append((name, foreign.time_of(event.get("time"), entry), attributes))
                span.size += estimated_size(attributes)

    def _attach_line(self, entry: Entry, span: OutgoingSpan) -> None:
        size = len(entry.line) + EVENT_BYTES
        in_trace = self._line_bytes.get(entry.trace_id, 0) + size
        if size > MAX_SPAN_LINE_BYTES or in_trace > MAX_TRACE_LINE_BYTES:
            self._carry(entry)
            return
        span.pieces += pieces_of(entry)
        span.size += size
        self._line_bytes[entry.trace_id] = in_trace
        self._line_bytes.move_to_end(entry.trace_id)
        if len(self._line_bytes) > _REMEMBERED_SPANS:
            self._line_bytes.popitem(last=False)

    def _visible(self, stored: Details, event: str = "") -> Attributes:
        if self._lean:
            stored = _NO_CONTENT.admit(stored, set(), event=event)
            stored.pop(conventions.MUTATION_PAYLOAD, None)
        return {span_text(key): _short(key, stored[key]) for key in list(stored)[: 2 * _MAX_ITEMS]}


def _short(key: str, value: object) -> object:
    if key in (conventions.INPUT_MESSAGES, conventions.OUTPUT_MESSAGES):
        if len((whole := as_text(value)).encode(errors="replace")) <= MAX_MESSAGES_BYTES:
            return whole
        if key == conventions.INPUT_MESSAGES:
            return messages_text(input_messages({"messages": parsed(value)}))
        return messages_text(output_messages(parsed(value)))
    if isinstance(value, list | dict):
        text = dump_value(value).decode()
        return value if len(text) <= conventions.MAX_TEXT_CHARACTERS else span_text(text)
    return span_text(value) if type(value) is str else value


def _text_of(details: Details, key: str) -> str:
    return span_text(facts.text(details.get(key)) or "")


# Past this, a run's further spans go on in another trace, linked to the run.
MAX_TRACE_BYTES = 4_500_000

# A span id that an engine has given twice is noticed among this many latest spans.
_REMEMBERED_PARTS = 1024


class _ScorePart(Part, kw_only=True):
    """A score that gets a span of its own."""

    score: Score


_NO_SERVICE = "unknown_service"
_CONVENTIONS = {
    Run: conventions.RUN,
    ModelCall: conventions.MODEL_CALL,
    ToolCall: conventions.TOOL_CALL,
    WorldChange: conventions.MUTATION,
    Timing: conventions.TIMING,
    _ScorePart: conventions.SCORE,
}


class _Payload(Struct):
    """The pieces of lines that are collected for one span."""

    pieces: list[Piece] = field(default_factory=list)
    size: int = 0
    first: Entry | None = None


class _TraceSize(Struct):
    """How much an open run has put into its trace, and the lines that no longer fit there."""

    run: Run
    overflow: _Payload = field(default_factory=_Payload)
    line_bytes: int = 0
    size: int = 0
    continuation: str | None = None


class SpanMapper:
    """Takes a record's entries in order. With `lean`, spans carry no lines and no content."""

    def __init__(self, lean: bool = False) -> None:
        self._lean = lean
        self._assembler = Assembler(list_parts=False)
        self._foreign = ForeignMapper(lean, self._carry)
        self._resource: Attributes = {}
        self._payloads: dict[Part, _Payload] = {}
        self._traces: dict[tuple[str, str | None], _TraceSize] = {}
        self._ready: list[OutgoingSpan] = []
        self._sent: OrderedDict[_Ids, None] = OrderedDict()

    def add(self, entry: Entry) -> list[OutgoingSpan]:
        """The spans that this entry makes final."""
        kind, assembler = entry.kind, self._assembler
        if kind in kinds.FOREIGN:
            if span := self._foreign.add(entry, assembler.recording_id):
                self._send_foreign(span)
            return self._take_ready()
        if is_restart := ends_open_work(entry):
            self._finish_foreign()
        owner = assembler.add(entry)
        if (run := assembler.started) is not None:
            self._traces[run.trace_key] = _TraceSize(run)
        if kind in kinds.TIMINGS:
            owner = timing_of(entry, owner, assembler.recording_id)
            assembler.finished.append(owner)
        elif kind == kinds.SCORE and (part := self._score_apart(entry)) is not None:
            assembler.finished.append(owner := part)
        if owner is not None and not self._lean:
            self._attach_line(entry, owner)
        if assembler.finished:
            self._take_finished()
        if owner is None:
            if is_restart:
                self._sent.clear()  # An export may start here.
            if kind in (kinds.OPENED, kinds.RESUMED):
                self._resource = facts.section(entry.details(), "resource")
            if not self._lean:
                self._carry(entry)
        if kind == kinds.COREAI_ROUTED and not self._lean:
            self._send_routed_reply(entry)
        return self._take_ready() if self._ready else []

    def finish(self) -> list[OutgoingSpan]:
        """The spans of whatever is still open, marked unfinished."""
        self._finish_foreign()
        self._assembler.finish()
        self._take_finished()
        return self._take_ready()

    def _finish_foreign(self) -> None:
        for span in self._foreign.finish(self._assembler.recording_id):
            self._send_foreign(span)

    def _send_foreign(self, span: OutgoingSpan) -> None:
        if str(span.resource.get("service.name", _NO_SERVICE)).startswith(_NO_SERVICE):
            span.resource = self._resource
        self._ready.append(span)

    def _score_apart(self, entry: Entry) -> _ScorePart | None:
        """Leaves in a run's `scores` only those that its own span takes."""
        run = self._assembler.latest_run
        score = run.scores.pop() if run else self._assembler.score_outside(entry)
        if run and conventions.fits_on_run(score.name, [each.name for each in run.scores]):
            run.scores.append(score)
            return None
        trace_id, span_id = derived_ids(self._assembler.recording_id, entry, "score")
        trace_id, parent_id = (run.trace_id, run.span_id) if run else (trace_id, None)
        now = entry.time_ns
        return _ScorePart(entry, {}, trace_id, span_id, parent_id, now, now, {}, score=score)

    def _send_routed_reply(self, entry: Entry) -> None:
        """CoreAI logs a reply's text only after its run, so that gets a span of its own."""
        details, recording_id = entry.details(), self._assembler.recording_id
        if entry.trace_id and details.get("command") == "AiEnvelope" and details.get("result"):
            identity = conventions.identity_attributes(entry, recording_id)
            attributes = conventions.late_reply_attributes(identity, details["result"])
            span_id, now = derived_ids(recording_id, entry, "reply")[1], entry.time_ns
            self._ready.append(
                OutgoingSpan(
                    *(entry.trace_id, span_id, entry.parent_span_id, "reply", now, now),
                    *(attributes, self._resource, [], estimated_size(attributes)),
                )
            )

    def _take_ready(self) -> list[OutgoingSpan]:
        ready, self._ready = self._ready, []
        return ready

    def _attach_line(self, entry: Entry, owner: Part) -> None:
        payload = self._payloads.get(owner) or self._payloads.setdefault(owner, _Payload())
        trace = self._traces.get(owner.trace_key)
        size = len(entry.line) + EVENT_BYTES
        if payload.size + size <= MAX_SPAN_LINE_BYTES and (
            trace is None or trace.line_bytes + size <= MAX_TRACE_LINE_BYTES
        ):
            payload.pieces += pieces_of(entry)
            payload.size += size
            if trace is not None:
                trace.line_bytes += size
        elif trace is None:
            self._carry(entry)
        else:
            self._add_to_carrier(entry, trace.overflow)

    def _carry(self, entry: Entry) -> None:
        payload = _Payload()
        self._add_to_carrier(entry, payload)
        self._send_carrier(payload)

    def _add_to_carrier(self, entry: Entry, payload: _Payload) -> None:
        for piece in pieces_of(entry):
            if payload.size >= MAX_SPAN_LINE_BYTES:
                self._send_carrier(payload)
            payload.first = payload.first or entry
            payload.pieces.append(piece)
            payload.size += len(piece.text) + EVENT_BYTES

    def _send_carrier(self, payload: _Payload) -> None:
        if payload.first is None:
            return
        first, recording_id = payload.first, self._assembler.recording_id
        # The hash is in the id, since the seal of an import gives its number to a later entry
        # when the source grows.
        purpose = f"carrier/{first.hash}/{payload.pieces[0].index}"
        trace_id, span_id = derived_ids(recording_id, first, purpose)
        attributes = {
            conventions.RECORDING_ID: recording_id,
            "gametrace.entry.kind": conventions.span_text(first.kind),
        }
        now, size = first.time_ns, payload.size + estimated_size(attributes)
        self._ready.append(
            OutgoingSpan(
                *(trace_id, span_id, None, "gametrace.entries", now, now),
                *(attributes, self._resource, payload.pieces, size),
            )
        )
        payload.pieces, payload.size, payload.first = [], 0, None

    def _take_finished(self) -> None:
        for part in self._assembler.finished:
            self._send_part(part)
        self._assembler.finished.clear()

    def _send_part(self, part: Part) -> None:
        span = self._span_of(part, self._payloads.pop(part, _Payload()))
        if (span.trace_id, span.span_id) in self._sent:  # A backend would keep only one's lines.
            purpose = f"repeated/{_CONVENTIONS[type(part)].operation}"
            span.span_id = derived_ids(self._assembler.recording_id, part.first, purpose)[1]
        self._sent[span.trace_id, span.span_id] = None
        if len(self._sent) > _REMEMBERED_PARTS:
            self._sent.popitem(last=False)
        self._ready.append(span)
        trace = self._traces.get(part.trace_key)
        if trace is None:
            return
        if part is trace.run:
            self._send_carrier(self._traces.pop(part.trace_key).overflow)
            return
        trace.size += span.size
        if trace.size > MAX_TRACE_BYTES:
            recording_id = self._assembler.recording_id
            trace.continuation = derived_ids(recording_id, part.first, "continuation")[0]
            trace.size = span.size
        if trace.continuation is not None:
            span.links = [(span.trace_id, span.parent_span_id or trace.run.span_id)]
            span.trace_id, span.parent_span_id = trace.continuation, None

    def _span_of(self, part: Part, payload: _Payload) -> OutgoingSpan:
        convention, content = _CONVENTIONS[type(part)], not self._lean
        identity = conventions.identity_attributes(part.first, self._assembler.recording_id)
        attributes = conventions.start_attributes(convention, identity)
        conventions.add_details(attributes, convention, part.opened, content=content)
        conventions.add_details(attributes, convention, part.closed or {}, content=content)
        if type(part) is ModelCall and part.first_token_ns is not None:
            waited = max(0, part.first_token_ns - part.start_ns)
            attributes[conventions.FIRST_CHUNK_SECONDS] = waited / 1e9
        scores: Sequence[Score] = ()
        events = []
        if type(part) is Run:
            attributes |= conventions.label_attributes(part.labels)
            scores = part.scores
        elif type(part) is _ScorePart:
            attributes |= conventions.label_attributes(part.score.labels)
            scores = [part.score]
        for score in scores:
            attributes |= conventions.score_attribute(score.name, score.value)
            name, said = conventions.evaluation_event(score.name, score.value)
            events.append((name, score.entry.time_ns, said))
        if part.unfinished:
            attributes[conventions.UNFINISHED] = True
        error = part.error or ("unfinished" if part.unfinished else None)
        if error is not None:
            attributes[conventions.ERROR_TYPE] = error = conventions.span_text(error)
            error = (content and conventions.failure_text(part.closed or {})) or error
        if self._lean:
            attributes, error = _only_names(attributes), error and name_or_digest(error)
        return OutgoingSpan(
            part.trace_id,
            part.span_id,
            part.parent_span_id,
            conventions.span_name(convention, attributes),
            part.start_ns,
            part.end_ns,
            attributes,
            self._resource,
            payload.pieces,
            payload.size + estimated_size(attributes) + 2 * EVENT_BYTES * len(events),
            "client" if type(part) is ModelCall else "internal",
            error,
            _caller_of(part),
            events=events,
        )


def _caller_of(part: Part) -> list[tuple[str, str]]:
    """The span that was current when the part began, if that is not its parent."""
    if not (caller := facts.section(part.opened, "caller")):
        return []
    trace_id, span_id = facts.text(caller.get("traceId")), facts.text(caller.get("spanId"))
    return [(trace_id, span_id)] if trace_id and span_id else []
