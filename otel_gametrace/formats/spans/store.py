"""Entries and spans on disk, in a database that lasts for one reading.

Spans come in any order: children first, one trace over several files, some twice. Sorting them on
disk gives the same result for every order, and leaves memory to hold one run at a time.
"""

from __future__ import annotations

import marshal
import sqlite3
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import astuple

from otel_gametrace.formats.spans.nodes import RUN_ROLES, GameContext, Node
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.values import dump_value
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.runs.facts import Details

# SQLite's integers, with room to step past either end.
EARLIEST, LATEST = -(2**63) + 2**32, 2**63 - 2**32
# Containers round times, so copies of one span may differ in theirs by this much.
SAME_START_NS = 1_000_000

# Two views of one reply end within this time of each other. So many others are compared with it.
_SAME_END_NS = 1_000_000_000
_MAX_REPLIES = 64

# Rows wait in memory until they add up to this, since one insert of many is much cheaper.
_BATCH_BYTES = 256 * 1024
_ROLES = tuple(Role)
# Later versions look for objects that repeat, which takes longer than it saves.
_MARSHAL_VERSION = 2

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -32000;
CREATE TABLE timeline (row INTEGER PRIMARY KEY, segment, place, time, turn, entry);
CREATE TABLE replies (key, end, reply);
CREATE INDEX by_key ON replies (key, end);
"""
_NO_NODES = """
DROP TABLE IF EXISTS copies;
DROP TABLE IF EXISTS nodes;
DROP TABLE IF EXISTS postponed;
CREATE TABLE postponed (trace PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE nodes (trace, span, parent, start, rank, recording, line, since, until, node);
"""
_IS_ROOT = """NOT EXISTS (SELECT 1 FROM nodes p
WHERE p.trace = n.trace AND p.span = n.parent AND p.span != n.span)"""


class StoredNode(Struct):
    """If other spans have the same ids, its children start between `since` and `until`."""

    node: Node
    since: int | None
    until: int | None
    has_children: bool


class SpanIndex:
    def __init__(self) -> None:
        # Without a name, it is a temporary file that nothing else can open.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES + _NO_NODES)
        self._new_entries: list[tuple[object, ...]] = []
        self._new_nodes: list[tuple[object, ...]] = []
        self._new_bytes = self._rows = self.nodes = 0
        # Whether some node may be a run.
        self.has_runs = False

    def close(self) -> None:
        self._db.close()

    def schedule(self, entry: Entry, segment: int, place: int, time: int = 0, turn: int = 0) -> int:
        """Entries come back sorted by the last four arguments. Returns the entry's row."""
        data = _pack_entry(entry)
        self._rows += 1
        self._new_entries.append((self._rows, segment, place, bounded(time), turn, data))
        self._new_bytes += len(data)
        if self._new_bytes > _BATCH_BYTES:
            self._flush()
        return self._rows

    def edit(self, row: int, change: Callable[[Entry, Details], Details]) -> bool:
        """Gives an entry the details that `change` returns. False if it is no longer here."""
        self._flush()
        found = self._db.execute("SELECT entry FROM timeline WHERE rowid=?", (row,)).fetchone()
        if found is not None:
            entry = _unpack_entry(found[0])
            entry.raw_details = Raw(dump_value(change(entry, entry.details())))
            self._db.execute("UPDATE timeline SET entry=? WHERE rowid=?", (_pack_entry(entry), row))
        return found is not None

    def remove(self, row: int) -> bool:
        """Takes an entry out. False if it is no longer here."""
        self._flush()
        return bool(self._db.execute("DELETE FROM timeline WHERE rowid=?", (row,)).rowcount)

    def timeline(self, before: tuple[int, int] | None = None) -> Iterator[Entry]:
        """Yields the entries in order. With a segment and a place, it takes out those before it."""
        self._flush()
        # With an index, the sort need not move the entries themselves.
        self._db.execute(
            "CREATE INDEX IF NOT EXISTS by_time ON timeline (segment, place, time, turn)"
        )
        rows = "FROM timeline WHERE (segment, place) < (?, ?)" if before else "FROM timeline"
        query = f"SELECT entry {rows} ORDER BY segment, place, time, turn, rowid"
        for (data,) in self._db.execute(query, before or ()):
            yield _unpack_entry(data)
        if before:
            self._db.execute(f"DELETE {rows}", before)

    def add_reply(self, key: str, end_ns: int, reply: tuple[Any, ...]) -> None:
        row = (_key(key), bounded(end_ns), marshal.dumps(reply))
        self._db.execute("INSERT INTO replies VALUES (?,?,?)", row)

    def replies_near(self, key: str, end_ns: int) -> list[tuple[Any, ...]]:
        """What `add_reply` was given under this key, for about this time."""
        query = """SELECT reply FROM replies WHERE key=? AND end BETWEEN ? AND ?
            ORDER BY end DESC LIMIT ?"""
        window = (bounded(end_ns) - _SAME_END_NS, bounded(end_ns) + _SAME_END_NS)
        rows = self._db.execute(query, (_key(key), *window, _MAX_REPLIES))
        return [marshal.loads(data) for (data,) in rows]

    def clear_nodes(self) -> None:
        self._db.executescript(_NO_NODES)
        self.nodes, self.has_runs = 0, False

    def add(self, node: Node, recording_id: str | None = None) -> None:
        rank = 0 if node.own else 1 if node.end_ns is not None else 2
        ids = (_key(node.trace_id), _key(node.span_id), _key(node.parent_id))
        place = (bounded(node.start_ns), rank, _key(recording_id), node.row)
        self._new_nodes.append((*ids, *place, _pack_node(node)))
        self.nodes += 1
        self.has_runs |= node.role in RUN_ROLES

    def forget_spans_of(self, recording_id: str) -> None:
        self._flush()
        theirs, values = "FROM nodes WHERE recording=?", (_key(recording_id),)
        self._db.execute(f"DELETE FROM timeline WHERE rowid IN (SELECT line {theirs})", values)
        self.nodes -= self._db.execute(f"DELETE {theirs}", values).rowcount

    def drop_copies(self) -> int:
        """Leave one node for each span. Returns how many different spans had another's ids."""
        self._flush()
        db, reused = self._db, 0
        db.executescript(
            """CREATE INDEX by_id ON nodes (trace, span, start, rank, line);
            CREATE TABLE copies AS SELECT trace, span, start, rank, line, nodes.rowid AS id
            FROM nodes JOIN (SELECT trace, span FROM nodes GROUP BY 1, 2 HAVING count(*) > 1)
            USING (trace, span) ORDER BY 1, 2, 3"""
        )
        for _, rows in groupby(db.execute("SELECT * FROM copies"), lambda row: row[:2]):
            reused += self._keep_distinct([_Copy(*row[2:]) for row in rows]) - 1
        db.execute("CREATE INDEX by_parent ON nodes (trace, parent, start)")
        return reused

    def postpone(self, trace_id: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO postponed VALUES (?)", (_key(trace_id),))

    def roots(self, postponed: bool) -> Iterator[StoredNode]:
        """The nodes whose parent is not here, trace by trace: of all traces, or the `postponed`."""
        traces = "trace IN postponed AND " if postponed else ""
        return self._found(f"{traces}{_IS_ROOT} ORDER BY trace, parent, start, rowid")

    def broken_traces(self) -> int:
        """Counts the traces with several tops. A whole one has one, which may be missing here."""
        query = f"""SELECT count(*) FROM (SELECT 1 FROM nodes n WHERE rank > 0 AND {_IS_ROOT}
            GROUP BY trace HAVING count(DISTINCT coalesce(parent, '')) > 1)"""
        return int(self._db.execute(query).fetchone()[0])

    def children(self, of: StoredNode) -> Iterator[StoredNode]:
        if not of.has_children:
            return iter(())
        return self._found(
            "trace=? AND parent=? AND start >= ? AND start < ? AND span != parent ORDER BY start",
            _key(of.node.trace_id),
            _key(of.node.span_id),
            EARLIEST if of.since is None else of.since,
            LATEST + 1 if of.until is None else of.until,
        )

    def _found(self, condition: str, *values: object) -> Iterator[StoredNode]:
        query = f"""SELECT node, since, until,
            EXISTS (SELECT 1 FROM nodes c WHERE c.trace = n.trace AND c.parent = n.span)
            FROM nodes n WHERE {condition}"""
        for data, since, until, has_children in self._db.execute(query, values):
            yield StoredNode(_unpack_node(data), since, until, has_children)

    def _flush(self) -> None:
        self._db.executemany("INSERT INTO timeline VALUES (?,?,?,?,?,?)", self._new_entries)
        self._db.executemany(
            "INSERT INTO nodes VALUES (?,?,?,?,?,?,?,NULL,NULL,?)", self._new_nodes
        )
        self._new_entries, self._new_nodes, self._new_bytes = [], [], 0

    def _keep_distinct(self, copies: list[_Copy]) -> int:
        """Keeps the best copy of each span: an own entry, or else its end, or else its start."""
        has_own = any(copy.rank == 0 for copy in copies)
        spans = [[copies[0]]]
        for before, copy in pairwise(copies):
            if not has_own and copy.start - before.start > SAME_START_NS:
                spans.append([])
            spans[-1].append(copy)
        borders = [None, *(same[0].start - SAME_START_NS for same in spans[1:]), None]
        for same, window in zip(spans, pairwise(borders), strict=True):
            best, *others = sorted(same, key=lambda copy: (copy.rank, copy.id))
            if len(spans) > 1:
                update = "UPDATE nodes SET since=?, until=? WHERE rowid=?"
                self._db.execute(update, (*window, best.id))
            for copy in others:
                self.nodes -= 1
                self._db.execute("DELETE FROM nodes WHERE rowid=?", (copy.id,))
                if copy.rank:
                    self._db.execute("DELETE FROM timeline WHERE rowid=?", (copy.line,))
        return len(spans)


class _Copy(NamedTuple):
    start: int
    rank: int
    line: int | None
    id: int


# marshal takes any text and any number as they are, and is several times as fast as pickle.
def _pack_entry(entry: Entry) -> bytes:
    """Leaves out the entry's line, which analysis does not need."""
    return marshal.dumps(astuple(entry)[:-1], _MARSHAL_VERSION)


def _unpack_entry(data: bytes) -> Entry:
    entry = Entry(*marshal.loads(data))
    entry.raw_details = Raw(entry.raw_details)  # marshal has stored it as bytes.
    return entry


def _pack_node(node: Node) -> bytes:
    fields = (_ROLES.index(node.role), tuple(node.context), astuple(node)[2:])
    return marshal.dumps(fields, _MARSHAL_VERSION)


def _unpack_node(data: bytes) -> Node:
    role, context, rest = marshal.loads(data)
    return Node(_ROLES[role], GameContext._make(context), *rest)


def bounded(time_ns: int) -> int:
    return time_ns if EARLIEST < time_ns < LATEST else max(EARLIEST, min(time_ns, LATEST))


def _key(text: str | None) -> str | None:
    """Escapes text that is not ASCII, since SQLite refuses a lone surrogate."""
    return text if text is None or text.isascii() else ascii(text)
