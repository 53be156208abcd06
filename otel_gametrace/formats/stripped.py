"""A copy of a recording without its captured content, in a chain of its own.

Every entry keeps its sequence, since other entries and other records refer to it by that.

The header names the original's head, which is a hash over its content. So whoever can guess all of
that content can confirm the guess.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Raw
from msgspec.structs import replace

from otel_gametrace.content.capture import CapturePolicy, is_games_own, without_content
from otel_gametrace.content.repeats import CONTENT_ID
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.base import ReadOptions, Source
from otel_gametrace.journal import chain, content_file, kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.lines import Follow
from otel_gametrace.journal.signatures import SIGNATURE, SIGNED_KINDS, SIGNING_KEY_ID
from otel_gametrace.journal.values import dump_value
from otel_gametrace.journal.verifier import ChainVerifier
from otel_gametrace.otlp import conventions
from otel_gametrace.otlp.carried import Spool, place_of_piece
from otel_gametrace.otlp.foreign import items_of
from otel_gametrace.otlp.separation import separated
from otel_gametrace.runs.details import without
from otel_gametrace.runs.facts import Details, section, text

# The keys of a header that do not hold for the copy.
_NOT_OF_THE_COPY = ("keep", "erasable", SIGNING_KEY_ID)
# The keys of other entries that point to content.
_POINTERS = (CONTENT_ID, content_file.DIGEST, content_file.ERASED_KEY)
_WORLD = (kinds.SNAPSHOT, kinds.MUTATION, kinds.CHECKPOINT)
_STAYS = (
    "The world and the game's own events stay in the copy, with any dialogue in them, such as a "
    "watched chat history."
)


class StrippedSource(Source):
    """It ends where `original` ends now, even if that grows. A keyed record stays keyed."""

    def __init__(self, original: Source) -> None:
        super().__init__([], original.options)
        self.name, self._original = original.name, original
        has_spans = has_game_data = False
        for last in original.stored():
            self._head, has_spans = last.hash, has_spans or last.kind == kinds.SPAN
            has_game_data |= last.kind in _WORLD or is_games_own(last.kind)
        found = original.integrity
        if found.needs_key:
            problem = "the record is keyed. Give its key with --key-file or GAMETRACE_KEY."
            raise InvalidInputError(problem, self.name)
        self._warnings = [*found.warnings, *[_STAYS] * has_game_data]
        self._key = original.options.key if "keyId" in found.header else None
        own_id = hashlib.sha256(f"stripped {self._head}".encode()).hexdigest()[:32]
        self._header = chain.chain_header(own_id, self._key) | {
            "capture": [],
            "strippedFrom": {"recordingId": found.recording_id, "head": self._head},
        }
        self._capture = CapturePolicy(redact=False)
        # The id of each recording's copy, and where the lines of the carried ones' copies are.
        self._ids = {str(found.recording_id): own_id}
        self._carried: dict[tuple[str, int], int] = {}
        self._spool = Spool()
        for carried in original.carried_recordings() if has_spans else ():
            self._strip_carried(carried)

    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        verifier, digest = ChainVerifier(self.integrity, self._key), chain.digest_for(self._key)
        for warning in self._warnings:
            self.integrity.warn(warning)
        head = None
        for entry in self._original.stored():
            bare, before = self._bare(entry), head or entry.prev_hash
            line, head = chain.link(bare, entry.sequence, before, digest)
            yield verifier.check(line[:-1])
            if entry.hash == self._head:
                return verifier.conclude()
        raise InvalidInputError("the record changed while it was read. Try again.", self.name)

    def _chain(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        return entries

    def _bare(self, entry: Entry) -> Entry:
        """The entry without content, and as yet in no chain."""
        details = entry.details()
        kept = self._bare_details(entry, details)
        return replace(
            entry,
            input_id=entry.input_id and self._capture.input_id(entry.input_id),
            raw_details=entry.raw_details if kept == details else Raw(dump_value(kept)),
            hash="",
            time_ns=0,
            line=b"",
        )

    def _bare_details(self, entry: Entry, details: Details) -> Details:
        if entry.kind in (kinds.OPENED, kinds.RESUMED):
            return without(details, *_NOT_OF_THE_COPY) | self._header
        if entry.kind in SIGNED_KINDS:
            return without(details, SIGNATURE)
        if entry.kind.startswith(kinds.BOOKKEEPING):
            return details
        if entry.kind in kinds.FOREIGN:
            bare: Details = separated(entry.kind, without(details, *_POINTERS))[0]
            return self._with_stripped_lines(bare)
        return _bare_event(entry.kind, details)

    def _strip_carried(self, carried: Source) -> None:
        """A bridge keeps the lines of other records whole, and readers count what is in them."""
        name, copy = str(carried.recording_id()), None
        carried.options = ReadOptions()
        with suppress(InvalidInputError):
            copy = None if name in self._ids else StrippedSource(carried)
        if copy is not None and carried.integrity.recording_id == name:
            self._ids[name] = copy._ids[name]
            self._warnings += (f"Recording {name}: {each}" for each in copy._warnings)
            for entry in copy.stored():
                self._carried[name, entry.sequence] = self._spool.put(entry.line)
        elif name not in self._ids:
            self._warnings.append(
                f"The copy lacks the lines of recording {name}, which is keyed, altered or not "
                "whole here. Its figures and its world may differ, since only its spans are left."
            )

    def _with_stripped_lines(self, span: Details) -> Details:
        """A span that carries lines of another record gets those of that record's copy."""
        attributes = section(span, "attributes")
        name = text(attributes.get(conventions.RECORDING_ID)) or ""
        if name in self._ids:
            span = span | {"attributes": attributes | {conventions.RECORDING_ID: self._ids[name]}}
        events = [
            self._line_event(name, event) if event.get("name") == conventions.LINE_EVENT else event
            for event in items_of(span, "events")
        ]
        return span | {"events": [*filter(None, events)]} if events else span

    def _line_event(self, name: str, event: Details) -> Details | None:
        values = section(event, "attributes")
        sequence, index, count = place_of_piece(values)
        if (place := self._carried.get((name, sequence))) is None:
            return None
        line = self._spool.get(place).decode()
        piece = line[len(line) * index // count : len(line) * (index + 1) // count]
        return event | {"attributes": values | {conventions.LINE_TEXT: piece}}


def _bare_event(kind: str, details: Details) -> Details:
    """Nothing is left in the place of content, not even the null that an erasable record has."""
    bare = without_content(kind, details)
    places = without_content(kind, dict.fromkeys(bare, True))
    had_payload = details.get("payload") is not None or content_file.DIGEST in details
    if kind == kinds.INPUT_RECEIVED and "payload" in details and had_payload:
        bare["payloadOmitted"] = True
    return without(bare, *_POINTERS, *(key for key, kept in places.items() if not kept))
