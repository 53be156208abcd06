"""From the paths that a user names to the recordings in them. Formats are told apart by content."""

import atexit
import codecs
import glob
import os
import re
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from otel_gametrace.errors import (
    BrokenChainError,
    InvalidInputError,
    MissingFileError,
    explaining_file_errors,
)
from otel_gametrace.formats import coreai, native, opengameagent
from otel_gametrace.formats.base import ReadOptions, Source
from otel_gametrace.formats.coreai import reading_order
from otel_gametrace.formats.skipping import Skipped
from otel_gametrace.journal import content_file, fileset
from otel_gametrace.journal.disk import open_to_read
from otel_gametrace.text import some_of

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Opener = Callable[[list[Path], ReadOptions], Sequence[Source]]

# The formats with one entry a line. Where marks overlap, the first one wins.
_LINE_FORMATS = (native.FORMAT, opengameagent.FORMAT, coreai.FORMAT)
_HEAD_BYTES = 64 * 1024
# How the JSON that `show` prints begins. It has some of an entry's keys.
_STORY = re.compile(rb'\{\s*(?:"runs":\s*\[\s*(?:\],\s*"otherChanges":\s*\[\s*)?\{\s*)?"file":')
_NOT_LINES = re.compile(rb"\[|\{\s*\n")
_PACKED = re.compile(r"\.jsonl\b.*\.(gz|zstd?|zip|bz2|xz|lz4|br|7z)$", re.IGNORECASE)
# A glance below a folder takes in this many names in each subfolder, and this many in all.
_GLANCE_EACH, _GLANCE_ALL = 100, 2000


def open_sources(
    paths: Paths,
    options: ReadOptions,
    recursive: bool | None = None,
    skipped: Skipped | None = None,
) -> list[Source]:
    """Every recording in some files and folders; at least one. "-" is standard input.

    `recursive` takes in subfolders, and is None if the user has no such choice.
    """
    skipped = skipped or Skipped()
    earlier = len(skipped.rows)
    named = [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
    if not named:
        raise InvalidInputError("no file was named")
    by_opener: dict[Opener, list[Path]] = {}
    spooled, seen, stories = set(), set(), list[Path]()
    matches = [match for each in named for match in _matches_or_error(each)]
    # A pattern such as s.* also gives the content files. One that is named alone is refused.
    for path in [match for match in matches if not _is_content(match)] or matches:
        if str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
            spooled.add(path := _spool(path))
        for file, opener in _files_in(path, stories, recursive, skipped):
            if file.resolve() not in seen:
                seen.add(file.resolve())
                by_opener.setdefault(opener, []).append(file)
    for folder in filter(Path.is_dir, matches if recursive is False else ()):
        if unread := next((it for it in _glance_below(folder) if _is_unread(it, seen)), None):
            skipped.notes.append(
                f"The subfolders of {folder} were not read, though they hold recordings such as "
                f"{unread}. --recursive reads them too."
            )
    sources: list[Source] = []
    for opener, files in by_opener.items():
        try:
            with explaining_file_errors():
                sources += opener(files, options)
        except InvalidInputError as error:  # Dumps are one pool, so a bad one spoils the others.
            for file in files:
                skipped.add(str(file), error)
    sources = _without_remains(sources, [Path(it["file"]) for it in skipped.rows[earlier:]])
    skipped.require(len(sources))
    for source in sources:
        source.passed_over = stories
        if source.anchor in spooled:
            source.anchor = None
    if options.recording_id is None:
        return sources
    return _chosen(sources, options.recording_id)


def open_source(paths: Paths, options: ReadOptions) -> Source:
    """For work that needs exactly one recording."""
    sources = open_sources(paths, options)
    if len(sources) > 1:
        raise InvalidInputError(
            f"there are {len(sources)} recordings here. Name one by its file, or with "
            f"--recording ID: {_listed(sources)}"
        )
    return sources[0]


def holds_recordings(folder: Path) -> bool:
    """Whether anything in it, or below it, is an input or looks like a ruined one."""
    skipped = Skipped(allowed=True)
    with suppress(InvalidInputError):
        return any(_files_in(folder, [], True, skipped)) or bool(skipped.rows)
    return False


def matches_of(path: Path) -> list[Path]:
    """What a name with `*` or `?` stands for, since the shells of Windows leave that to us.

    Any other name, and one that exists as it is written, stands for itself.
    """
    pattern = str(path).removeprefix(path.anchor)  # The anchor of a long path on Windows has a "?".
    if not {"*", "?"} & set(pattern) or os.path.lexists(path):
        return [path]
    # As in cmd, a bracket is an ordinary character: "saves [old]" is a folder's name.
    found = glob.glob(pattern.replace("[", "[[]"), root_dir=path.anchor or None, recursive=True)
    return [Path(path.anchor, name) for name in sorted(found)]


def _matches_or_error(path: Path) -> list[Path]:
    if matches := matches_of(path):
        return matches
    raise InvalidInputError("no file or folder matches this pattern", str(path))


def _chosen(sources: list[Source], recording_id: str) -> list[Source]:
    """Looking inside a recording means reading it, so that comes last."""
    offered = []
    while sources:
        if chosen := [source for source in sources if _id_of(source) == recording_id]:
            return chosen
        offered += sources
        sources = [inner for source in sources for inner in source.carried_recordings()]
    raise InvalidInputError(f"recording {recording_id} is not among: {_listed(offered)}")


def _id_of(source: Source) -> str | None:
    """One that does not open with this key may still hold the recording that the key is for."""
    try:
        return source.recording_id()
    except BrokenChainError as error:
        if error.cause not in ("wrong key", "not keyed"):
            raise
    options, source.options = source.options, replace(source.options, key=None)
    try:
        return source.recording_id()
    finally:
        source.options = options


def _listed(sources: list[Source]) -> str:
    shown = ", ".join(f"{_id_of(source)} ({source.name})" for source in sources[:10])
    return shown + (", ..." if len(sources) > 10 else "")


def _without_remains(sources: list[Source], refused: list[Path]) -> list[Source]:
    """A rotated recording is left out whole if one of its files is."""
    if not refused:
        return sources
    sets = set(map(_set_of, refused))
    return [source for source in sources if sets.isdisjoint(map(_set_of, source.files))]


def _set_of(file: Path) -> Path:
    """The name that stands for all files of a rotated recording."""
    with suppress(OSError):
        if fileset.starts_a_chain(file):
            return file
    return fileset.place_of(file.parent / reading_order(file)[0])[0]


def _files_in(
    path: Path, stories: list[Path], recursive: bool | None, skipped: Skipped
) -> Iterator[tuple[Path, Opener]]:
    """`stories` gains the files in a folder that `show` has written."""
    if not path.exists():
        raise MissingFileError("there is no such file or folder", str(path))
    folder, found, earlier = path.is_dir(), False, len(skipped.rows)
    empty, packed = list[str](), list[str]()
    for file in _walk(path, bool(recursive), skipped, set()) if folder else [path]:
        with skipped.if_broken(str(file)):
            if (opener := _opener_for(file)) is not None:
                found = True
                yield file, opener
            elif folder and _is_story(_head(file)):
                stories.append(file)
            # A folder may hold anything else, but a ruined recording must not drop out unseen.
            elif not folder or (file.suffix == ".jsonl" and file.stat().st_size):
                raise _refusal(file)
            elif file.suffix == ".jsonl":  # Its game may only just have started.
                empty.append(str(file))
            elif _PACKED.search(file.name):
                packed.append(str(file))
    notes = [f"Empty, and not read: {some_of(empty)}."] if empty else []
    notes += [f"Compressed, and not read: {some_of(packed)}. Unpack them first."] if packed else []
    skipped.notes += notes
    if folder and not found and len(skipped.rows) == earlier:
        problem = "the folder holds no recording and no span dump"
        if not recursive and any(map(_is_subfolder, path.iterdir())):
            advice = "Name one of them." if recursive is None else "--recursive reads them too."
            problem += f", but it has subfolders. {advice}"
        if notes:
            problem = " ".join([f"{problem.removesuffix('.')}.", *notes])
        raise InvalidInputError(problem, str(path))


def _glance_below(folder: Path) -> Iterator[Path]:
    """Some of the paths in a folder's subfolders, the nearest first. A huge tree is not walked."""
    waiting, left = deque[Path](), _GLANCE_ALL
    with suppress(OSError), os.scandir(folder) as inside:
        waiting += sorted(Path(it) for it in inside if it.is_dir() and it.name[0] != ".")
    while waiting and left > 0:
        left -= 1
        with suppress(OSError), os.scandir(waiting.popleft()) as inside:
            paths = sorted(map(Path, islice(inside, _GLANCE_EACH)))
            left -= len(paths)
            yield from paths
            waiting += filter(_is_subfolder, paths)


def _is_unread(path: Path, read: set[Path]) -> bool:
    """Whether it is the recording of a further game, which that of a rerun is not."""
    with suppress(OSError, InvalidInputError):
        if path.suffix == ".jsonl" and _may_be_input(path) and path.resolve() not in read:
            is_rerun = b'"rerunOf":' in _head(path).partition(b"\n")[0]
            return not is_rerun and _opener_for(path) is not None
    return False


def _walk(folder: Path, recursive: bool, skipped: Skipped, seen: set[Path]) -> Iterator[Path]:
    """A folder's own files, and then its subfolders'. Links are followed, but not in a circle."""
    seen.add(folder.resolve())
    with skipped.if_broken(str(folder)):
        inside = sorted(folder.iterdir(), key=reading_order)
        yield from filter(_may_be_input, inside)
        for each in filter(_is_subfolder, inside if recursive else ()):
            if each.resolve() not in seen:
                yield from _walk(each, recursive, skipped, seen)


def _is_subfolder(path: Path) -> bool:
    return not path.name.startswith(".") and path.is_dir()


def _may_be_input(path: Path) -> bool:
    is_aside = path.name.startswith(".") or ".torn-" in path.suffix
    return path.is_file() and not is_aside and not _is_content(path)


def _is_content(path: Path) -> bool:
    """The name decides here, so that a large folder's files are not opened once more."""
    is_named_so = path.suffix == content_file.SUFFIX and path.is_file()
    return is_named_so and content_file.is_content(path, _head(path))


def _spool(path: Path) -> Path:
    """A pipe can be read only once, so it is copied to a file."""
    folder = tempfile.mkdtemp(prefix="gametrace-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = Path(folder, "standard-input" if str(path) == "-" else "pipe")
    opened = nullcontext(sys.stdin.buffer) if str(path) == "-" else open_to_read(path)
    with opened as stream, copy.open("wb") as target:
        shutil.copyfileobj(stream, target)
    return copy


def _opener_for(path: Path) -> Opener | None:
    """None for a file that is nothing like an input of ours."""
    raw = _head(path)
    if _is_story(raw) or content_file.is_content(path, raw):
        return None
    head = raw.removeprefix(codecs.BOM_UTF8).lstrip()
    for format in _LINE_FORMATS:
        if format.start.match(head):
            if b"}\r{" in head.partition(b"\n")[0]:
                problem = "the lines end in carriage returns alone. Save it with LF or CRLF."
                raise InvalidInputError(problem, str(path), 1)
            return format.open
    # Before the marks, since a protobuf dump holds our lines as they are.
    from otel_gametrace.formats.dumps import looks_like_dump

    if looks_like_dump(raw):
        from otel_gametrace.formats.dumps.recordings import open_dumps

        return open_dumps
    for format in _LINE_FORMATS:
        if format.mark.search(head) and not head.startswith(b"<"):
            if _NOT_LINES.match(head):
                raise InvalidInputError(
                    "the entries have been pretty-printed or put in an array, but a recording has "
                    "one a line. Use the file as it was written.",
                    str(path),
                    1,
                )
            return format.open
    first, number = fileset.place_of(path)
    if number > 1 and fileset.file_of(first, number - 1).is_file():
        return native.FORMAT.open  # Its writer stopped before the first line was whole.
    return None


def _refusal(path: Path) -> InvalidInputError:
    """For a file that has no opener."""
    head = _head(path)
    if not head.removeprefix(codecs.BOM_UTF8).strip():
        problem = "the file is empty; there is nothing to read"
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head[1:4:2] == b"\0\0":
        problem = "the file is UTF-16, as PowerShell's > writes it. Save it as UTF-8, or use --out."
    elif head.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")):
        problem = "the file is compressed, and is no span dump. Unpack it first."
    elif content_file.is_content(path, head):
        problem = "this is the content file of an erasable record. Name the record beside it."
    elif _is_story(head):
        problem = "this is the output of `gametrace show`. Name the recording that it came from."
    else:
        problem = "this is not a recording or a span dump in any format that gametrace reads"
    return InvalidInputError(problem, str(path))


def _is_story(head: bytes) -> bool:
    return bool(_STORY.match(head.removeprefix(codecs.BOM_UTF8))) and b'"sessionId"' in head


def _head(path: Path) -> bytes:
    with open_to_read(path) as stream:
        return stream.read(_HEAD_BYTES)
