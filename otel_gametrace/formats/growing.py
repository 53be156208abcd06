"""Opens a file that is still being written, and notices when another takes its place."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from otel_gametrace.errors import FileGoneError, InvalidInputError
from otel_gametrace.formats.base import ReadOptions, Source
from otel_gametrace.formats.inputs import matches_of, open_source
from otel_gametrace.journal import fileset, kinds
from otel_gametrace.journal.disk import open_to_read
from otel_gametrace.journal.entry import LINE_START, Entry, is_whole_json

_SAMPLE_BYTES = 4096


def open_growing(paths: Sequence[Path], options: ReadOptions) -> Source | None:
    """None until there is a first line. A file of a rotated set stands for the whole set."""
    for _ in range(3):  # A file may be renamed or emptied between two looks at it.
        with suppress(InvalidInputError, FileNotFoundError):
            return _open_if_begun(paths, options)
    return _open_if_begun(paths, options)


def _open_if_begun(paths: Sequence[Path], options: ReadOptions) -> Source | None:
    named = [match for path in paths for match in matches_of(path)]
    begun = [found for path in named if (found := _begun(path)) is not None]
    return open_source(begun, options).growing() if begun else None


def _begun(path: Path) -> Path | None:
    """`path`, or a later file of its set if retention has deleted it."""
    if path.is_dir():
        return path if any(map(_has_first_line, path.glob("*.jsonl"))) else None
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise InvalidInputError("a pipe cannot be followed; name the file itself", str(path))
    candidates = [path] if path.exists() else fileset.existing_files(path).values()
    return next(filter(_has_first_line, candidates), None)


def _has_first_line(path: Path) -> bool:
    """Also true of what can never become an entry, so that opening it says what is wrong."""
    head = _head(path).removeprefix(BOM_UTF8).lstrip()
    if BOM_UTF8.startswith(head):
        return False
    is_half_line = head.startswith(b"{") and b"\n" not in head and not is_whole_json(head)
    return not is_half_line or len(head) > _SAMPLE_BYTES // 2  # Enough to tell its format.


class FileWatch:
    """Tells whether a source's file has been cut, written over or replaced since it was opened."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._path = None if source.notices_replacement else source.anchor
        self._identity: os.stat_result | None = None
        # The end of its whole lines at the last look. A writer may take back half a line.
        self._offset, self._known = 0, b""
        self._is_rewritten()  # The first look.
        self._is_replaced = False

    def check(self, last: Entry | None = None) -> None:
        """Call it before each look for more, with the last entry read. Raises FileGoneError."""
        if self._is_replaced or self._is_rewritten():
            raise FileGoneError("the file was cut or replaced", self._source.name)
        if last is not None and last.kind == kinds.ROTATED and self._path is not None:
            oldest = next(iter(fileset.existing_files(self._path).values()), None)
            first = LINE_START.match(_head(oldest)) if oldest else None
            if first is not None and int(first[1]) > last.sequence + 1:
                raise FileGoneError("the next file was deleted before it was read", str(self._path))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A file that is written over reads like a broken one. This raises FileGoneError for it."""
        try:
            yield
        except InvalidInputError:
            self.check()
            raise

    def _is_rewritten(self) -> bool:
        if self._path is None:
            return False
        try:
            stream = open_to_read(self._path)
        except FileNotFoundError:  # Retention may delete the first file of a set.
            return False
        except PermissionError:
            # On some of Windows's file systems a deleted file keeps its name, but cannot be opened,
            # until its last reader has closed it. That reader is ours.
            return True
        with stream:
            before, self._identity = self._identity, os.fstat(stream.fileno())
            if before is None or not os.path.samestat(before, self._identity):
                self._is_replaced = True  # The reader still has the old one, and gets a last look.
            else:
                stream.seek(self._offset)
                if stream.read(len(self._known)) != self._known:
                    return True
            offset = stream.seek(max(0, self._identity.st_size - _SAMPLE_BYTES))
            if lines := stream.read(_SAMPLE_BYTES).rpartition(b"\n")[0]:
                self._offset, self._known = offset, lines
        return False


def _head(path: Path) -> bytes:
    try:
        with open_to_read(path) as stream:
            return stream.read(_SAMPLE_BYTES)
    except FileNotFoundError:
        return b""
