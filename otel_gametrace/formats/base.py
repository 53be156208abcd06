"""What every input looks like once it is open."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.spans import interpreted
from otel_gametrace.journal import chain, kinds
from otel_gametrace.journal.entry import Entry, UnreadableDetails
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.lines import Follow
from otel_gametrace.journal.parts import joined

if TYPE_CHECKING:
    from otel_gametrace.otlp.carried import SpanPool


@dataclass(frozen=True)
class ReadOptions:
    key: bytes | None = None
    # Picks one of the recordings in a dump or a folder.
    recording_id: str | None = None
    # For inputs that other tools wrote: the classes of content, and the attributes, that are kept.
    capture: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # Whether credentials are taken out of what is let in.
    redact: bool = True
    # For a reader that stores and sends nothing: all content is let in, and ids stay as they are.
    with_content: bool = False
    # Whether `stored` gives erasable content too, so that it reaches the spans that are sent.
    send_erasable: bool = False
    # Whether `entries` leaves it out, for a copy that is made of those.
    without_erasable: bool = False

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes of content that the entries of another tool's input get."""
        return ("all",) if self.with_content else self.capture


class Source(ABC):
    """One recording, in any format that we read. It can be read any number of times."""

    # Whether the reader itself notices that its file has been cut or replaced while it follows.
    notices_replacement = False
    # The saved outputs of `show` that lay in the folders which were opened with it.
    passed_over: Sequence[Path] = ()

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.files = list(files)
        self.options = options
        self.name = str(self.files[0]) if self.files else ""
        # The path beside which export keeps its cursors; None if the files will not last.
        self.anchor: Path | None = self.files[0] if self.files else None
        # What the latest reading has shown so far.
        self.integrity = Integrity()

    def entries(self, follow: Follow | None = None) -> Iterator[Entry]:
        """What happened, for analysis. These entries need not have a `line` or a `hash`.

        Other people's spans come with the lifecycle entries that they stand for, each under its
        span's `sequence`. With `follow`, each of their runs comes once it is complete. Without, the
        rest of the file is read first, since it may hold a span that belongs to any run.
        """
        self.integrity = Integrity()
        return interpreted(joined(self._read(follow)), self.integrity)

    def stored(self, follow: Follow | None = None) -> Iterator[Entry]:
        """The recording in format 1, each entry with its line."""
        self.integrity = Integrity()
        return self._chain(self._read(follow))

    def whole(self, follow: Follow | None = None) -> Iterator[Entry]:
        """As `stored`, but the details also have the content that is kept beside the record."""
        return self.stored(follow)

    def verify(self) -> Integrity:
        """Checks the whole chain, and raises BrokenChainError if it is broken."""
        self.read_through()
        return self.integrity

    def read_through(self) -> None:
        """Reads to the end, so that any error comes before output that cannot be taken back."""
        self.integrity = Integrity()
        deque(self._read(None), maxlen=0)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """A context manager that adds this source's file name to an error about its details."""
        try:
            yield
        except UnreadableDetails as error:
            error.file = error.file or self.name
            raise

    def recording_id(self) -> str | None:
        """Finds the recording's id, for which only the first entry is read."""
        next(self.stored(), None)
        return self.integrity.recording_id

    def is_live(self) -> bool | None:
        """Whether a writer has it open. None if that cannot be told, for want of a lock."""
        return None

    def growing(self) -> Source:
        """The same recording, opened so that it takes in the files that rotation adds later."""
        raise InvalidInputError("a span dump cannot be followed; leave out --follow", self.name)

    def add_lines_to(self, pool: SpanPool) -> None:
        """Adds the lines that this input holds to `pool`, for `verify --against` to compare."""
        for entry in self.stored():
            pool.lines_of(str(self.integrity.recording_id)).add(entry.sequence, entry.line)
            if entry.kind == kinds.SPAN:
                pool.add_stored_span(entry.details())

    def carried_recordings(self) -> list[Source]:
        """The recordings inside this one. A bridge stores spans that carry a game's lines."""
        return []

    @abstractmethod
    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        """Entries numbered in order, from a `recording.opened` on, filling in `integrity`."""

    def _chain(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        return chain.chained(entries)


class Format(NamedTuple):
    """How to know a kind of file by its content, and how to open files of that kind."""

    # Matches at the first byte of a sound file.
    start: re.Pattern[bytes]
    # Found anywhere near the start of a file that was damaged or saved in another form.
    mark: re.Pattern[bytes]
    open: Callable[[list[Path], ReadOptions], Sequence[Source]]
