"""Spans, from dump files or from a backend, as the recordings that they carry or make.

The Recorder's own SDK spans, which a game's exporter sends, give back its counts and mutations but
no snapshots. Lean spans lack the payloads too, so their mutations do not replay.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.base import ReadOptions, Source
from otel_gametrace.formats.dumps import read_dump
from otel_gametrace.formats.spans import interpreted
from otel_gametrace.journal import imports, kinds
from otel_gametrace.journal.content_file import MISSING, digest_of
from otel_gametrace.journal.disk import open_to_read
from otel_gametrace.journal.entry import Entry, encode_envelope, entry_of
from otel_gametrace.journal.integrity import Integrity, Verdict
from otel_gametrace.journal.lines import Follow
from otel_gametrace.journal.parts import joined
from otel_gametrace.journal.values import dump_value
from otel_gametrace.otlp.carried import SpanPool, rebuild
from otel_gametrace.otlp.foreign import SpanPolicy, span_events, withheld_of
from otel_gametrace.otlp.foreign_policy import withheld_notice


class Remark(NamedTuple):
    """Something that the reader of a dump had to say."""

    path: Path
    message: str
    # Spans are missing from the middle, not just from the end.
    is_hole: bool = False

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class ImportedSpans(Source):
    def __init__(
        self, files: Sequence[Path], options: ReadOptions, pool: SpanPool, remarks: list[Remark]
    ) -> None:
        super().__init__(files, options)
        self._pool, self._remarks = pool, remarks
        self._policy = SpanPolicy(options.classes, options.keep, options.redact)
        self._withheld: set[str] = set()
        if pool.recordings:
            self.anchor = None

    def is_live(self) -> bool:
        return False

    def spans(self) -> Iterator[Entry]:
        """Numbered from 2."""
        batches = self._pool.other_spans()
        events = (event for batch in batches for event in span_events(batch, self._policy))
        for sequence, event in enumerate(events, 2):
            if len(self._withheld) < 1000:
                self._withheld.update(withheld_of(event.details))
            entry = entry_of(event, event.encoded, event.timestamp or "")
            entry.sequence, entry.time_ns = sequence, event.time_ns
            yield entry

    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        integrity = self.integrity
        integrity.verdict = Verdict.UNCHAINED
        for remark in self._remarks:
            integrity.warn(str(remark))
            integrity.has_holes |= remark.is_hole
        for last in self.spans():
            if last.sequence == 2:
                opened = imports.opening("spans", self._seed(last), last, **self._policy.header())
                integrity.take_bookkeeping(opened)
                yield opened
            yield last
        integrity.entries = last.sequence - 1
        for remark in self._remarks:
            message = f"Reading the dump: {remark.message}."
            note = {"endOfSource": True, "message": message, "hole": remark.is_hole}
            yield (last := imports.bookkeeping(kinds.NOTE, note, last, last.sequence + 1))
        yield from imports.trailer(last)

    def _seed(self, first: Entry) -> bytes:
        """What the recording's id derives from."""
        if not self.options.with_content:
            return dump_value(self._policy.header()) + encode_envelope(first)
        plain = ImportedSpans(self.files, replace(self.options, with_content=False), self._pool, [])
        return plain._seed(next(plain.spans()))

    def _chain(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        yield from super()._chain(entries)
        if self._withheld:
            self.integrity.warn(withheld_notice(self._withheld, "--capture", "--keep"))


class CarriedSource(Source):
    """One of the recordings whose lines were found in spans."""

    def __init__(
        self,
        files: Sequence[Path],
        options: ReadOptions,
        pool: SpanPool,
        recording_id: str,
        warnings: list[str],
    ) -> None:
        super().__init__(files, options)
        self._lines = pool.recordings[recording_id]
        self._id = recording_id
        self._warnings = warnings
        # Other people's spans in the same dump. They count in its figures, but not in its chain.
        self.other_spans: ImportedSpans | None = None
        if len(pool.recordings) > 1:
            self.anchor = None

    def entries(self, follow: Follow | None = None) -> Iterator[Entry]:
        self.integrity = Integrity()
        own = self._read(follow)
        if self.other_spans is not None:
            own = chain(islice(own, 1), self.other_spans.spans(), own)
        return interpreted(joined(own), self.integrity)

    def carried_recordings(self) -> list[Source]:
        return carried_in(self, rebuild(self._id, self._lines, Integrity(), None))

    def recording_id(self) -> str:
        return self._id

    def is_live(self) -> bool:
        return False

    def add_lines_to(self, pool: SpanPool) -> None:
        """As they arrived: a witness may lack lines, or hold altered ones."""
        pool.recordings[self._id] = self._lines

    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        for warning in self._warnings:
            self.integrity.warn(warning)
        try:
            for entry in rebuild(self._id, self._lines, self.integrity, self.options.key):
                if self.integrity.is_erasable and digest_of(entry):  # Spans carry only the chain.
                    self.integrity.content[MISSING] += 1
                yield entry
        except InvalidInputError as error:
            error.file = error.file or self.name
            raise

    def _chain(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        yield from entries
        if self.other_spans is not None:
            self.integrity.warn(
                "The dump also holds other people's spans, which are no part of this recording. "
                f"--recording {self.other_spans.recording_id()} takes those."
            )


def open_dumps(paths: list[Path], options: ReadOptions) -> Sequence[Source]:
    """The files are one pool of spans: a backend or a Collector may have split a trace."""
    pool, remarks = SpanPool(), list[Remark]()
    for path in paths:
        say, say_hole = (_remarker(remarks, path, is_hole) for is_hole in (False, True))
        with open_to_read(path) as stream:
            pool.add_spans(read_dump(stream, str(path), say, say_hole, say))
    if not pool.spans:
        said = "".join(f" ({remark.message})" for remark in remarks[:1])
        problem = f"there are no spans in it{said}; check what was exported"
        raise InvalidInputError(problem, str(paths[0]))
    warnings = [*map(str, remarks)]
    carried = [CarriedSource(paths, options, pool, each, warnings) for each in pool.recordings]
    if next(pool.other_spans(), None) is None:
        return carried
    others = ImportedSpans(paths, options, pool, remarks)
    if len(carried) == 1 and options.recording_id is None:
        carried[0].other_spans = others
        return carried
    return [*carried, others]


def carried_in(outer: Source, entries: Iterable[Entry]) -> list[Source]:
    """The recordings whose lines are in the spans that `outer` has stored as these `entries`."""
    pool = SpanPool()
    for entry in entries:
        if entry.kind == kinds.SPAN:
            pool.add_stored_span(entry.details())
    carried: list[Source] = []
    for recording_id in pool.recordings:
        carried.append(CarriedSource(outer.files, outer.options, pool, recording_id, []))
        carried[-1].name, carried[-1].anchor = outer.name, None
    return carried


def _remarker(remarks: list[Remark], path: Path, is_hole: bool) -> Callable[[str], None]:
    return lambda message: remarks.append(Remark(path, message, is_hole))
