"""OpenGameAgent's recordings, read as strictly as it reads them, and written as it writes them.

Unlike OpenGameAgent, we accept a byte-order mark, a line of spaces, and half an emoji in the
details. We refuse an empty file, a file of prose, a last line that is whole but invalid, and kinds
that begin with `recording.`. A torn last line is reported, and a time without an offset is UTC.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import filterfalse, repeat
from typing import Annotated, Literal, NoReturn

import msgspec
from msgspec import Meta, Raw, Struct, field

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.base import Format, Source
from otel_gametrace.formats.spans import interpreted
from otel_gametrace.journal import imports, kinds
from otel_gametrace.journal.disk import open_to_read
from otel_gametrace.journal.entry import Entry, Tick, decode_despite_surrogates, is_whole_json
from otel_gametrace.journal.integrity import Integrity, Verdict
from otel_gametrace.journal.lines import Follow, LineReader, filled, number_of
from otel_gametrace.journal.timestamps import parse_time, parse_times
from otel_gametrace.journal.values import load_strict, nests_deeper

MAX_DEPTH = 64
MAX_NAME_UNITS = 1024

_ZERO_INSTANT = parse_time("0001-01-01")
_QUOTES = 32  # In an envelope without a calendar: ten keys, and six values that are text, times 2.


class _Line(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, gc=False):
    schema_version: Literal[1]
    sequence: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    kind: str
    session_id: str
    actor_id: str
    input_id: str
    timeline_id: str
    tick: Tick
    timestamp: str = field(name="operationalTimestamp")
    raw_details: Raw = field(name="details")
    calendar_json: str | None = None


_decode = msgspec.json.Decoder(_Line).decode
_encode = msgspec.json.Encoder().encode
_OPEN_BRACKET = ord("[")
_ESCAPED = re.compile(r"""[^ -~]|["&'+<>`\\]""")
_SHORT = {"\\": r"\\", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


class OpenGameAgentSource(Source):
    def entries(self, follow: Follow | None = None) -> Iterator[Entry]:
        """The format has no states in parts, so there is nothing to join."""
        self.integrity = Integrity()
        return interpreted(self._read(follow), self.integrity)

    def growing(self) -> Source:
        return copy(self)

    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        integrity = self.integrity
        integrity.verdict = Verdict.UNCHAINED
        parser, last, torn = Parser(), None, None
        with open_to_read(self.files[0]) as stream:
            lines = LineReader(stream, self.name, follow)
            for first, block in _with_whole_tail(lines):
                if not (texts := filled(block)):
                    continue
                try:
                    entries = parser.parse(texts)
                except ValueError:
                    self._refuse(texts, block, first)
                if last is None:
                    opened = imports.opening("opengameagent", texts[0], entries[0])
                    integrity.take_bookkeeping(opened)
                    yield opened
                last = entries[-1]
                yield from entries
        if last is None:
            raise InvalidInputError("the recording has no whole entry", self.name)
        if lines.tail.strip() and not is_whole_json(lines.tail):
            torn = f"The source's torn last line ({len(lines.tail)} bytes) was dropped."
            integrity.warn(f"{self.name}, line {lines.tail_number}: dropped a torn last line.")
        integrity.entries = last.sequence - 1
        yield from imports.trailer(last, torn)

    def _refuse(self, texts: list[bytes], block: list[bytes], first: int) -> NoReturn:
        for line in texts:
            try:
                Parser().parse([line])
            except ValueError as error:
                problem = f"not an OpenGameAgent entry: {error}. Mend or remove the line."
                raise InvalidInputError(problem, self.name, number_of(line, block, first)) from None
        raise AssertionError("a block is refused only for one of its lines")


def _with_whole_tail(lines: LineReader) -> Iterator[tuple[int, list[bytes]]]:
    yield from lines
    if is_whole_json(lines.tail):
        yield lines.tail_number, [lines.tail.rstrip(b"\r")]


class Parser:
    """Lines to entries, numbered from 2. Each check runs over many lines at once, for speed."""

    def __init__(self) -> None:
        self._count = 1
        # Names recur from line to line, so each is checked once.
        self._sound: set[str] = set()
        self._sound_calendars: set[str | None] = {None}

    def parse(self, lines: list[bytes]) -> list[Entry]:
        """Raises ValueError."""
        for line in filterfalse(bytes.isascii, lines):
            line.decode()
        for line in lines:
            rest = line.replace(b"[", b"") if _OPEN_BRACKET in line else line
            if len(line) - len(rest.replace(b"{", b"")) > MAX_DEPTH:
                _refuse_deep(line)
        try:
            decoded = list(map(_decode, lines))
        except ValueError:
            decoded = [decode_despite_surrogates(line, _Line) for line in lines]
        # msgspec lets a repeated key win, but then the line is longer than its content needs.
        if len(_encode(decoded)) != sum(map(len, lines)) + len(lines) + 1:
            for line, it in zip(lines, decoded, strict=True):
                _refuse_repeated_keys(line, it)
        self._check_names(decoded)
        times = parse_times([it.timestamp for it in decoded])
        if _ZERO_INSTANT in times:
            raise ValueError("operationalTimestamp is not set")
        numbers = range(self._count + 1, self._count + 1 + len(lines))
        self._count += len(lines)
        return [
            Entry(
                number,
                it.kind,
                it.session_id,
                it.actor_id,
                it.input_id,
                it.timeline_id,
                it.tick,
                it.calendar_json,
                it.timestamp,
                None,
                None,
                None,
                it.sequence,
                it.raw_details,
                "",
                "",
                time_ns,
            )
            for number, it, time_ns in zip(numbers, decoded, times, strict=True)
        ]

    def _check_names(self, decoded: list[_Line]) -> None:
        if len(self._sound) + len(self._sound_calendars) > 2000:
            self._sound, self._sound_calendars = set(), {None}
        used = {it.kind for it in decoded}
        ids = {it.session_id for it in decoded} | {it.actor_id for it in decoded}
        ids |= {it.input_id for it in decoded} | {it.timeline_id for it in decoded}
        for name in (used | ids) - self._sound:
            if not name.strip() or len(name.encode("utf-16-le")) > 2 * MAX_NAME_UNITS:
                raise ValueError("the kind or an id is blank, or over 1,024 characters")
            self._sound.add(name)
        if any(map(str.startswith, used, repeat(kinds.BOOKKEEPING))):
            raise ValueError(f"kinds that begin with {kinds.BOOKKEEPING!r} are reserved")
        for calendar in {it.calendar_json for it in decoded} - self._sound_calendars:
            try:
                load_strict(calendar or "")
            except ValueError as error:
                raise ValueError(f"calendarJson does not hold JSON ({error})") from None
            self._sound_calendars.add(calendar)


def _refuse_deep(line: bytes) -> None:
    if nests_deeper(line, MAX_DEPTH):
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _refuse_repeated_keys(line: bytes, it: _Line) -> None:
    # OpenGameAgent writes the details last and escapes quotes, so counting those is mostly enough.
    end = len(line) - len(it.raw_details) - 1
    quotes = _QUOTES if it.calendar_json is None else _QUOTES + 4
    if line.count(b'"', 0, end) != quotes or not line.endswith(b'"details":', 0, end):
        keys = [key for key, _ in json.loads(line, object_pairs_hook=list, parse_int=str)]
        if len(set(keys)) < len(keys):
            raise ValueError(f"the key {Counter(keys).most_common(1)[0][0]!r} is repeated")


FORMAT = Format(
    re.compile(rb'\{"schemaVersion":\d+,"sequence":'),
    re.compile(rb'"operationalTimestamp"\s*:'),
    lambda paths, options: [OpenGameAgentSource([path], options) for path in paths],
)


def opengameagent_lines(entries: Iterable[Entry], warn: Callable[[str], None]) -> Iterator[bytes]:
    """A file that came from OpenGameAgent comes out as OpenGameAgent wrote it."""
    outside = sequence = 0
    for entry in entries:
        if entry.kind.startswith(kinds.BOOKKEEPING):
            continue
        if entry.input_id is None:
            outside += 1
            continue
        calendar = entry.calendar_json
        # Entries made from one span share a number, and OpenGameAgent orders by it.
        sequence = entry.source_sequence or max(entry.sequence, sequence + 1)
        envelope = (
            f'{{"schemaVersion":1,"sequence":{sequence},'
            f'"kind":{_quoted(entry.kind)},"sessionId":{_quoted(entry.session_id or "unknown")},'
            f'"actorId":{_quoted(entry.actor_id or "unknown")},'
            f'"inputId":{_quoted(entry.input_id)},'
            f'"timelineId":{_quoted(entry.timeline_id or "main")},"tick":{entry.tick or 0},'
            + ("" if calendar is None else f'"calendarJson":{_quoted(calendar)},')
            + f'"operationalTimestamp":"{entry.timestamp}","details":'
        )
        yield b"%b%b}\n" % (envelope.encode(), bytes(entry.raw_details) or b"{}")
    if outside:
        warn(f"Left out {outside} entries outside any run, which OpenGameAgent has no place for.")


def _quoted(text: str) -> str:
    """As System.Text.Json escapes by default."""
    return f'"{_ESCAPED.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    units = match[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).upper().split()
    return _SHORT.get(match[0]) or "".join(rf"\u{unit}" for unit in units)
