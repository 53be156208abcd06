"""The bridge's record. It stores each span and batch once, and recovers after a full disk.

An index of what the record holds is kept beside it in SQLite, so that memory stays bounded. The
record is the truth. The index is committed now and then, with the entry that it has reached, and
never ahead of the disk. Opening it reads the record from there on, or all of it if the index is
missing, damaged or about another record.
"""

import hashlib
import os
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from msgspec import Raw
from msgspec.structs import replace

from otel_gametrace.bridge.access import Reason, Refusal
from otel_gametrace.content.repeats import DeltaWriter
from otel_gametrace.errors import GameTraceError, WriteError
from otel_gametrace.journal import fileset, kinds
from otel_gametrace.journal.entry import BY_BRIDGE, Entry, Event
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.keys import SigningKey
from otel_gametrace.journal.reader import JournalReader
from otel_gametrace.journal.values import dump_value
from otel_gametrace.journal.writer import MAX_FILE_BYTES, JournalWriter, Receipt
from otel_gametrace.otlp import conventions
from otel_gametrace.otlp.foreign import SpanEvent, SpanPolicy
from otel_gametrace.otlp.separation import separated
from otel_gametrace.runs.facts import Details

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
CREATE TABLE IF NOT EXISTS reached (sequence INTEGER, hash TEXT);
CREATE TABLE IF NOT EXISTS spans (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS batches (
    id TEXT PRIMARY KEY, digest TEXT, stored INTEGER, sequence INTEGER, hash TEXT
) WITHOUT ROWID;
"""


class BatchProgress(NamedTuple):
    """How many of a batch's events are in the record, and where the last of those stands."""

    digest: str
    stored: int
    receipt: Receipt


def index_path(record: Path) -> Path:
    return record.with_name(f".{record.name}.index")


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def batch_marker(batch_id: str, digest: str, events: int, stored: int) -> Event:
    """`stored` of its `events` were written before a crash; the rest follow this entry."""
    details = {"batchId": batch_id, "digest": digest, "events": events}
    return Event(kinds.BATCH, details | ({"alreadyStored": stored} if stored else {}))


def span_key(span: SpanEvent | Entry, details: Details) -> bytes:
    """What makes a span the same span, under any capture policy and in any encoding.

    Ids alone would lose spans: a game that seeds `random` repeats them, and so does a rewritten
    record, which a second copy must keep as evidence.
    The time comes first, so that new keys lie close together.
    """
    said = details.get
    facts = [span.trace_id, span.span_id, said("name", ""), said("startTime"), span.timestamp]
    for event in said("events", ()):
        if event["name"] == conventions.LINE_EVENT:
            facts.append(event["attributes"].get(conventions.LINE_TEXT))
    second = span.time_ns // 10**9
    return second.to_bytes(5, signed=True) + hashlib.sha256(dump_value(facts)).digest()[:15]


class Index:
    """For one thread at a time, and only while the record's writer is open."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._db = sqlite3.connect(index_path(record), check_same_thread=False)
        self.committed = 0

    def catch_up(self, key: bytes | None) -> None:
        self._db.executescript(_SCHEMA)
        files = list(fileset.existing_files(self._record).values())
        row = self._db.execute("SELECT sequence, hash FROM reached").fetchone()
        if row is not None:
            sequence, line_hash = row
            recent = files[-1:]
            while recent != files and next(_read(recent, key)).sequence > sequence:
                recent = files[-len(recent) - 1 :]
            entries = _read(recent, key)
            if any(entry.hash == line_hash for entry in entries):
                self._add_entries(entries)
                return
        self._db.execute("DELETE FROM spans")
        self._db.execute("DELETE FROM batches")
        self._add_entries(_read(files, key))

    def add_span(self, key: bytes) -> bool:
        """Returns whether it is new."""
        return self._db.execute("INSERT OR IGNORE INTO spans VALUES (?)", (key,)).rowcount == 1

    def progress(self, batch_id: str) -> BatchProgress | None:
        query = "SELECT digest, stored, sequence, hash FROM batches WHERE id = ?"
        row = self._db.execute(query, (batch_id,)).fetchone()
        return None if row is None else BatchProgress(row[0], row[1], Receipt(*row[2:]))

    def advance(self, batch_id: str, progress: BatchProgress) -> None:
        row = (batch_id, progress.digest, progress.stored, *progress.receipt)
        self._db.execute("INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?)", row)

    def commit(self, head: Receipt) -> None:
        """`head` is on the disk, and is not in the middle of a batch."""
        self._db.execute("DELETE FROM reached")
        self._db.execute("INSERT INTO reached VALUES (?, ?)", head)
        self._db.commit()
        self.committed = head.sequence

    def close(self) -> None:
        """Forgets what was not committed."""
        self._db.close()

    def _add_entries(self, entries: Iterable[Entry]) -> None:
        batch: Details = {}
        stored = 0
        for entry in entries:
            if entry.kind == kinds.SPAN:
                self.add_span(span_key(entry, entry.details()))
            elif entry.kind == kinds.BATCH:
                batch = entry.details()
                stored = batch.get("alreadyStored", 0)
            elif entry.kind == kinds.RESUMED:  # The batch was cut short here, if it was not whole.
                batch = {}
            elif stored < batch.get("events", 0) and not entry.kind.startswith(kinds.BOOKKEEPING):
                stored += 1
                receipt = Receipt(entry.sequence, entry.hash)
                self.advance(batch["batchId"], BatchProgress(batch["digest"], stored, receipt))


def _read(files: list[Path], key: bytes | None) -> Iterator[Entry]:
    return iter(JournalReader(files, Integrity(), key))


RETRY_SECONDS = 1

_COUNTERS = ("spans", "duplicateSpans", "rejectedSpans", "events", "duplicateBatches", "syncs")
_ENTRIES_BETWEEN_COMMITS = 20_000
# Reopening reads the newest file and sets its torn end aside, so it waits for this much room.
_PROBE_BYTES = 1024 * 1024
_STORAGE_ERRORS = (WriteError, OSError, sqlite3.Error)


class Batch(NamedTuple):
    """Events that can all be stored. `digest` tells a retry from another batch with its id."""

    id: str
    digest: str
    events: Sequence[Event]


class Store:
    """For one thread at a time. Nothing that was added is safe until `sync` has returned.

    `header` is added to the details of the record's first entry.
    """

    def __init__(
        self,
        path: Path,
        policy: SpanPolicy,
        tell: Callable[[str], None],
        *,
        key: bytes | None = None,
        signing_key: SigningKey | None = None,
        max_file_bytes: int = MAX_FILE_BYTES,
        header: Details | None = None,
    ) -> None:
        self.policy = policy
        self.counters = Counter(dict.fromkeys(_COUNTERS, 0))
        self.failing = False
        self._last_failure = ""
        self._retry_at = 0.0
        self._tell = tell
        own = {"resource": {"service.name": "gametrace"}, **policy.header(), **BY_BRIDGE}
        self._open_writer = partial(
            JournalWriter,
            path.absolute(),
            mode="append",
            key=key,
            signing_key=signing_key,
            max_file_bytes=max_file_bytes,
            header=own | (header or {}),
            separate=separated if policy.capture.erasable else None,
        )
        self._writer = self._open_writer()
        self._deltas = DeltaWriter(self._writer)
        try:
            self._open_index()
        except sqlite3.Error as error:
            raise WriteError(f"cannot use {index_path(path)}: {error}") from error

    @property
    def recording_id(self) -> str:
        return self._writer.recording_id

    def add_spans(self, spans: Iterable[SpanEvent]) -> None:
        with self._writing():
            writer = self._writer
            writer.check_file()
            for span in spans:
                # The key comes from what the chain holds, so that it gives no content away.
                is_apart = writer.is_erasable
                chained = separated(span.kind, span.details)[0] if is_apart else span.details
                if self._index.add_span(span_key(span, chained)):
                    writer.append(span if is_apart else replace(span, details=Raw(span.encoded)))
                    self.counters["spans"] += 1
                else:
                    self.counters["duplicateSpans"] += 1

    def add_batch(self, batch: Batch) -> tuple[Receipt, bool]:
        """Returns the receipt, and whether the record had the whole batch already."""
        with self._writing():
            self._writer.check_file()
            earlier = self._index.progress(batch.id)
            if earlier is not None and earlier.digest != batch.digest:
                raise Refusal(
                    Reason.CONFLICT,
                    "other events were stored under this batchId. Give each batch an id of its "
                    "own, such as a UUID, and change nothing in a batch that you send again.",
                )
            stored, total = earlier.stored if earlier else 0, len(batch.events)
            if earlier is not None and stored == total:
                self.counters["duplicateBatches"] += 1
                return earlier.receipt, True
            self._append(batch_marker(batch.id, batch.digest, total, stored))
            for event in batch.events[stored:]:
                receipt = self._append(event)
                self.counters["events"] += 1
            self._index.advance(batch.id, BatchProgress(batch.digest, total, receipt))
            return receipt, False

    def sync(self) -> None:
        with self._writing():
            self._writer.sign()
            self._writer.sync()
            self.counters["syncs"] += 1
            self.head = self._writer.head
            if self.head.sequence - self._index.committed >= _ENTRIES_BETWEEN_COMMITS:
                self._index.commit(self.head)

    def recover(self) -> None:
        """Notice a file that has gone. After a failure, go on with the chain if the disk allows."""
        with suppress(Refusal), self._writing():
            self._writer.check_file()
        if not self.failing or time.monotonic() < self._retry_at:
            return
        try:
            _probe(self._writer.path.parent)
            if self._writer.stopped:
                self._reopen()
            self._open_index()
        except (GameTraceError, *_STORAGE_ERRORS) as error:
            self._fail(error)
        else:
            self.failing = False
            self._tell("The record takes entries again.")

    def close(self) -> None:
        """Seal the record. Raises WriteError if it cannot be."""
        self._retry_at = 0.0
        self.recover()
        if self._writer.stopped:
            raise WriteError(f"{self._writer.path} is left unsealed, since it cannot be written")
        self._writer.close(BY_BRIDGE)
        self.head = self._writer.head
        with suppress(sqlite3.Error):  # The next start catches up.
            self._index.commit(self.head)
        self._index.close()

    def _reopen(self) -> None:
        earlier, self._writer = self._writer, self._open_writer()
        self._deltas = DeltaWriter(self._writer)
        if earlier.lost_file:
            message = (
                f"The bridge's file was deleted, moved or truncated after entry "
                f"{self.head.sequence} of recording {earlier.recording_id}. What it had "
                "acknowledged until then may be missing here."
            )
            self._append(Event(kinds.NOTE, {"message": message, "hole": True}))

    def _append(self, event: Event) -> Receipt:
        # The writer defers an event only for a signal handler, and ours write none.
        return cast(Receipt, self._deltas.append(event))

    def _open_index(self, *, rebuilding: bool = False) -> None:
        # What a killed bridge left with the operating system is about to count as stored.
        self._writer.sign()
        self._writer.sync()
        self.head = self._writer.head
        self._index = Index(self._writer.path)
        try:
            self._index.catch_up(self._writer.key)
            self._index.commit(self.head)
        except Exception as error:
            self._close_index(error)
            if rebuilding or not is_damage(error):
                raise
            self._open_index(rebuilding=True)

    def _close_index(self, error: Exception) -> None:
        self._index.close()
        if is_damage(error):
            self._tell("warning: the index was damaged, and is rebuilt from the record.")
            index_path(self._writer.path).unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        refusal = Refusal(Reason.STORAGE, "the bridge cannot write to its disk; send this again")
        if self.failing:
            raise refusal
        try:
            yield
        except Refusal:
            raise
        except Exception as error:
            # The index may now hold a key whose entry is not in the record, so it starts over.
            self._close_index(error)
            self._fail(error)
            if isinstance(error, _STORAGE_ERRORS):
                raise refusal from error
            raise

    def _fail(self, error: Exception) -> None:
        if not self.failing or str(error) != self._last_failure:
            self._tell(f"error: {error}. Senders are asked to retry until this clears.")
        self.failing, self._last_failure = True, str(error)
        self._retry_at = time.monotonic() + RETRY_SECONDS


def _probe(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".") as probe:
            probe.write(os.urandom(_PROBE_BYTES))  # Zeros might be compressed away.
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        raise WriteError(f"cannot write in {folder}: {error.strerror}") from error
