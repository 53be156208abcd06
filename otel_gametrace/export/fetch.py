"""A recording as a backend holds it, with what the user should know if that is not all of it.

A record that was appended to has a seal in its middle, and looks whole if all after that seal is
missing. Of two branches, `--until` can get the earlier one, but the later cannot be fetched whole.

With a recording id, other recordings cost nothing. From Jaeger 2.12's memory store on two cores,
100 runs took about a second and 55 MiB, with or without 200 MB beside them (medians of three).
"""

from collections.abc import Iterator

from otel_gametrace.errors import BackendError, BrokenChainError, InvalidInputError
from otel_gametrace.export.searching import LATEST, Backend
from otel_gametrace.formats import ReadOptions
from otel_gametrace.formats.dumps.recordings import CarriedSource
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Verdict
from otel_gametrace.journal.lines import Follow
from otel_gametrace.otlp.carried import SpanPool

_MAX_DOUBTS = 10
_OTHERS = "Not every trace was read, so it may hold others; --since and --until narrow the search."


class FetchedSource(CarriedSource):
    """Without a recording id in `options`, the backend must hold just one recording."""

    def __init__(self, backend: Backend, options: ReadOptions) -> None:
        wanted = [options.recording_id] if options.recording_id else backend.recording_ids()
        pool = SpanPool()
        if len(wanted) == 1:
            pool.add_spans(backend.spans(wanted[0]))
        doubts = list(dict.fromkeys(backend.doubts))
        if more := doubts[_MAX_DOUBTS:]:
            doubts[_MAX_DOUBTS:] = [f"{len(more):,} more answers were not whole."]
        if len(wanted) != 1 or wanted[0] not in pool.recordings:
            if pool.spans:
                problem = f"{backend.name} sent only lean spans of that recording, without lines."
            else:
                held = ", ".join(backend.recording_ids() if options.recording_id else wanted)
                problem = f"Name one of {backend.name}'s recordings with --recording."
                problem += f" It has: {held or 'none'}."
                problem += f" {_OTHERS}" if backend.may_hold_others else ""
            raise BackendError(" ".join([problem, *doubts, _searched(backend)]))
        if backend.may_hold_others and not options.recording_id:
            doubts.append(f"Took {wanted[0]}, the only recording seen in {backend.name}. {_OTHERS}")
        super().__init__([], options, pool, wanted[0], doubts)
        self.name, self._backend = backend.name, backend

    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        backend = self._backend
        try:
            yield from super()._read(follow)
        except InvalidInputError as error:
            if not isinstance(error, BrokenChainError):
                error.problem += f" {_searched(backend)}"
            elif error.cause == "edited" and backend.if_altered:
                error.problem += f" {backend.if_altered}"
            raise
        if self.integrity.verdict is not Verdict.SEALED:
            self.integrity.warn(f"This is not a whole recording. {_searched(backend)}")
        elif backend.until is not None:
            self.integrity.warn(f"A recording can go on after a seal. {_searched(backend)}")


def _searched(backend: Backend) -> str:
    if (backend.window.end - backend.window.start + 1) * backend.unit > LATEST:
        return f"{backend.name} was searched over all time."
    return (
        f"{backend.name} was searched {backend.describe(backend.window)}; "
        f"widen that with --since and --until. {backend.if_missing}"
    ).rstrip()
