"""The file beside an erasable record's file that holds its content: s.jsonl has s.jsonl.content.

It has one line for each entry with content, in the order of the entries. The entry holds the
line's SHA-256, and the line a random salt. docs/format.md defines the lines.

So nobody can change or add content unnoticed. But whoever can write this file can erase from it,
and no signature says who did.
"""

import hashlib
import logging
import os
import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from otel_gametrace.errors import BrokenChainError, UnrecordableError
from otel_gametrace.journal import fileset
from otel_gametrace.journal.disk import (
    delete,
    lacks_line_feed,
    open_to_read,
    sync_file,
    sync_folder,
)
from otel_gametrace.journal.entry import LINE_START, Entry, is_whole_json
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.lines import MAX_LINE_BYTES
from otel_gametrace.journal.values import dump_value, load_value

logger = logging.getLogger("otel_gametrace")

SUFFIX = ".content"
# The last key in the details of an entry that has content. A reader that finds the content takes
# the key away, and one that finds it erased adds the second.
DIGEST = "contentDigest"
ERASED_KEY = "contentErased"
PRESENT, ERASED, MISSING = "present", "erased", "missing"

_DIGEST_AT_END = re.compile(rb'"contentDigest":"([0-9a-f]{64})"\}')
_DIGEST_BYTES = len('"contentDigest":""}') + 64
_START = re.compile(rb'\{"sequence":(\d{1,19}),"(salt|erased|contentOf)":')
_HEADER = re.compile(rb'\{"sequence":\d+,"contentOf":"([^"]*)"\}')
_LIKE_A_HEADER = re.compile(rb'\{\s*"sequence":\s*\d+,\s*"contentOf":')
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp")
_ROTATION = re.compile(rb'^\{"sequence":(\d{1,19}),"kind":"recording\.rotated"', re.M)
_SET_ASIDE = re.compile(r"(?<=.)\.old-\d+$")
# Below this size, a stretch of the file is read through rather than halved.
_SCANNED_BYTES = 64 * 1024


def path_of(record_file: Path) -> Path:
    return record_file.with_name(record_file.name + SUFFIX)


def is_content(path: Path, head: bytes) -> bool:
    """Whether a file that begins with `head` is a content file, even a renamed or damaged one."""
    if _LIKE_A_HEADER.match(head.removeprefix(BOM_UTF8).lstrip()):
        return True
    return path.suffix == SUFFIX and b'"prevHash"' not in head.partition(b"\n")[0]


def files_of(first: Path) -> dict[Path, Path]:
    """A set's content files, and the drafts that a killed `erase` left, each with its record file.

    That file may be gone, as it is for a content file that was set aside.
    """
    found = {}
    for name in sorted(os.listdir(first.parent)):
        own = draft[1] if (draft := _DRAFT.fullmatch(name)) else name
        if own.endswith(SUFFIX) and own != SUFFIX:
            record_file = first.with_name(own.removesuffix(SUFFIX))
            named = first.with_name(_SET_ASIDE.sub("", record_file.name))
            if named == first or (
                fileset.place_of(named)[0] == first
                and not (named.is_file() and fileset.starts_a_chain(named))
            ):
                found[first.with_name(name)] = record_file
    return found


def delete_all(first: Path) -> None:
    """For a set that is written over. What was set aside belongs to another record, and stays."""
    for path, record_file in files_of(first).items() if first.parent.is_dir() else ():
        if not _SET_ASIDE.search(record_file.name):
            delete(path)


def digest_of(entry: Entry) -> bytes | None:
    found = _DIGEST_AT_END.fullmatch(memoryview(entry.raw_details)[-_DIGEST_BYTES:])
    return found and bytes(found[1])


def absence(details: dict[str, Any], key: str | None = None) -> str | None:
    """ERASED or MISSING, for details whose content, or its part under `key`, was not put back."""
    if DIGEST not in details or (key is not None and details.get(key, True) is not None):
        return None
    return ERASED if details.get(ERASED_KEY) else MISSING


def absence_of(entry: Entry) -> str | None:
    """As `absence`, without parsing the details of an entry that lacks nothing."""
    return absence(entry.details()) if b'"contentDigest"' in bytes(entry.raw_details) else None


def link(details: bytes, content: bytes, sequence: int) -> tuple[bytes, bytes]:
    """The details with the digest of their content's line, and that line with its line feed."""
    salt = os.urandom(16).hex().encode()
    line = b'{"sequence":%d,"salt":"%b","content":%b}' % (sequence, salt, content)
    if len(line) >= MAX_LINE_BYTES:
        raise UnrecordableError(f"content of {len(line):,} bytes is over the line limit of 10 MiB")
    digest = hashlib.sha256(line).hexdigest().encode()
    comma = b"," * (details != b"{}")
    return b'%b%b"contentDigest":"%b"}' % (details[:-1], comma, digest), line + b"\n"


def erased_line(sequence: int) -> bytes:
    return b'{"sequence":%d,"erased":true}' % sequence


class Line(NamedTuple):
    """`key` is the line's second key. It is empty, and `sequence` is -1, for a damaged line."""

    offset: int
    sequence: int
    key: bytes
    text: bytes
    is_torn: bool

    def answers(self, sequence: int, digest: bytes) -> bool:
        """Whether it is the content of this entry, or says that this was erased."""
        if self.sequence != sequence or self.key == b"erased":
            return self.text == erased_line(sequence)
        return hashlib.sha256(self.text).hexdigest().encode() == digest

    def is_header(self) -> bool:
        return self.key == b"contentOf" and _HEADER.fullmatch(self.text) is not None


def lines_in(stream: BinaryIO) -> Iterator[Line]:
    """The lines that are not blank, from where the stream stands, without line ends or a BOM."""
    offset = stream.tell()
    while raw := stream.readline(MAX_LINE_BYTES + 8):
        text = (raw if offset else raw.removeprefix(BOM_UTF8)).rstrip(b"\r\n")
        if text.strip():
            start = _START.match(text)
            sequence, key = (int(start[1]), start[2]) if start else (-1, b"")
            is_last = len(raw) <= MAX_LINE_BYTES and not raw.endswith(b"\n")
            yield Line(offset, sequence, key, text, is_last and not is_whole_json(text))
        offset += len(raw)


def recording_of(path: Path) -> str | None:
    """The id of the recording that a content file names in its first line."""
    with open_to_read(path) as stream:
        first = next(lines_in(stream), None)
    found = first and _HEADER.fullmatch(first.text)
    return found[1].decode(errors="replace") if found else None


def why_misplaced(record_file: Path, recording_id: str | None) -> str | None:
    """Whose the content file beside a record's file is, if its first line shows it is another's."""
    with open_to_read(path_of(record_file)) as stream:
        header = next(lines_in(stream), None)
    if header is None or not header.is_header():
        return None
    if recording_of(path_of(record_file)) != recording_id:
        return "belongs to another recording"
    first = last = None
    # A reader may hold a file open that has been deleted since.
    with suppress(FileNotFoundError), open_to_read(record_file) as stream:
        first = LINE_START.search(stream.read(_SCANNED_BYTES))
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _SCANNED_BYTES))
        last = _ROTATION.search(stream.read())
    is_earlier = first and header.sequence < int(first[1]) - 1
    if is_earlier or (last and header.sequence >= int(last[1])):
        return f"belongs to another file of the set, the one with entry {header.sequence + 1}"
    return None


class ContentWriter:
    """Appends to the content file of a record's file whose chain has reached entry `head`.

    Only the holder of the record's lock uses it. Its methods raise OSError.
    """

    def __init__(self, record_file: Path, recording_id: str, head: int) -> None:
        self._path = path = path_of(record_file)
        self.size = 0
        if path.exists() and recording_of(path) == recording_id:
            self.size, unnamed = _end_of_named_lines(path, head)
            if unnamed > 1:  # The record's file may be an older copy.
                _set_aside(path, shutil.copyfile, "content that its record lacks")
        elif path.exists() and path.stat().st_size > len(_header(head, recording_id)):
            _set_aside(path, os.rename, "the content of another record")
        self._file = FileIO(path, "ab")
        # The sequence of the latest line, and where it starts.
        self._latest, self._start = head, self.size
        self._is_synced = self._is_name_synced = False
        try:
            self._file.truncate(self.size)
            self._write(b"\n" * lacks_line_feed(path, self.size) + _header(head, recording_id))
        except BaseException:
            self._file.close()
            raise

    def append(self, sequence: int, line: bytes, sync: bool) -> None:
        if sequence == self._latest:  # An interrupt has kept the last line's entry unwritten.
            self.size = self._start
        if os.fstat(self._file.fileno()).st_size > self.size:  # It may also have torn that line.
            self._file.truncate(self.size)
        self._start, self._latest = self.size, sequence
        self._write(line)
        if sync:
            self.sync()

    def sync(self) -> None:
        if not self._is_synced:
            sync_file(self._file.fileno())
            self._is_synced = True
        if not self._is_name_synced:
            with suppress(FileNotFoundError):  # The folder has been moved.
                sync_folder(self._path.parent)
            self._is_name_synced = True

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        self._is_synced, written = False, 0
        while written < len(data):
            written += self._file.write(data[written:])
        self.size += written


def _header(head: int, recording_id: str) -> bytes:
    return b'{"sequence":%d,"contentOf":"%b"}\n' % (head, recording_id.encode())


def _end_of_named_lines(path: Path, head: int) -> tuple[int, int]:
    """Where the lines that entries name end, and how many follow.

    After a crash, the file may end in a torn line, or in one whose entry was never written.
    """
    with open_to_read(path) as stream:
        rest = (line.offset for line in lines_in(stream) if line.is_torn or line.sequence > head)
        end = next(rest, None)
        return (path.stat().st_size, 0) if end is None else (end, 1 + sum(1 for _ in rest))


def _set_aside(path: Path, move: Callable[[Path, Path], object], what: str) -> None:
    """Its record may only have been moved, so it is not ours to delete."""
    names = (path.with_suffix(f".old-{number}{SUFFIX}") for number in count(1))
    move(path, aside := next(name for name in names if not name.exists()))
    logger.warning(
        "%s held %s, and is kept as %s. Delete that, or put it beside its record.",
        path,
        what,
        aside.name,
    )


class ContentReader:
    """Puts content back into the entries of one of a record's files, which come in order."""

    def __init__(self, record_file: Path, integrity: Integrity) -> None:
        self._path, self._integrity = path_of(record_file), integrity
        self._why_misplaced = cache(partial(why_misplaced, record_file))
        self._stream: BinaryIO | None = None
        self._lines: Iterator[Line] = iter(())

    def checked(self, entry: Entry) -> Entry:
        """The entry as it is. Raises BrokenChainError if its content was altered."""
        self._line_of(entry)
        return entry

    def resolved(self, entry: Entry) -> Entry:
        """As `checked`, but the details have their content again. `line` stays as it is stored."""
        if (line := self._line_of(entry)) is None:
            return entry
        details = entry.details()
        if line.key == b"erased":
            details[ERASED_KEY] = True
        else:
            del details[DIGEST]
            for key, value in load_value(line.text)["content"].items():
                details[key] = value
                if value is None:
                    del details[key]
        # A copy, since orjson's buffer may be ten times as large, and readers hold on to entries.
        return replace(entry, raw_details=Raw(bytes(memoryview(dump_value(details)))))

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream, self._lines = None, iter(())

    def _line_of(self, entry: Entry) -> Line | None:
        if (digest := digest_of(entry)) is None:
            return None
        line = next(self._lines, None)
        if line is None or not line.answers(entry.sequence, digest):
            line = self._look_up(entry.sequence, digest)
        state = MISSING if line is None else ERASED if line.key == b"erased" else PRESENT
        self._integrity.content[state] += 1
        return line

    def _look_up(self, sequence: int, digest: bytes) -> Line | None:
        """The file is opened anew, since it may have grown or been replaced. None if missing."""
        self.close()
        try:
            stream = self._stream = open_to_read(self._path)
        except FileNotFoundError:
            return self._miss(f"{self._path} is missing")
        first = next(lines_in(stream), None)
        if first is not None and first.is_header():
            if why := self._why_misplaced(self._integrity.recording_id):
                return self._miss(f"{self._path} {why}")
        elif first is not None and not (first.is_torn and _is_cut_header(first.text)):
            raise self._altered(first, _why_unreadable(first.text))
        _seek_before(stream, sequence)
        self._lines, damaged = lines_in(stream), None
        for line in self._lines:
            if line.answers(sequence, digest):
                return line
            if line.is_torn or (line.is_header() and line.sequence >= sequence):
                break
            if line.sequence >= sequence:
                fate = "changed" if damaged or line.sequence == sequence else "removed or moved"
                raise self._altered(damaged or line, f"the content of entry {sequence} was {fate}.")
            damaged = (damaged or line) if line.sequence < 0 else None
        if damaged is not None:
            raise self._altered(damaged, f"the content of entry {sequence} was changed.")
        return self._miss(f"{self._path} has been cut short")

    def _miss(self, why: str) -> Line | None:
        self.close()
        self._integrity.warn(f"{why}, so the content that it held is unknown.")
        return None

    def _altered(self, line: Line, problem: str) -> BrokenChainError:
        assert self._stream is not None
        self._stream.seek(0)
        number, left = 1, line.offset
        while left and (block := self._stream.read(min(left, _SCANNED_BYTES))):
            number, left = number + block.count(b"\n"), left - len(block)
        return BrokenChainError(problem, str(self._path), number, "altered content")


# What a reader of entries does about their content: `checked` or `resolved`.
OnContent = Callable[[ContentReader, Entry], Entry]


def _is_cut_header(text: bytes) -> bool:
    """A power cut may also leave zeros."""
    return b"}" not in text and b'{"sequence":'.startswith(text.rstrip(b"\0")[:12])


def _why_unreadable(first: bytes) -> str:
    if b"\0" in first[:4]:
        return "the file is UTF-16, as PowerShell's > writes it. Save it as UTF-8."
    if b"}\r{" in first:
        return "the lines end in carriage returns alone. Save it with LF or CRLF."
    return (
        "this is not the first line of a content file. The file was edited, or a program has "
        "changed its spacing or the order of its keys. Use it as it was written."
    )


def _seek_before(stream: BinaryIO, sequence: int) -> None:
    """Go to the start of a line that is shortly before the one with this sequence."""
    low, high = 0, stream.seek(0, os.SEEK_END)
    while high - low > _SCANNED_BYTES:
        middle = stream.seek((low + high) // 2)
        stream.readline(MAX_LINE_BYTES + 8)
        offset, start = stream.tell(), _START.match(stream.readline(64))
        if start and int(start[1]) < sequence:
            low = offset
        else:
            high = middle
    stream.seek(low)
