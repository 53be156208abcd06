"""An event, which is what happened, and an entry, which is an event with its place in a record."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Any, TypedDict, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.journal import kinds
from otel_gametrace.journal.values import dump_plain, load_value

Tick = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_NO_DETAILS = Raw(b"")
# How a stored line begins. The group is its sequence.
LINE_START = re.compile(rb'\{"sequence":(\d{1,19}),')
# In the details of a bridge's `recording.opened`, `recording.resumed` and `recording.sealed`.
BY_BRIDGE = {"writer": "bridge"}
_RESTARTS = frozenset((kinds.RESUMED, kinds.SEALED))


class UnreadableDetails(InvalidInputError):
    """Details are parsed long after their line was read, where its file is no longer known."""


class Event(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """One thing that happened. `timestamp` is RFC 3339 text; left out, it is the time of writing.

    Events with the same session, actor and input belong to one run.
    """

    kind: str
    details: Any = None
    session_id: str | None = None
    actor_id: str | None = None
    input_id: str | None = None
    timeline_id: str | None = None
    tick: Tick | None = None
    calendar_json: str | None = None
    timestamp: str | None = field(default=None, name="operationalTimestamp")
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None


class Entry(Struct, rename="camel", omit_defaults=True, gc=False):
    """One line of a record. The fields are in stored order."""

    sequence: int
    kind: str
    session_id: str | None = None
    actor_id: str | None = None
    input_id: str | None = None
    timeline_id: str | None = None
    tick: Tick | None = None
    calendar_json: str | None = None
    timestamp: str = field(default="", name="operationalTimestamp")
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    source_sequence: int | None = None
    # Left as text until someone asks: most commands never look at most details.
    raw_details: Raw = field(default=_NO_DETAILS, name="details")
    prev_hash: str = ""
    hash: str = ""
    # Not stored. Readers fill these in; `line` stays empty for an entry that has no chain yet.
    time_ns: int = field(default=0, name="$time")
    line: bytes = field(default=b"", name="$line")

    def details(self) -> dict[str, Any]:
        """The details, parsed anew on each call. Anything but an object counts as empty."""
        try:
            value = load_value(self.raw_details) if self.raw_details else None
        except InvalidInputError as error:
            raise UnreadableDetails(f"entry {self.sequence} cannot be read: {error}") from None
        return value if type(value) is dict else {}


def details_picker(*keys: str) -> Callable[[Entry], dict[str, Any]]:
    """A faster `Entry.details`, for code that looks at these keys alone."""
    shape = TypedDict("shape", dict.fromkeys(keys, Any), total=False)  # type: ignore[misc]
    decode = msgspec.json.Decoder(shape).decode

    def pick(entry: Entry) -> dict[str, Any]:
        try:
            return decode(entry.raw_details)  # type: ignore[return-value]
        except (ValueError, RecursionError):
            return entry.details()

    return pick


def entry_of(event: Event, details: bytes, timestamp: str) -> Entry:
    """An entry that is not yet in a chain."""
    return Entry(
        0,
        event.kind,
        event.session_id,
        event.actor_id,
        event.input_id,
        event.timeline_id,
        event.tick,
        event.calendar_json,
        timestamp,
        event.trace_id,
        event.span_id,
        event.parent_span_id,
        None,
        Raw(details) if details else _NO_DETAILS,
    )


def encode_envelope(entry: Entry) -> bytes:
    """The entry as compact JSON, with its details as they are."""
    try:
        return _encode(entry)
    except UnicodeEncodeError:
        escaped = {
            name: Raw(dump_plain(value))
            for name, value in msgspec.structs.asdict(entry).items()
            if isinstance(value, str) and value
        }
        return _encode(msgspec.structs.replace(entry, **escaped))


_encode = msgspec.json.Encoder().encode
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_Line = TypeVar("_Line", bound=Struct)


def decode_despite_surrogates(line: bytes, shape: type[_Line]) -> _Line:
    """Decode a line that msgspec refused, in case half an emoji was the reason.

    The line is checked with those escapes masked, and the true text is then put back. `shape` has a
    `raw_details` field. Raises ValueError if the line is wrong in another way.
    """
    masked = _SURROGATE_ESCAPE.sub(rb"\\u003f", line)
    try:
        decoded = msgspec.json.decode(masked, type=shape)
        original = json.loads(line)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    for spec in msgspec.structs.fields(shape):
        value = getattr(decoded, spec.name)
        if spec.name == "raw_details" and value:
            start = masked.rfind(value)
            setattr(decoded, spec.name, Raw(line[start : start + len(value)]))
        elif isinstance(value, str) and value:
            setattr(decoded, spec.name, original[spec.encode_name])
    return decoded


def is_whole_json(line: bytes) -> bool:
    """Tells a last line that is whole, and so must be right, from one that a crash cut short."""
    try:
        json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return line.lstrip().startswith(b"{")


def is_by_bridge(header: dict[str, Any]) -> bool:
    return header.get("writer") == BY_BRIDGE["writer"]


def ends_open_work(entry: Entry) -> bool:
    """Whether the entry marks a restart or a seal after which no open run can go on.

    A game's runs die with its writer. A bridge's belong to engines, which go on without it.
    """
    return entry.kind in _RESTARTS and not is_by_bridge(entry.details())
