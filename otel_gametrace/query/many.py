"""`verify`, `summarize` and `perf` over any number of recordings, with their results merged.

They are read in this process, on this machine's cores, or on a Dask cluster.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

from otel_gametrace.errors import (
    BackendError,
    GameTraceError,
    InvalidInputError,
    explaining_file_errors,
)
from otel_gametrace.formats import Skipped, Source
from otel_gametrace.formats.processes import cores, parallel_map
from otel_gametrace.journal.keys import Pem, PublicKey

if TYPE_CHECKING:
    from otel_gametrace.query.perf import Performance
    from otel_gametrace.query.summary import Summary
    from otel_gametrace.runs.prices import Prices

# With less to read than this, starting processes takes longer than it saves.
_PARALLEL_FROM_BYTES = 8 * 1024 * 1024

_Result = TypeVar("_Result")
_WORST_FIRST = "broken derived unchained torn partial unsealed intact sealed"


def summarize_sources(sources: Sequence[Source], workers: Workers) -> Summary:
    from otel_gametrace.query.summary import Summary, summarize_source

    parts = workers.map(partial(summarize_source, workers=workers.each(sources)), sources)
    if len(sources) == 1:
        return parts[0]
    whole = Summary()
    for part in parts:
        whole.merge(part)
    return whole


def perf_sources(sources: Sequence[Source], prices: Prices | None, workers: Workers) -> Performance:
    from otel_gametrace.query.perf import Performance, perf_source

    parts = workers.map(partial(perf_source, prices=prices, workers=workers.each(sources)), sources)
    if len(sources) > 1:
        for part in parts:
            part.warnings = part.named_warnings()
            for run in part.runs:
                run.file = part.recording[0]
    return reduce(Performance.merge, parts)


def verify_sources(
    sources: Sequence[Source],
    workers: Workers,
    *,
    allow_open: bool = False,
    expect_head: str | None = None,
    against: Sequence[Source] = (),
    public_key: Pem | None = None,
) -> dict[str, Any]:
    """Several recordings get the worst of their verdicts, and `recordings` has each report."""
    from otel_gametrace.query.verification import verify_source

    if expect_head is not None and len(sources) > 1:
        raise InvalidInputError(f"--expect-head is for one recording, and here are {len(sources)}")
    work = partial(
        verify_source,
        allow_open=allow_open,
        expect_head=expect_head,
        against=against,
        public_key=None if public_key is None else PublicKey.load(public_key),
        workers=workers.each(sources),
    )
    done = dict((Workers(skipped=workers.skipped) if against else workers).stream(work, sources))
    if len(sources) == 1:
        return done[sources[0]]
    reports = [{"file": source.name} | report for source, report in done.items()]
    worst = min(reports, key=lambda report: _WORST_FIRST.split().index(report["verdict"]))

    def named(key: str) -> list[str]:
        return [
            text if it["file"] in text else f"{it['file']}: {text}"
            for it in reports
            for text in it[key]
        ]

    signatures = {}
    if public_key is not None:
        signatures = {"signed": all(it["signed"] for it in reports), "signedThrough": None}
    return {
        "verdict": worst["verdict"],
        "recordingId": None,
        "entries": sum(report["entries"] for report in reports),
        "head": None,
        **{key: worst[key] for key in ("firstBadLine", "firstBadFile", "cause")},
        **signatures,
        "passed": all(report["passed"] for report in reports),
        "problems": named("problems"),
        "warnings": named("warnings"),
        "recordings": reports,
    }


@dataclass(frozen=True)
class Workers:
    """`count` is the number of processes; None is every core, if there is enough to do.

    `skipped` takes the recordings that cannot be read, if it allows that.
    """

    count: int | None = 1
    scheduler: str | None = None
    skipped: Skipped = field(default_factory=Skipped)

    def each(self, sources: Sequence[Source]) -> int:
        """How many processes each of these recordings may use for its own chunks."""
        return (self.count or cores()) if len(sources) == 1 and self.scheduler is None else 1

    def map(self, work: Callable[[Source], _Result], sources: Sequence[Source]) -> list[_Result]:
        """The results, in the order of the sources wherever they were worked out."""
        return [result for _, result in self.stream(work, sources)]

    def stream(
        self, work: Callable[[Source], _Result], sources: Sequence[Source]
    ) -> Iterator[tuple[Source, _Result]]:
        """As `map`, but each with its source, and from a cluster one at a time."""
        attempt, count = partial(_attempt, work, self.skipped.allowed), 0
        is_serial = self.scheduler is None and (len(sources) == 1 or self.count == 1)
        movable = dict.fromkeys(() if is_serial else filter(_can_move, sources))
        with closing(self._elsewhere(attempt, list(movable))) as done:
            for source in sources:
                result = next(done) if source in movable else attempt(source)
                if isinstance(result, InvalidInputError):
                    self.skipped.add(source.name, result)
                else:
                    count += 1
                    yield source, result
            # A scheduler that cannot be reached is an error even if it had no work.
            next(done, None)
        self.skipped.require(count)

    def _elsewhere(
        self, work: Callable[[Source], _Result], sources: list[Source]
    ) -> Generator[_Result, None, None]:
        if self.scheduler is not None:
            yield from _on_cluster(self.scheduler, work, sources)
            return
        files = (file for source in sources for file in source.files)
        size = sum(file.stat().st_size for file in files if file.exists())
        count = self.count or (cores() if size > _PARALLEL_FROM_BYTES else 1)
        yield from parallel_map(work, sources, count)


def _attempt(
    work: Callable[[Source], _Result], may_skip: bool, source: Source
) -> _Result | InvalidInputError:
    try:
        with explaining_file_errors(), source.named_in_errors():
            return work(source)
    except InvalidInputError as error:
        if not may_skip:
            raise
        return error.with_traceback(None)


def _can_move(source: Source) -> bool:
    """Whether another process can open it. Pipes and dumps are read through temporary files."""
    try:
        return source.anchor is not None and bool(pickle.dumps(source))
    except TypeError:
        return False


def _on_cluster(
    address: str, work: Callable[[Source], _Result], sources: list[Source]
) -> Iterator[_Result]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise GameTraceError("--scheduler needs Dask: install otel-gametrace[dask]") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise BackendError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
            futures = deque(client.map(work, sources, pure=False))
            while futures:  # The cluster forgets a result once we drop its future.
                yield futures.popleft().result()
        except (FileNotFoundError, ImportError, KilledWorker, TimeoutError) as error:
            raise BackendError(
                f"the cluster could not do the work ({error}). It needs workers that have this "
                "version of otel-gametrace, and that see the files under the same paths."
            ) from None
