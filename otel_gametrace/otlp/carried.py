"""The way back from spans: collects the stored lines that they carry, and rebuilds the record.

The lines may arrive in any order and any number of times. With every line, the result is the
original record. With gaps, it is a derived record, which has an id and a chain of its own and says
what it lacks. Either way, each line must match its own hash.
"""

from __future__ import annotations

import hashlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from otel_gametrace.errors import BrokenChainError, InvalidInputError
from otel_gametrace.journal import chain, kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.imports import bookkeeping, is_trailer
from otel_gametrace.journal.integrity import Integrity, Ranges, list_ranges
from otel_gametrace.journal.signatures import SIGNED_KINDS, SIGNING_KEY_ID
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.journal.verifier import ChainVerifier, parse_line, parse_lines
from otel_gametrace.otlp import conventions
from otel_gametrace.otlp.foreign import items_of
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import Details

if TYPE_CHECKING:
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span


class Spool:
    """Keeps bytes in a temporary file. A place is their offset and length, as one integer."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._size = 0
        self._at_end = True

    def put(self, data: bytes) -> int:
        if not self._at_end:
            self._file.seek(self._size)
            self._at_end = True
        place = self._size << 32 | len(data)
        self._size += self._file.write(data)
        return place

    def get(self, place: int) -> bytes:
        self._at_end = False
        self._file.seek(place >> 32)
        return self._file.read(place & 0xFFFFFFFF)


class CarriedLines:
    """The lines of one recording."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._whole: dict[int, int] = {}
        # Sequence -> (number of pieces, index) -> place.
        self._cut: dict[int, dict[tuple[int, int], int]] = {}
        # (Sequence, number of pieces, index) -> the texts that differ from the one that came first.
        self._conflicts: dict[tuple[int, int, int], list[bytes]] = {}
        # The closing lines of an import, once for each length at which its source was exported.
        self.trailers: set[bytes] = set()

    def add(self, sequence: int, text: bytes, index: int = 0, count: int = 1) -> None:
        if count == 1 and is_trailer(text):
            self.trailers.add(text)
            return
        if count == 1:
            known = self._whole.get(sequence)
            if known is None:
                self._whole[sequence] = self._spool.put(text)
        else:
            places = self._cut.setdefault(sequence, {})
            known = places.get((count, index))
            if known is None:
                places[count, index] = self._spool.put(text)
        if known is not None and self._spool.get(known) != text:
            conflicts = self._conflicts.setdefault((sequence, count, index if count > 1 else 0), [])
            if text not in conflicts:
                conflicts.append(text)

    def sequences(self) -> list[int]:
        """The sequence numbers, in order, of the entries of which any piece has arrived."""
        return sorted(self._whole.keys() | self._cut.keys())

    def is_whole(self, sequence: int) -> bool:
        return sequence in self._whole or bool(self.versions(sequence))

    def versions(self, sequence: int) -> list[bytes]:
        """Normally one line. The list is empty if a piece is missing, or longer if spans differ."""
        lines = []
        if sequence in self._whole:
            lines = [self._spool.get(self._whole[sequence])]
            lines += self._conflicts.get((sequence, 1, 0), ())
        places = self._cut.get(sequence, {})
        for count in sorted({count for count, _ in places}):
            if all((count, index) in places for index in range(count)):
                pieces = [
                    [
                        self._spool.get(places[count, i]),
                        *self._conflicts.get((sequence, count, i), ()),
                    ]
                    for i in range(count)
                ]
                for form in range(max(map(len, pieces))):
                    lines.append(b"".join(it[form if form < len(it) else 0] for it in pieces))
        return lines

    def first_in_dispute(self) -> int | None:
        """The lowest sequence number that has several versions."""
        suspects = sorted({sequence for sequence, _, _ in self._conflicts} | self._cut.keys())
        return next((each for each in suspects if len(self.versions(each)) > 1), None)


class SpanPool:
    """Collects spans, and sorts the lines that they carry by recording id."""

    def __init__(self) -> None:
        self.recordings: dict[str, CarriedLines] = {}
        self.spans = 0
        self._spool = Spool()
        # The batches in which some span carried nothing.
        self._mixed: list[int] = []

    def add_spans(self, batches: Iterable[ResourceSpans]) -> None:
        for batch in batches:
            carried = [self._add_span(s) for group in batch.scope_spans for s in group.spans]
            self.spans += len(carried)
            if not all(carried):
                self._mixed.append(self._spool.put(batch.SerializeToString()))

    def add_stored_span(self, details: Details) -> bool:
        """Take the details of an `otel.span` entry. Returns whether the span carried anything."""
        events = [e for e in items_of(details, "events") if e.get("name") == conventions.LINE_EVENT]
        if not events:
            return False
        named = facts.section(details, "attributes").get(conventions.RECORDING_ID)
        values = (facts.section(event, "attributes") for event in events)
        return self._take(facts.text(named) or "", values)

    def other_spans(self) -> Iterator[ResourceSpans]:
        """The spans that are no part of any recording here."""
        from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

        for place in self._mixed:
            batch = ResourceSpans.FromString(self._spool.get(place))
            for group in batch.scope_spans if self.recordings else ():
                for index in reversed(range(len(group.spans))):
                    span = group.spans[index]
                    if (_recording_of(span) or None) in self.recordings or _pieces_in(span):
                        del group.spans[index]
            if any(group.spans for group in batch.scope_spans):
                yield batch

    def lines_of(self, recording_id: str) -> CarriedLines:
        if recording_id not in self.recordings:
            self.recordings[recording_id] = CarriedLines(self._spool)
        return self.recordings[recording_id]

    def _add_span(self, span: Span) -> bool:
        values = _pieces_in(span)
        return bool(values) and self._take(_recording_of(span), values)

    def _take(self, recording_id: str, events: Iterable[Details]) -> bool:
        lines = None
        for values in events:
            sequence, index, count = place_of_piece(values)
            text = values.get(conventions.LINE_TEXT)
            if sequence < 1 or type(text) is not str:
                continue  # Its entry will be reported as missing.
            lines = lines or self.lines_of(recording_id)
            lines.add(sequence, text.encode(errors="replace"), index, count)
        return lines is not None


def place_of_piece(values: Details) -> tuple[int, int, int]:
    """From the attributes of a line's event: its sequence, the piece's index, and their count."""
    sequence = _integer(values.get(conventions.LINE_SEQUENCE))
    if conventions.LINE_PIECES not in values:
        return sequence, 0, 1
    index = _integer(values.get(conventions.LINE_PIECE))
    return sequence, index, max(1, _integer(values[conventions.LINE_PIECES]))


def _pieces_in(span: Span) -> list[Details]:
    return [
        {
            pair.key: (value := pair.value).string_value or value.int_value or value.double_value
            for pair in event.attributes
        }
        for event in span.events[:]
        if event.name == conventions.LINE_EVENT
    ]


def _recording_of(span: Span) -> str:
    named = (pair.value for pair in span.attributes if pair.key == conventions.RECORDING_ID)
    return next((value.string_value for value in named), "")


def _integer(value: Any) -> int:
    """A backend may give a number back as text or as a double."""
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        return 0


# The header lists this many gaps. Each gap also has a note in its place.
MAX_LISTED_GAPS = 1000

# Lines that are parsed at once. Each may have 10 MiB.
_BLOCK = 32
_ADVICE = "Use the original file, or send it again with `gametrace export --again`."


def rebuild(
    recording_id: str, lines: CarriedLines, integrity: Integrity, key: bytes | None
) -> Iterator[Entry]:
    """Raises BrokenChainError, naming the entry, if a line was altered."""
    arrived = lines.sequences()
    sequences = [sequence for sequence in arrived if lines.is_whole(sequence)]
    if not sequences:
        raise InvalidInputError(f"no entry of recording {recording_id} is whole. {_ADVICE}")
    if (disputed := lines.first_in_dispute()) is not None:
        raise _dispute(lines, [each for each in sequences if each < disputed], disputed, key)
    first, last = _entry_at(lines, sequences[0]), _entry_at(lines, sequences[-1])
    ending, written = _ending(lines, last)

    start = first.sequence - 1 if first.kind == kinds.OPENED else 0
    bounds = [start, *sequences, max(arrived[-1], written) + 1]
    missing = [[a + 1, b - 1] for a, b in pairwise(bounds) if b > a + 1]
    if missing:
        valid = _valid_entries(lines, sequences, _verifier_for(lines, sequences, integrity, key))
        stored = (entry.line for entry in chain.chained(_derived(recording_id, valid, missing)))
        verifier = ChainVerifier(integrity, None)
        yield from map(verifier.check, stored)
    else:
        verifier = ChainVerifier(integrity, key)
        try:
            for at in range(0, len(sequences), _BLOCK):
                block = sequences[at : at + _BLOCK]
                yield from _checked(verifier, block, [lines.versions(it)[0] for it in block])
            for entry in ending:
                yield from _checked(verifier, [entry.sequence], [entry.line])
        finally:
            verifier.count()
    verifier.conclude()


def _checked(verifier: ChainVerifier, sequences: list[int], lines: list[bytes]) -> Iterator[Entry]:
    taken = 0
    try:
        for entry in parse_lines(lines):
            yield verifier.accept(entry)
            taken += 1
    except BrokenChainError as error:
        if error.cause in ("wrong key", "not keyed"):
            raise
        raise _altered(sequences[taken], "does not fit the chain") from None


def _altered(sequence: int, how: str) -> BrokenChainError:
    return BrokenChainError(f"entry {sequence} was altered: it {how}. {_ADVICE}")


def _dispute(
    lines: CarriedLines, before: list[int], sequence: int, key: bytes | None
) -> BrokenChainError:
    """Versions that match their hashes and link to the same entry are branches."""
    versions = lines.versions(sequence)
    verifier = _verifier_for(lines, before, Integrity(), key) if before else None
    with suppress(BrokenChainError):
        entries = sorted(map(parse_line, versions), key=lambda entry: entry.time_ns)
        links, hashes = {it.prev_hash for it in entries}, {it.hash for it in entries}
        if verifier and len(links) == 1 and len(hashes) == len(entries):
            for entry in entries:
                verifier.check_hash(entry)
            problem = (
                f"the recording has {len(entries)} branches after entry {sequence - 1}, as when a "
                "file is restored from a backup and written to, or is rewritten with a new chain. "
                "Use the file of the branch that you want."
            )
            if (second := entries[1].time_ns) > entries[0].time_ns:
                problem += f" `fetch --until` a time just before {format_time(second)} leaves out"
                problem += " the later branches."
            return BrokenChainError(problem, cause="branched")
    # To send the record again would take no form away.
    problem = f"entry {sequence} was altered: it is there in {len(versions)} different forms."
    return BrokenChainError(f"{problem} Use the original file.")


def _entry_at(lines: CarriedLines, sequence: int) -> Entry:
    try:
        entry = parse_line(lines.versions(sequence)[0])
    except BrokenChainError:
        raise _altered(sequence, "is no longer an entry, or was cut") from None
    if entry.sequence != sequence:
        raise _altered(sequence, f"calls itself entry {entry.sequence}")
    return entry


def _ending(lines: CarriedLines, last: Entry) -> tuple[list[Entry], int]:
    """The trailer that follows `last`, and the highest number that is known to have been sent."""
    trailers = [parse_line(line) for line in sorted(lines.trailers)]
    plain = ChainVerifier(Integrity(), None)
    for entry in trailers:
        try:
            plain.check_hash(entry)
        except BrokenChainError:
            raise _altered(entry.sequence, "does not match its hash") from None
    after = {entry.prev_hash: entry for entry in trailers}
    ending, head = [], last.hash
    while head in after:
        ending.append(after.pop(head))
        head = ending[-1].hash
    # Any other trailer is stale, unless it stands past the end: then entries before it are lost.
    own = {entry.hash for entry in trailers}
    starts = [entry.sequence for entry in trailers if entry.prev_hash not in own]
    return ending, max(starts, default=0) - 1


def _verifier_for(
    lines: CarriedLines, sequences: list[int], integrity: Integrity, key: bytes | None
) -> ChainVerifier:
    verifier = ChainVerifier(integrity, key)
    sample = [_entry_at(lines, sequence) for sequence in sequences[:20]]
    if sample[0].kind == kinds.OPENED:
        verifier.choose_digest(sample[0].details())
    elif key is None:
        # Without its header, a keyed record shows only in that no line matches its plain hash.
        digest = chain.digest_for(None)
        if all(digest(entry.line[: chain.BODY_END]) != entry.hash for entry in sample):
            verifier.choose_digest({"algorithm": chain.HMAC_SHA256})
    return verifier


def _valid_entries(
    lines: CarriedLines, sequences: list[int], verifier: ChainVerifier
) -> Iterator[Entry]:
    last = None
    for sequence in sequences:
        entry = _entry_at(lines, sequence)
        try:
            verifier.check_hash(entry)
        except BrokenChainError:
            raise _altered(sequence, "does not match its hash") from None
        if last is not None and last.sequence + 1 == sequence and last.hash != entry.prev_hash:
            raise _altered(sequence, "does not link to the one before")
        yield (last := entry)


def _derived(original_id: str, entries: Iterator[Entry], missing: Ranges) -> Iterator[Entry]:
    own_id = hashlib.sha256(f"{original_id}{missing}".encode()).hexdigest()[:32]
    header = chain.chain_header(own_id)
    header |= {"derivedFrom": original_id, "missing": missing[:MAX_LISTED_GAPS]}
    note = f"The dump lacked entries {list_ranges(missing)} of recording {original_id}."
    gaps = missing[::-1]

    def restated(details: dict[str, Any]) -> dict[str, Any]:
        return {
            k: v for k, v in details.items() if k not in ("keyId", SIGNING_KEY_ID, "file")
        } | header

    def hole(beside: Entry) -> Entry:
        return bookkeeping(kinds.NOTE, {"message": note, "hole": True, "of": gaps.pop()}, beside)

    for index, entry in enumerate(entries):
        if index == 0:
            details = entry.details() if entry.kind == kinds.OPENED else {}
            yield bookkeeping(kinds.OPENED, restated(details), entry)
        if gaps and gaps[-1][0] < entry.sequence:
            yield hole(entry)
        if entry.kind == kinds.RESUMED:
            yield bookkeeping(kinds.RESUMED, restated(entry.details()), entry)
        elif entry.kind not in (kinds.OPENED, *SIGNED_KINDS):
            yield replace(entry, source_sequence=entry.source_sequence or entry.sequence)
    if gaps:
        yield hole(entry)
    yield bookkeeping(kinds.SEALED, {}, entry)
