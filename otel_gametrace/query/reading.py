"""Takes a recording's entries to a RunReader: in one pass, or in chunks on several cores.

The result is the same either way. Each worker counts the runs that its chunk holds completely, and
hands back the entries of the work that crosses the chunk's boundaries, to be read together. If
that work could have changed what a worker counted, the recording is read in one pass after all.
"""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

from otel_gametrace.formats import Source
from otel_gametrace.formats.chunks import has_chunks, in_chunks
from otel_gametrace.formats.opengameagent import OpenGameAgentSource
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, ends_open_work
from otel_gametrace.journal.values import dump_value
from otel_gametrace.runs import facts
from otel_gametrace.runs.assembler import CALL_KINDS
from otel_gametrace.runs.figures import RunFigures
from otel_gametrace.runs.model import Identity, Part, Run, WorldChange, derived_ids, identity_of
from otel_gametrace.runs.prices import Prices
from otel_gametrace.runs.totals import RunReader, Totals, Watcher

_Reader = TypeVar("_Reader", bound=RunReader)


class Result(ABC):
    """What a command makes of a recording, or of a chunk of it.

    With `watchers`, runs are measured in full. `prices` give a cost to the calls that have none.
    """

    def __init__(self, watchers: Sequence[Watcher] = (), prices: Prices | None = None) -> None:
        self.watchers, self._prices = watchers, prices
        self.totals = Totals()
        # These warnings are about the files. Those about the figures are added in the JSON.
        self.warnings: list[str] = []
        self.has_holes = False
        # The recording's name and id.
        self.recording: tuple[str, str | None] = ("", None)

    def reader(self, make: Callable[..., _Reader]) -> _Reader:
        """A new reader from `make`, which is a subclass of RunReader or takes its arguments."""
        return make(self._prices, self.watchers)

    @abstractmethod
    def take(self, entries: Iterable[Entry], reader: RunReader) -> None:
        """Note what needs no pairing, and hand the entries on to the reader."""

    def extend(self, later: Self) -> None:
        """Add the result for the next chunk of the same recording."""
        self.totals.merge(later.totals)
        self.has_holes |= later.has_holes

    def conclude(self, source: Source) -> Self:
        """Note what reading has shown about the recording."""
        self.warnings += source.integrity.warnings
        self.recording = (source.name, source.integrity.recording_id)
        self.has_holes = source.integrity.has_holes
        return self

    def named_warnings(self) -> list[str]:
        name = self.recording[0]
        return [each if name in each else f"{name}: {each}" for each in self.warnings]


_Result = TypeVar("_Result", bound=Result)


def read_runs(source: Source, new: Callable[[], _Result], workers: int = 1) -> _Result:
    """`new` makes an empty result. With more `workers` than one, it must pickle."""
    if workers > 1 and (result := _read_in_chunks(source, new, workers)) is not None:
        return result
    result = new()
    if scattered := _read(result, source.entries(), RunReader).scattered:
        _read(result := new(), source.entries(), partial(_SortingReader, scattered))
    return result


def finished_work(
    source: Source, prices: Prices | None = None, watchers: Sequence[Watcher] = ()
) -> Iterator[tuple[Run, RunFigures] | WorldChange]:
    """Each run with its figures, and each mutation outside any run, as it becomes final.

    `watchers` are told what is read on the way, such as each score.
    """
    from otel_gametrace.content.repeats import restored  # `summarize` starts sooner without it.

    queue = _Queue()
    reader = RunReader(prices, [queue, *watchers])
    with source.named_in_errors():
        if type(source) is OpenGameAgentSource:  # What has been yielded cannot be read again.
            first = RunReader()
            deque(map(first.add, source.entries()), maxlen=0)
            reader = _SortingReader(first.scattered, prices, [queue, *watchers])
        for entry in restored(source.entries()):
            reader.add(entry)
            while queue.ready:
                yield queue.ready.popleft()
        reader.finish()
    yield from queue.ready


class _Queue(Watcher):
    def __init__(self) -> None:
        self.ready: deque[tuple[Run, RunFigures] | WorldChange] = deque()

    def part(self, part: Part) -> None:
        if type(part) is WorldChange and not part.in_run:
            self.ready.append(part)

    def run(self, run: Run, figures: RunFigures) -> None:
        self.ready.append((run, figures))


def _read(result: Result, entries: Iterable[Entry], make: Callable[..., _Reader]) -> _Reader:
    reader = result.reader(make)
    result.take(entries, reader)
    reader.finish()
    result.totals = reader.totals
    return reader


class _SortingReader(RunReader):
    """OpenGameAgent promises no order of lines, and sorts what it reads.

    Sorting needs memory, so we do it only for the `scattered` runs, which have shown the need.
    """

    def __init__(self, scattered: set[Identity], *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._unsorted, self._held = scattered, list[Entry]()

    def add(self, entry: Entry) -> Part | None:
        if identity_of(entry) not in self._unsorted:
            return super().add(entry)
        self._held.append(entry)
        self.assembler.latest_run = None
        return None

    def finish(self) -> None:
        for entry in sorted(self._held, key=lambda it: (it.time_ns, it.source_sequence)):
            super().add(entry)
        super().finish()


class _Boundary(NamedTuple):
    """The entries that a worker could not count, and the ids of the work that it did count."""

    crossing: list[Entry]
    identities: set[Identity]
    operation_ids: set[str | None]
    # The runs with a derived trace id, each with the sequence and the time that it came from.
    derived: list[tuple[RunFigures, int, str]]


class _ChunkReader(RunReader):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.boundary, self.last_sequence = _Boundary([], set(), set(), []), 0
        # The entries of each open run and mutation. A run's mutations share its list.
        self._entries: defaultdict[Part, list[Entry]] = defaultdict(list)
        self._crossing = [self.boundary.crossing]

    def finish(self) -> None:
        super().finish()
        self.boundary.crossing.extend(chain(*self._crossing[1:]))
        self.boundary.crossing.sort(key=lambda entry: entry.sequence)

    def add(self, entry: Entry) -> Part | None:
        """A chunk's watchers take only runs and scores, so none is shown the entry."""
        assembler, labels, is_first = self.assembler, self.assembler.labels, not self.last_sequence
        owner, self.last_sequence = assembler.add(entry), entry.sequence
        is_new_header = assembler.labels is not labels and not is_first
        if is_new_header and self.in_full and dump_value(assembler.labels) != dump_value(labels):
            raise ValueError("later chunks would not know this launch's labels")
        if (holder := assembler.latest_run or owner) is not None:
            entries = self._entries[holder]
            entries.append(entry)
            if (
                type(owner) is WorldChange
                and self._entries.setdefault(owner, entries) is not entries
            ):
                raise ValueError("a mutation and its outcome are in different runs")
        elif entry.input_id or entry.kind in _SHARED or ends_open_work(entry):
            self.boundary.crossing.append(entry)
        else:
            self._take_entry_outside(entry)
        if assembler.finished:
            self._take_finished()
        return owner

    def _take_run(self, run: Run) -> None:
        entries, first = self._entries.pop(run), run.first
        if first.kind != kinds.INPUT_RECEIVED or run.unfinished or not run.is_settled:
            self._crossing.append(entries)
            return
        figures = self._count(run)
        self.boundary.identities.add(identity_of(first))
        if self.in_full and not first.trace_id:
            self.boundary.derived.append((figures, first.sequence, first.timestamp))

    def _take_change_outside(self, change: WorldChange) -> None:
        if change.unfinished or change.first.input_id:
            self._crossing.append(self._entries.pop(change))
        else:
            super()._take_change_outside(change)

    def _count_change(self, change: WorldChange) -> None:
        super()._count_change(change)
        del self._entries[change]
        if change.opened.get("generatedId") is not True:
            self.boundary.operation_ids.add(change.operation_id)


# Outside any run, these still matter to work that may lie in another chunk.
_SHARED = CALL_KINDS | {kinds.OUTCOME, kinds.SNAPSHOT}


def _read_chunk(
    new: Callable[[], _Result], opened: Entry, entries: Iterator[Entry]
) -> tuple[_Result, _Boundary, int]:
    result = new()
    reader = _read(result, chain([opened], entries), _ChunkReader)
    return result, reader.boundary, reader.last_sequence


def _read_in_chunks(source: Source, new: Callable[[], _Result], workers: int) -> _Result | None:
    if not has_chunks(source):
        return None
    opened = next(source.entries())
    chunks = in_chunks(source, partial(_read_chunk, new, opened), workers)
    if chunks is None or _interfere([boundary for _, boundary, _ in chunks]):
        return None
    whole, crossing = new(), new()
    reader = crossing.reader(RunReader)
    reader.add(opened)
    # An import's entries are numbered anew in each chunk, and its trace ids come from the numbers.
    before, renumber = 0, type(source) is OpenGameAgentSource
    for result, boundary, last_sequence in chunks:
        for figures, sequence, time in boundary.derived if renumber else ():
            start = Entry(before + sequence, "", timestamp=time)
            figures.trace_id = derived_ids(reader.assembler.recording_id, start)[0]
        for entry in boundary.crossing:
            entry.sequence += before
            reader.add(entry)
        before += last_sequence - opened.sequence if renumber else 0
        whole.extend(result)
    reader.finish()
    crossing.totals = reader.totals
    whole.extend(crossing)
    return None if reader.scattered else whole


def _interfere(boundaries: list[_Boundary]) -> bool:
    """Whether what one worker counted shares a run or an operation id with other work."""
    identities = set[Identity]().union(*(each.identities for each in boundaries))
    ids = set[str | None]().union(*(each.operation_ids for each in boundaries))
    if len(ids) < sum(len(each.operation_ids) for each in boundaries):
        return True
    return any(
        identity_of(entry) in identities
        or (
            entry.kind in (kinds.MUTATION, kinds.OUTCOME)
            and facts.text(entry.details().get("operationId")) in ids
        )
        for each in boundaries
        for entry in each.crossing
    )
