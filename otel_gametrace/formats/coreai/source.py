"""A CoreAI log as a source of entries.

A follower reads the log from its oldest file at each start. Once CoreAI has deleted files,
`convert`, `verify --against` and `export --again` see a new recording, and only `fetch` can get the
whole of the old one.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct

from otel_gametrace.content.capture import CapturePolicy
from otel_gametrace.errors import BrokenChainError
from otel_gametrace.formats.base import ReadOptions, Source
from otel_gametrace.formats.coreai import files
from otel_gametrace.formats.coreai.chain import AuditRow, Kind, LogReader, Notice
from otel_gametrace.formats.coreai.files import LogFile
from otel_gametrace.formats.coreai.mapping import Mapper, Requests
from otel_gametrace.journal import chain, imports, kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.lines import Follow
from otel_gametrace.runs.facts import COREAI

# A few more than the files that CoreAI keeps.
_BOOKMARKS = 12
_STARTS_WITH_ANCHOR = re.compile(rb'"Kind":%d,' % Kind.ROTATION_ANCHOR)


class _Bookmark(Struct):
    """Where the import stood at the end of one file."""

    recording_id: str
    sequence: int
    hash: str
    requests: Requests


class CoreAiSource(Source):
    """With `whole`, it is every file of the log in that folder, as it stands at each reading."""

    notices_replacement = True  # CoreAI replaces its file at every rotation.

    def __init__(self, paths: Sequence[Path], options: ReadOptions, whole: bool = False) -> None:
        super().__init__(paths, options)
        self._folder = paths[0].parent if whole else None
        if self._folder is not None:
            self.files = files.files_in(self._folder)
            self.anchor = self._folder / files.ACTIVE
            self.name = str(self.anchor)
        # An import takes its ids from the log's first line, which CoreAI deletes in time. Export
        # keeps these in its cursor, to go on with the same recording from any later file.
        self.bookmarks: dict[str, str] = {}
        self._capture = CapturePolicy(options.classes, options.redact)

    def growing(self) -> Source:
        return CoreAiSource(self.files, self.options, whole=files.is_log_name(self.files[-1]))

    def verify(self) -> Integrity:
        """Maps no line to entries, and parses few."""
        integrity = self.integrity = Integrity()
        reader = LogReader(integrity, self.options.key, skim=True)
        try:
            for row, notice in reader.rows(self._files(None)):
                if integrity.recording_id is None:
                    self._opening(row)
                if notice is not None:
                    self._note(row, notice)
        except BrokenChainError as error:
            if (reset := reader.reset) is None:
                raise
            problem = f"{reset.problem} Later, at {error}"
            raise BrokenChainError(problem, reset.file, reset.line, error.cause) from None
        if reader.reset is not None:
            raise reader.reset
        return integrity

    def stored(self, follow: Follow | None = None) -> Iterator[Entry]:
        self.integrity = Integrity()
        return self._read(follow, linked=True)

    def _read(self, follow: Follow | None, linked: bool = False) -> Iterator[Entry]:
        reader = LogReader(self.integrity, self.options.key)
        record = _Numbering(linked)
        mapper = None
        for row, notice in reader.rows(self._files(follow)):
            if mapper is None:
                bookmark = self._bookmark_before(row) if linked else None
                yield record.add(self._opening(row, bookmark))
                recording_id = str(self.integrity.recording_id)
                mapper = Mapper(recording_id, self._capture, self.integrity.warn)
                if bookmark is not None:
                    mapper.requests, notice = bookmark.requests, None
                    yield from record.skip_to(bookmark, mapper.reminders(row))
            if notice is not None:
                if notice.restart:
                    # The game has started anew, so what was in flight will never end.
                    mapper.requests = Requests()
                    yield record.add(_bookkeeping(kinds.RESUMED, self.integrity.header, row))
                yield record.add(self._note(row, notice))
            yield from map(record.add, mapper.entries_of(row))
            if row.kind == Kind.ROTATION_MARKER and linked:
                self._keep(row, _Bookmark(recording_id, record.count, record.head, mapper.requests))
        torn = reader.torn_bytes
        note = f"The source's torn last line ({torn} bytes) was dropped." if torn else None
        yield from map(record.add, imports.trailer(record.last, note))

    def _files(self, follow: Follow | None) -> Iterator[tuple[LogFile, Follow | None]]:
        if self._folder is not None:
            yield from files.walk(self._folder, follow)
            return
        _refuse_disorder(self.files)
        for path in self.files:
            yield LogFile(path), follow if path is self.files[-1] else None

    def _opening(self, first: AuditRow, bookmark: _Bookmark | None = None) -> Entry:
        header = self._capture.header()
        if bookmark is not None:
            header["recordingId"] = bookmark.recording_id
        seed = self._under_policy(first.hash).encode()
        opened = imports.opening(COREAI, seed, _beside(first), **header)
        self.integrity.take_bookkeeping(opened)
        return opened

    def _note(self, row: AuditRow, notice: Notice) -> Entry:
        note = _bookkeeping(kinds.NOTE, {"message": notice.message, "hole": notice.hole}, row)
        self.integrity.take_bookkeeping(note)
        return note

    def _under_policy(self, line_hash: str) -> str:
        """Imports under two capture policies have different lines, so they are two recordings."""
        unredacted = () if self._capture.redact else ("unredacted",)
        return ",".join((line_hash, *CapturePolicy(self.options.capture).classes, *unredacted))

    def _keep(self, marker: AuditRow, bookmark: _Bookmark) -> None:
        # Through `json`, since an id may hold half an emoji, which msgspec refuses.
        self.bookmarks[self._under_policy(marker.hash)] = json.dumps(msgspec.to_builtins(bookmark))
        while len(self.bookmarks) > _BOOKMARKS:
            del self.bookmarks[next(iter(self.bookmarks))]

    def _bookmark_before(self, first: AuditRow) -> _Bookmark | None:
        kept = self.bookmarks.get(self._under_policy(first.prev_hash))
        return None if kept is None else msgspec.convert(json.loads(kept), _Bookmark)


class _Numbering:
    """Numbers the entries of an import and, if they are `linked`, gives them their lines."""

    last: Entry

    def __init__(self, linked: bool) -> None:
        self.count, self.head = 0, chain.FIRST_PREV_HASH
        self._digest = chain.digest_for(None) if linked else None

    def add(self, entry: Entry) -> Entry:
        self.last, self.count = entry, self.count + 1
        entry.sequence = self.count
        if self._digest is not None:
            time_ns, entry.time_ns = entry.time_ns, 0
            line, self.head = chain.link(entry, self.count, self.head, self._digest)
            entry.time_ns, entry.hash, entry.line = time_ns, self.head, line[:-1]
        return entry

    def skip_to(self, bookmark: _Bookmark, stand_ins: list[Entry]) -> list[Entry]:
        """`stand_ins` take the place of the entries skipped, which have been exported."""
        self.count, self.head = bookmark.sequence, bookmark.hash
        for entry in stand_ins:
            entry.sequence, entry.hash = self.count, self.head
        return stand_ins


def _beside(row: AuditRow) -> Entry:
    return Entry(0, "", timestamp=row.ts, time_ns=row.time_ns)


def _bookkeeping(kind: str, details: object, row: AuditRow) -> Entry:
    return imports.bookkeeping(kind, details, _beside(row))


def _refuse_disorder(paths: list[Path]) -> None:
    for earlier, later in pairwise(paths):
        if _are_siblings(earlier, later) and (
            files.reading_order(later) < files.reading_order(earlier)
        ):
            problem = (
                f"the file is older than {earlier.name}, but was named after it, as a wildcard "
                f"does. Name {files.ACTIVE} alone, which stands for all its files."
            )
            raise BrokenChainError(problem, str(later), 1, cause="reordered")


def _are_siblings(one: Path, other: Path) -> bool:
    return one.parent == other.parent and files.is_log_name(one) and files.is_log_name(other)


def _goes_on_in(earlier: Path, later: Path) -> bool:
    """Files that were moved or renamed are one log if the later one opens with an anchor."""
    return _are_siblings(earlier, later) or (
        earlier.name != files.ACTIVE and bool(_STARTS_WITH_ANCHOR.search(LogFile(later).head))
    )


def open_logs(paths: list[Path], options: ReadOptions) -> list[Source]:
    """audit.jsonl, named alone, stands for the log in its folder. Otherwise files are as given."""
    logs = [[paths[0]]]
    for earlier, later in pairwise(paths):
        if _goes_on_in(earlier, later):
            logs[-1].append(later)
        else:
            logs.append([later])
    return [CoreAiSource(log, options, _is_whole(log)) for log in logs]


def _is_whole(log: list[Path]) -> bool:
    folder = log[0].parent
    return log[-1].name == files.ACTIVE and log in ([log[-1]], files.files_in(folder))
