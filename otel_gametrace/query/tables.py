"""Recordings as a folder of Parquet tables, for `query`, DuckDB or Spark.

Each recording's rows first go to parts of its own, wherever it is read. They join the tables only
once it has been verified to its end.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.journal.content_file import PRESENT
from otel_gametrace.journal.disk import replacing
from otel_gametrace.otlp.anyvalue import valid_text
from otel_gametrace.query.many import Workers
from otel_gametrace.query.overlap import Origin, origin_of, overlap_warnings
from otel_gametrace.query.rows import TOKENS, RowReader
from otel_gametrace.results import Row
from otel_gametrace.runs.prices import Prices, price_notes
from otel_gametrace.text import some_of

_ROWS_IN_A_GROUP, _BYTES_IN_A_GROUP = 20_000, 32 * 1024 * 1024
_ROWS_IN_A_BATCH = 2000
# The key in each file's metadata, under which it says what it was made of.
_ABOUT = b"gametrace"
_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_SHARED = {
    **dict.fromkeys(("recording_id", "file", "trace_id", "span_id", "parent_span_id"), _TEXT),
    **dict.fromkeys(("session_id", "actor_id", "input_id", "timeline_id"), _TEXT),
    **dict.fromkeys(("tick", "sequence"), _WHOLE),
    "started_at": pa.timestamp("us", "UTC"),  # Spark takes nothing finer.
}
_WORK = {"duration_ms": _REAL, "unfinished": _FLAG, "error": _TEXT}
_COLUMNS = {
    "runs": {
        **_WORK,
        **dict.fromkeys(("status", "route"), _TEXT),
        **dict.fromkeys(("model_calls", "tool_calls", "total_tokens"), _WHOLE),
        **dict.fromkeys(("cost", "first_response_ms"), _REAL),
    },
    "calls": {
        **_WORK,
        **dict.fromkeys(("kind", "provider", "model", "tool", "failure_category"), _TEXT),
        **dict.fromkeys(TOKENS, _WHOLE),
        **dict.fromkeys(("cost", "first_token_ms"), _REAL),
    },
    "mutations": _WORK
    | dict.fromkeys(("operation_id", "type", "status", "tool", "payload"), _TEXT),
    "events": dict.fromkeys(("kind", "details"), _TEXT),
    "scores": {"name": _TEXT, "value": _REAL},
    "messages": {"kind": _TEXT, "position": _WHOLE}
    | dict.fromkeys(("model", "role", "text", "parts"), _TEXT),
}
# Older tables lack these columns.
_LATER = {"labels": pa.map_(_TEXT, _TEXT), "rerun_of": _TEXT, "launch": _WHOLE}
SCHEMAS = {name: pa.schema(_SHARED | columns | _LATER) for name, columns in _COLUMNS.items()}


class Folder(NamedTuple):
    """The tables in a folder, and the warnings that were given when they were made."""

    path: Path
    files: dict[str, Path]
    warnings: list[str]
    missing_columns: frozenset[str] = frozenset()
    # Whether `--skip-broken` left a recording out of them.
    is_partial: bool = False


def write_tables(
    sources: Sequence[Source],
    folder: Path,
    prices: Prices | None = None,
    workers: Workers | None = None,
    names: Collection[str] = tuple(SCHEMAS),
) -> Folder:
    workers, files = workers or Workers(), {name: folder / f"{name}.parquet" for name in names}
    files_by_warning: defaultdict[str, list[str]] = defaultdict(list)
    origins = []
    digest = hashlib.sha256()
    with ExitStack() as stack:
        scratch = stack.enter_context(TemporaryDirectory(prefix="gametrace-"))
        tables = {}
        for name, file in files.items():
            tables[name] = _Table(name, stack.enter_context(replacing(file)))
            stack.callback(tables[name].close)
        work = partial(_read, tuple(names), prices, None if workers.scheduler else scratch)
        for source, read in workers.stream(work, sources):
            for name, part in read.parts.items():
                tables[name].take(part)
            origins.append(read.origin)
            for warning in read.warnings:
                files_by_warning[warning].append(source.name)
            digest.update(f"{read.origin.recording_id} {read.entries}".encode(errors="replace"))
        warnings = [
            *workers.skipped.warnings(),
            *overlap_warnings(origins),
            *(
                text if names[0] in text else f"{some_of(names)}: {text}"
                for text, names in files_by_warning.items()
            ),
            *price_notes(prices),
        ]
        is_partial = bool(workers.skipped.rows)
        about = {"recordings": digest.hexdigest(), "warnings": warnings, "partial": is_partial}
        for table in tables.values():
            table.about = about
    return Folder(folder, files, warnings, is_partial=is_partial)


def open_folder(path: Path) -> Folder | None:
    """None if there is no table in it."""
    files = {name: file for name in SCHEMAS if (file := path / f"{name}.parquet").is_file()}
    if not files:
        return None
    found = set()
    for name, file in files.items():
        try:
            with pq.ParquetFile(file) as opened:
                schema, about = opened.schema_arrow, (opened.metadata.metadata or {}).get(_ABOUT)
        except (ValueError, OSError) as error:
            problem = f"this is no readable Parquet file ({error}). Convert the recordings again."
            raise InvalidInputError(problem, str(file)) from None
        types = dict(zip(schema.names, schema.types, strict=True))
        for column, wanted in (_SHARED | _COLUMNS[name]).items():
            if types.get(column) != wanted:
                problem = f"this is no table of `gametrace convert`: it has no {wanted} {column}"
                raise InvalidInputError(problem, str(file))
        found.add((about, frozenset(_LATER.keys() - types.keys())))
    if len(found) > 1:
        problem = "these tables were not written together. Convert the recordings again."
        raise InvalidInputError(problem, str(path))
    ((about, missing),) = found
    said = json.loads(about or "{}")
    warnings = [f"When {path} was made: {it}" for it in said.get("warnings", ())]
    return Folder(path, files, warnings, missing, said.get("partial", False))


class _Read(NamedTuple):
    """A part is an Arrow stream: a temporary file, or from a cluster its bytes."""

    parts: dict[str, Path | bytes]
    warnings: list[str]
    origin: Origin
    entries: int


def _read(
    names: Collection[str], prices: Prices | None, scratch: str | None, source: Source
) -> _Read:
    folder = Path(mkdtemp(dir=scratch)) if scratch else None
    with ExitStack() as stack:
        parts = {name: _Part(name, folder, stack) for name in names}
        warnings = RowReader(source, names, lambda name, row: parts[name].add(row)).read(prices)
        for part in parts.values():
            part.flush()
    written = {
        name: folder / name if folder else part.sink.getvalue().to_pybytes()
        for name, part in parts.items()
        if part.sink is not None
    }
    if source.options.without_erasable and source.integrity.content[PRESENT]:
        warnings.append("The tables have no erasable content. That stays in the .content files.")
    return _Read(written, warnings, origin_of(source), source.integrity.entries)


class _Part:
    """Opens its file at the first row, and leaves it to `stack` to close it."""

    def __init__(self, name: str, folder: Path | None, stack: ExitStack) -> None:
        self._schema, self._path, self._stack = SCHEMAS[name], folder and folder / name, stack
        self.sink: Any = None
        self._rows: list[Row] = []
        self._bytes = 0

    def add(self, row: Row) -> None:
        self._rows.append(row)
        self._bytes += len(row.get("payload") or row.get("details") or row.get("parts") or "")
        if len(self._rows) == _ROWS_IN_A_BATCH or self._bytes > _BYTES_IN_A_GROUP:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        if self.sink is None:
            enter, options = self._stack.enter_context, pa.ipc.IpcWriteOptions(compression="zstd")
            self.sink = enter(self._path.open("wb")) if self._path else pa.BufferOutputStream()
            self._writer = enter(pa.ipc.new_stream(self.sink, self._schema, options=options))
        try:
            batch = pa.RecordBatch.from_pylist(self._rows, self._schema)
        except (ValueError, OverflowError):
            rows = [{key: _storable(it) for key, it in row.items()} for row in self._rows]
            batch = pa.RecordBatch.from_pylist(rows, self._schema)
        self._writer.write_batch(batch)
        self._rows, self._bytes = [], 0


def _storable(value: object) -> object:
    if type(value) is str:
        return valid_text(value)
    return None if type(value) is int and not -(2**63) <= value < 2**63 else value


class _Table:
    """Gathers the parts, however small, into row groups of a useful size."""

    def __init__(self, name: str, stream: BinaryIO) -> None:
        self.about: Row = {}
        self._schema = SCHEMAS[name]
        self._writer = pq.ParquetWriter(stream, self._schema, compression="zstd")
        self._batches: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def take(self, part: Path | bytes) -> None:
        if isinstance(part, bytes):
            self._add(pa.ipc.open_stream(part))
            return
        with part.open("rb") as stream:
            self._add(pa.ipc.open_stream(stream))
        part.unlink()

    def close(self) -> None:
        self._flush()
        self._writer.add_key_value_metadata({_ABOUT: json.dumps(self.about)})
        self._writer.close()

    def _add(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._batches.append(batch)
            self._rows += batch.num_rows
            # A batch takes room for its many buffers, even if it has one row.
            self._bytes += batch.nbytes + 32 * 1024
            if self._rows >= _ROWS_IN_A_GROUP or self._bytes > _BYTES_IN_A_GROUP:
                self._flush()

    def _flush(self) -> None:
        if self._batches:
            self._writer.write_table(pa.Table.from_batches(self._batches, self._schema))
        self._batches, self._rows, self._bytes = [], 0, 0
