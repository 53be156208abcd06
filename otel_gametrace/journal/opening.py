"""Claims a recording's files for one writer, and finds where its chain goes on."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import Literal

from otel_gametrace.errors import InvalidInputError, WriteError
from otel_gametrace.journal import content_file, fileset, kinds
from otel_gametrace.journal.disk import delete, lacks_line_feed, lock, sync_file
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.reader import JournalReader

Mode = Literal["create", "append", "overwrite"]

_FIRST_BYTES = b'{"sequence":'


@dataclass
class Claim:
    """The newest file, locked and ending in a whole line, and the last entry of the chain."""

    file: FileIO
    number: int = 1
    last: Entry | None = None
    recording_id: str | None = None
    # What `recording.resumed` has to say about how the last writer stopped.
    recovery: dict[str, object] = field(default_factory=dict)


def open_locked(path: Path) -> FileIO:
    """Always for appending, so that a file which someone truncates stays short and is noticed."""
    file = FileIO(path, "ab")
    try:
        if not lock(file.fileno()):
            raise WriteError(f"{path}: another writer has this recording open; use another path")
    except BaseException:
        file.close()
        raise
    return file


def claim(first: Path, mode: Mode, key: bytes | None) -> Claim:
    if mode not in ("create", "append", "overwrite"):
        raise ValueError(f"mode must be 'create', 'append' or 'overwrite', not {mode!r}")
    first.parent.mkdir(parents=True, exist_ok=True)
    paths = fileset.existing_files(first) or {1: first}
    if mode == "overwrite":
        paths = {1: first} | paths
    with ExitStack() as on_failure:
        # A writer holds the newest file, and while it rotates also the one before.
        held = sorted({*list(paths)[-2:], min(paths)})
        files = {n: on_failure.enter_context(open_locked(paths[n])) for n in held}
        if fileset.existing_files(first).keys() != paths.keys():
            raise WriteError(f"{first}: another writer has this recording open; use another path")
        if mode == "append":
            claimed = _resume(paths, files, key)
        elif mode == "overwrite":
            claimed = _erase(paths, files)
            content_file.delete_all(first)
        elif 1 not in paths or any(path.stat().st_size for path in paths.values()):
            raise WriteError(
                f"{first} already exists. Give each launch a file of its own, such as one with the "
                "time in its name. Or use mode='overwrite', or mode='append', though appended "
                "launches cannot be rerun."
            )
        else:
            claimed = Claim(files[1])
        on_failure.pop_all()
    for file in files.values():
        if file is not claimed.file:
            file.close()
    return claimed


def _erase(paths: dict[int, Path], files: dict[int, FileIO]) -> Claim:
    for number in reversed(paths):
        if number > 1:
            if number in files:
                files[number].close()  # Windows deletes no file that is open.
            delete(paths[number])
    files[1].truncate(0)
    return Claim(files[1])


def _resume(paths: dict[int, Path], files: dict[int, FileIO], key: bytes | None) -> Claim:
    number = max(paths)
    path, file = paths[number], files[number]
    reader, integrity = _read_through([path], key)
    torn = reader.torn
    if reader.last is None:
        if not _FIRST_BYTES.startswith(torn.rstrip(b"\0")[: len(_FIRST_BYTES)]):
            raise WriteError(f"cannot append to {path}: it is not a gametrace recording")
        if number > 1:  # The last writer stopped before this file had its first line.
            reader, integrity = _read_through(list(paths.values())[-2:], key)
            if reader.last is None or reader.last.kind != kinds.ROTATED:
                raise WriteError(f"cannot append to {path}: no earlier file of its set leads to it")
    if integrity.needs_key:
        raise WriteError(f"cannot append to {path}: its chain is keyed; give the same key")
    if "derivedFrom" in integrity.header:
        raise WriteError(f"cannot append to {path}: it was derived from an incomplete dump")

    last = reader.last
    recovery: dict[str, object] = {
        "cleanClose": bool(last and last.kind == kinds.SEALED) and not torn
    }
    if torn:
        side_file = _set_aside(path, torn)
        file.truncate(path.stat().st_size - len(torn))
        recovery |= {"tornBytes": len(torn), "tornFile": side_file.name}
    if lacks_line_feed(path, path.stat().st_size):
        file.write(b"\n")
    return Claim(file, number, last, integrity.recording_id, recovery)


def _read_through(paths: list[Path], key: bytes | None) -> tuple[JournalReader, Integrity]:
    integrity = Integrity()
    reader = JournalReader(paths, integrity, key)
    try:
        for _ in reader:
            pass
    except InvalidInputError as error:
        raise WriteError(f"cannot append, since the recording does not verify: {error}") from error
    return reader, integrity


def _set_aside(path: Path, torn: bytes) -> Path:
    attempt = 1
    while (side_file := path.with_name(f"{path.name}.torn-{attempt}")).exists():
        attempt += 1
    with side_file.open("xb") as stream:
        stream.write(torn)
        stream.flush()
        sync_file(stream.fileno())
    return side_file
