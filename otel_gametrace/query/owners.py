"""Works out which sessions and labels each entry of a record belongs to, for `erase`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.formats.spans.nodes import node_of
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Verdict
from otel_gametrace.otlp import conventions
from otel_gametrace.runs.facts import Details, section, text
from otel_gametrace.runs.model import Identity, identity_of, run_keys

# A trace id and a span id. None in place of the second stands for the whole trace.
SpanKey = tuple[str | None, str | None]
# A key and a value as it is typed. None in place of the second stands for one that is not wanted.
Label = tuple[str, str | None]


class Owner(NamedTuple):
    """The sessions that an entry is in, and its labels whose keys are wanted."""

    sessions: frozenset[str] = frozenset()
    labels: frozenset[Label] = frozenset()
    # Whether it may have more labels, in an entry that the record lacks.
    is_cut_off: bool = False


class Owners:
    """Works out whose each entry is.

    A span is in the session that the game has stated for it or for the nearest span around it, or
    else in those that a framework has. A span with neither is in the sessions of the spans that
    are nearest to it, since it may repeat their content. The same goes for a run's labels.
    Labels in span attributes hold for the span and for those inside it, and the innermost win.
    """

    def __init__(self, labels: Sequence[tuple[str, str]]) -> None:
        self._labels = labels
        # What the start of each run says of its labels.
        self._runs: dict[Hashable, Owner] = {}
        self._parents: dict[SpanKey, SpanKey] = {}
        self._stated: dict[SpanKey, Owner] = {}
        self._by_framework: dict[SpanKey, str] = {}
        # The labels on each span or run that has any, and those on its resource.
        self._on_spans: dict[SpanKey, frozenset[Label]] = {}
        self._on_resources: dict[SpanKey, frozenset[Label]] = {}
        self._below: defaultdict[SpanKey, set[Owner]] | None = None

    def add_carried(self, carried: Source) -> None:
        """Takes in the runs of a game whose spans a bridge has stored, with their lines."""
        starts = []
        with suppress(InvalidInputError):  # The runs that were not read then count as cut off.
            for entry in carried.stored():
                if entry.kind == kinds.INPUT_RECEIVED:
                    own = section(entry.details(), "labels")
                    keys = run_keys(entry.trace_id, identity_of(entry))
                    starts.append((keys, section(carried.integrity.header, "labels"), own))
        # Where lines are missing, the latest header may be that of an earlier launch.
        has_holes = carried.integrity.verdict is Verdict.DERIVED
        for keys, of_launch, own in starts:
            labels = self._picked(own if has_holes else of_launch | own)
            self._runs |= dict.fromkeys(keys, Owner(labels=labels, is_cut_off=has_holes))

    def add(self, entry: Entry, details: Details, header: Details) -> Owner:
        """What the entry itself says of its owner."""
        key, parent = (entry.trace_id, entry.span_id), (entry.trace_id, entry.parent_span_id)
        identity: Identity = identity_of(entry)
        is_ours = entry.kind not in kinds.FOREIGN or details.get("scope") == conventions.SCOPE
        if entry.kind in kinds.FOREIGN:
            node = node_of(entry, details)
            identity = node.context.session_id, node.context.actor_id, node.context.input_id
            if node.session is not None:
                self._by_framework[key] = node.session
            if labels := self._picked(node.labels):
                self._on_spans[key] = labels
            if labels := self._picked(node.resource_labels):
                self._on_resources[key] = labels
        elif entry.kind == kinds.INPUT_RECEIVED:
            started = Owner(labels=self._picked(section(details, "labels")))
            self._runs |= dict.fromkeys(run_keys(entry.trace_id, identity), started)
            if started.labels and entry.span_id is not None:
                self._on_spans[key] = started.labels
            if caller := section(details, "caller"):
                parent = text(caller.get("traceId")), text(caller.get("spanId"))
        sessions = frozenset(filter(None, identity[:1]))
        runs = map(self._runs.get, run_keys(entry.trace_id, identity))
        run = next(filter(None, runs), Owner(is_cut_off=is_ours and identity[2] is not None))
        of_launch = self._picked(section(header, "labels"))
        owner = Owner(sessions, _on_top(of_launch, run.labels), run.is_cut_off)
        if entry.span_id is not None and entry.kind in _STARTS:
            self._parents[key] = parent
            if sessions:
                self._stated[key] = owner
        return owner

    def of_span(self, key: SpanKey, own: Owner) -> Owner:
        """Call it once all entries have been added."""
        if (found := self._from_around(key, own)).sessions:
            return found
        if self._below is None:
            self._below = defaultdict(set)
            for each in self._stated.keys() | self._by_framework.keys():
                owner = self._from_around(each, Owner())
                for above in self._path(each):
                    self._below[above].add(owner)
        near = next(filter(None, map(self._below.get, self._path(key))), ())
        sessions = own.sessions.union(*(each.sessions for each in near))
        labels = found.labels.union(*(each.labels for each in near))
        return Owner(sessions, labels, any(each.is_cut_off for each in (own, *near)))

    def _from_around(self, key: SpanKey, own: Owner) -> Owner:
        path = self._path(key)
        stated = next(filter(None, map(self._stated.get, path)), None)
        named = frozenset(filter(None, map(self._by_framework.get, path)))
        owner = stated or own._replace(sessions=named)
        layers = (self._on_spans.get(each, frozenset()) for each in reversed(path))
        labels = _on_top(owner.labels, self._on_resources.get(key, frozenset()))
        return owner._replace(labels=reduce(_on_top, layers, labels))

    def _path(self, key: SpanKey) -> list[SpanKey]:
        """A span, each that is around it, and at last their trace."""
        path = {key: None}
        while (key := self._parents.get(key, (key[0], None))) not in path:
            path[key] = None
        return list(path)

    def _picked(self, labels: Details) -> frozenset[Label]:
        return frozenset(
            (key, typed if _is_same(labels[key], typed) else None)
            for key, typed in self._labels
            if key in labels
        )


# The first entries of the work that spans may lie in.
_STARTS = kinds.FOREIGN | {kinds.INPUT_RECEIVED, kinds.MODEL_REQUESTED, kinds.TOOL_STARTED}


def _on_top(lower: frozenset[Label], upper: frozenset[Label]) -> frozenset[Label]:
    return upper.union(it for it in lower if it[0] not in dict(upper))


def _is_same(label: object, typed: str) -> bool:
    """On the command line, a number or a truth value is text too."""
    if type(label) is bool:
        return typed.lower() == str(label).lower()
    return typed == str(label) or (type(label) is float and f"{typed}.0" == str(label))
