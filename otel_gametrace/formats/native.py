"""Our own recordings."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.base import Format, ReadOptions, Source
from otel_gametrace.formats.spans import interpreted
from otel_gametrace.journal import fileset, kinds
from otel_gametrace.journal.chain import BODY_END
from otel_gametrace.journal.content_file import ContentReader, OnContent
from otel_gametrace.journal.disk import is_being_written, open_to_read
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.lines import Follow
from otel_gametrace.journal.parts import joined
from otel_gametrace.journal.reader import JournalReader, gone

_BLOCK_BYTES = 256 * 1024
_TAIL_BYTES = 4096
_RECORDING_ID = re.compile(rb'"recordingId":"([^"]*)"')
_NO_LOCK = b'"lock":false'


class NativeSource(Source):
    """Without `files`, it is the whole set that `first` begins, with what rotation adds later.

    Many commands read a recording more than once, and their readings must agree. So a file that is
    deleted or written over after the set was listed is an error. Only a follower goes on without
    the oldest files. `numbered` is a listing of the folder, if the caller has one.
    """

    def __init__(
        self,
        first: Path,
        options: ReadOptions,
        files: list[Path] | None = None,
        numbered: fileset.Numbered | None = None,
    ) -> None:
        super().__init__(files or [first], options)
        self._first = None if files else first
        self.anchor = first
        self._list_files(numbered)

    def is_live(self) -> bool | None:
        self._look_for_new_files()
        files = self.files
        if self._first is not None and not files[-1].exists():
            files = list(fileset.existing_files(self._first).values())
        # In the instant of a rotation, the newest file is there before its writer has locked it.
        for path in files[-2:]:
            with suppress(FileNotFoundError):
                if is_being_written(path):
                    return True
        # Of a writer that takes no lock, nobody can tell. The latest header that was read says so.
        if not (header := self.integrity.header):
            with suppress(FileNotFoundError, IndexError), open_to_read(files[-1]) as stream:
                header = {"lock": _NO_LOCK not in stream.readline(512)}
        return None if header.get("lock") is False else False

    def entries(self, follow: Follow | None = None) -> Iterator[Entry]:
        self.integrity = Integrity()
        if follow is not None:
            self._list_files()
        entries = joined(self._read(None)) if follow is None else self._read_with_pauses(follow)
        late = self._has_received_spans()
        return interpreted(entries, self.integrity, from_start=late, live=follow is not None)

    def stored(self, follow: Follow | None = None) -> Iterator[Entry]:
        if self.options.send_erasable:
            return self.whole(follow)
        self.integrity = Integrity()
        return self._read(follow, ContentReader.checked)

    def whole(self, follow: Follow | None = None) -> Iterator[Entry]:
        self.integrity = Integrity()
        return self._read(follow)

    def growing(self) -> Source:
        return NativeSource(self.anchor or self.files[0], self.options)

    def carried_recordings(self) -> list[Source]:
        from otel_gametrace.formats.dumps.recordings import carried_in

        # The key is for the recording that was asked for. A carried one has a chain of its own.
        return carried_in(self, JournalReader(self.files, Integrity()))

    def _read_with_pauses(self, follow: Follow) -> Iterator[Entry | None]:
        """Yields None before each wait for more, so that spans that were held back can come out."""
        stopped, has_spans = False, self._has_received_spans()

        def wait() -> bool:
            nonlocal stopped
            stopped = stopped or not follow()
            return not stopped

        for entry in joined(self._read(wait)):
            yield entry
            has_spans |= entry.kind in kinds.FOREIGN
            while has_spans and (rest := self._half_line_after(entry)) is not None:
                yield None
                if rest or not wait():  # Only the reader knows how to wait on half a line.
                    break

    def _half_line_after(self, entry: Entry) -> bytes | None:
        """What follows the entry's line, if that is the recording's last whole one; else None."""
        self._look_for_new_files()
        try:
            with open_to_read(self.files[-1], buffering=0) as stream:
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
                lines, _, rest = stream.read(_TAIL_BYTES).rpartition(b"\n")
        except OSError:  # The reader will say what has become of the file.
            return None
        is_last = lines.rstrip().endswith(entry.line[BODY_END:])
        return rest if is_last and entry.kind != kinds.ROTATED else None

    def _has_received_spans(self) -> bool:
        """An engine sends its events at once and its spans in batches, which a bridge gets late."""
        self._look_for_new_files()
        for path in self.files:
            with open_to_read(path) as stream:
                if b'"writer":"bridge"' not in stream.readline(_BLOCK_BYTES):
                    return False
                while block := stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES):
                    if b'"kind":"otel.span"' in block:
                        return True
        return False

    def _list_files(self, numbered: fileset.Numbered | None = None) -> None:
        if self._first is not None:
            self.files = list(fileset.existing_files(self._first, numbered).values()) or self.files
        self._id_when_listed = _recording_id(self.files[0])

    def _look_for_new_files(self) -> None:
        """By name, since a listing for each recording of a large folder would take long."""
        if self._first is None:
            return
        last = self.files[-1]
        for number in count(2 if last == self._first else fileset.place_of(last)[1] + 1):
            path = fileset.file_of(self._first, number)
            if not os.path.isfile(path) or fileset.starts_a_chain(path):
                return
            self.files.append(path)

    def _read(
        self, follow: Follow | None, on_content: OnContent = ContentReader.resolved
    ) -> Iterator[Entry]:
        if follow is not None:
            self._list_files()
        elif self._id_when_listed not in (None, _recording_id(self.files[0])):
            raise gone(self.files[0], "written over")
        self._look_for_new_files()
        if self.options.without_erasable:
            on_content = ContentReader.checked
        reader = JournalReader(self.files, self.integrity, self.options.key, follow, on_content)
        yield from reader
        if reader.last is None:
            raise InvalidInputError("the recording has no whole entry", self.name)


def _open(paths: list[Path], options: ReadOptions) -> list[Source]:
    """The first file of a set, named alone, stands for the set. Otherwise files are as given."""
    places = {path: _place(path) for path in paths}
    order = {first: index for index, (first, _) in reversed(list(enumerate(places.values())))}
    sets: dict[Path, list[Path]] = {}
    by_id: dict[bytes | None, Path] = {}
    for path in sorted(paths, key=lambda path: (order[places[path][0]], places[path][1])):
        first, recording_id = places[path][0], _recording_id(path)
        if first not in sets and recording_id and not fileset.starts_a_chain(path):
            first = by_id.get(recording_id, first)  # A later file that has been renamed.
        sets.setdefault(first, []).append(path)
        by_id[recording_id] = first
    listing = cache(fileset.numbered_files)
    return [
        NativeSource(first, options, numbered=listing(first.parent))
        if files == [first]
        else NativeSource(first, options, files)
        for first, files in sets.items()
    ]


def _place(path: Path) -> tuple[Path, int]:
    return (path, 1) if fileset.starts_a_chain(path) else fileset.place_of(path)


def _recording_id(path: Path) -> bytes | None:
    with open_to_read(path) as stream:
        found = _RECORDING_ID.search(stream.read(512))
    return found[1] if found else None


FORMAT = Format(
    re.compile(rb'\{"sequence":\d+,"kind":"(?![^\n]*"schemaVersion":)'),
    re.compile(rb'"kind":\s*"recording\.opened"|"operationalTimestamp"[^\n]*"prevHash"'),
    _open,
)
