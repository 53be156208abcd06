"""`query`: SQL over recordings, or over the tables that `convert` has made of them."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from otel_gametrace.errors import GameTraceError, InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.formats.inputs import holds_recordings, matches_of
from otel_gametrace.query.many import Workers
from otel_gametrace.query.overlap import Origin, overlap_warnings
from otel_gametrace.runs.prices import Prices
from otel_gametrace.text import some_of

try:
    import duckdb
    import pyarrow as pa

    from otel_gametrace.query.tables import SCHEMAS, Folder, open_folder, write_tables
except ImportError as error:
    raise GameTraceError(f"SQL needs {error.name}: install otel-gametrace[sql]") from None

# The kinds of statement. A PIVOT first creates a type, or in a later DuckDB is one MULTI.
_ALLOWED = re.compile("(CREATE )*(SELECT|MULTI)")
_UNKNOWN_TOKENS = "input_tokens is null or output_tokens is null"
_SUMS = "SQL's sums leave them out."
_NO_CONTENT = "stand for content that was not captured, or is gone."
# For each table: a part of the names of the columns that may mislead, which rows are meant, and
# when such a row lacks something.
_GAPS = {
    "runs": [
        ("cost", "true", "cost is null", f"runs have an unknown cost. {_SUMS}"),
        ("tokens", "true", "total_tokens is null", f"runs have unknown tokens. {_SUMS}"),
    ],
    "calls": [
        ("cost", "kind = 'model'", "cost is null", f"model calls have no known cost. {_SUMS}"),
        ("tokens", "kind = 'model'", _UNKNOWN_TOKENS, f"model calls have no known tokens. {_SUMS}"),
    ],
    "mutations": [("payload", "true", "payload is null", "mutations have no recorded payload.")],
    "scores": [("value", "true", "value is null", f"scores have no usable value. {_SUMS}")],
    "messages": [("", "true", "parts is null", f"messages {_NO_CONTENT}")],
}
# The groups are the ways to name a label. Text and comments are matched only to pass over them.
_LABEL = re.compile(
    r"""'[^']*'|--.*|\blabels(?:\.(\w+)\b(?!\()|\."([^"]+)"|\s*(?:\[|->>?)\s*'([^'$]+)'(?!'))""",
    re.IGNORECASE,
)


class Answer(NamedTuple):
    """Each of the `rows` has a JSON value for each column."""

    columns: list[str]
    rows: Iterator[list[Any]]
    warnings: list[str]
    # Whether a broken recording was left out, now or when a folder of tables was made.
    is_partial: bool


@contextmanager
def answering(
    sql: str,
    paths: Sequence[Path],
    open_sources: Callable[[list[Path]], list[Source]],
    prices: Prices | None,
    workers: Workers,
) -> Iterator[Answer]:
    """`open_sources` is given those of the `paths` that are no folder of tables."""
    folders, others, warnings = _sorted_out(paths)
    if folders and prices is not None:
        problem = "--prices cannot change tables that are made. Give it to `gametrace convert`."
        raise InvalidInputError(problem, str(folders[0].path))
    with TemporaryDirectory(prefix="gametrace-") as scratch, _connect(scratch) as connection:
        try:
            used = _tables_in(sql, scratch)
            for folder in folders:
                _require(used, folder)
            stored = [folder.path for folder in folders]
            if others or not folders:
                sources = open_sources(others)
                folders.append(write_tables(sources, Path(scratch), prices, workers, used))
            warnings += [warning for folder in folders for warning in folder.warnings]
            _create_views(connection, used, folders)
            if len(folders) > 1:
                warnings += overlap_warnings(_origins(connection, used, folders, stored))
            warnings += _gaps(connection, used, sql)
            result = connection.sql(sql)
            if result is None:
                raise InvalidInputError("the SQL gives no rows; end it with a SELECT")
            if not any("labels" in folder.missing_columns for folder in folders):
                warnings += _absent_labels(connection, used, sql)
            is_partial = any(folder.is_partial for folder in folders)
            warnings = list(dict.fromkeys(warnings))
            yield Answer(_distinct(result.columns), _rows(result), warnings, is_partial)
        except duckdb.Error as error:
            raise InvalidInputError(_explained(error, sql, folders)) from None


def _sorted_out(paths: Sequence[Path]) -> tuple[list[Folder], list[Path], list[str]]:
    """The folders of tables, the other paths, and warnings."""
    folders, others, warnings = {}, [], []
    for path in (match for each in paths for match in matches_of(each) or [each]):
        if path.suffix == ".parquet" and path.is_file():
            raise InvalidInputError("this is one table; name its folder", str(path))
        folder = open_folder(path)
        if folder is not None and holds_recordings(path):
            warnings.append(f"{path} holds recordings, so the tables beside them were not read.")
            folder = None
        if folder is None:
            others.append(path)
        else:
            folders[path.resolve()] = folder
    return list(folders.values()), others, warnings


def _connect(scratch: str) -> duckdb.DuckDBPyConnection:
    """Without further extensions, DuckDB can reach only local files."""
    switches = (
        *("autoinstall_known_extensions", "autoload_known_extensions"),
        *("allow_community_extensions", "python_enable_replacements"),
    )
    spilled = str(Path(scratch, "spilled"))
    connection = duckdb.connect(
        config={**dict.fromkeys(switches, False), "temp_directory": spilled}
    )
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    connection.execute("set lock_configuration = true")
    return connection


def _tables_in(sql: str, scratch: str) -> list[str]:
    """The tables without which the SQL fails. A mistake in it shows before anything is read."""
    if sql != sql.encode(errors="replace").decode():
        raise InvalidInputError("the SQL is not valid Unicode; check the terminal's encoding")
    with _connect(scratch) as connection:
        kinds = [each.type.name for each in connection.extract_statements(sql)]
        if not _ALLOWED.fullmatch(" ".join(kinds)):
            raise InvalidInputError(f"the SQL must be one SELECT. {_listing(sql)}")
        if kinds != ["SELECT"]:  # Its columns may depend on the rows.
            return _named_in(sql)
        _create_views(connection, [], [])
        connection.sql(sql)
        used = []
        for name, schema in SCHEMAS.items():
            connection.unregister(name)
            try:
                connection.sql(sql)
            except duckdb.Error:
                used.append(name)
            connection.register(name, schema.empty_table())
        return used


def _named_in(sql: str) -> list[str]:
    return [name for name in SCHEMAS if re.search(rf"\b{name}\b", sql, re.IGNORECASE)]


def _require(names: list[str], folder: Folder) -> None:
    if missing := [name for name in names if name not in folder.files]:
        raise InvalidInputError(
            f"there is no {missing[0]}.parquet here, only {', '.join(folder.files)}. Query the "
            "recordings, or convert them again.",
            str(folder.path),
        )


def _create_views(
    connection: duckdb.DuckDBPyConnection, used: list[str], folders: list[Folder]
) -> None:
    """A table that is not used is there without rows, so that SHOW TABLES lists it."""
    missing = {column for folder in folders for column in folder.missing_columns}
    for name, schema in SCHEMAS.items():
        if name not in used:
            connection.register(name, schema.empty_table())
            continue
        columns = [f'"{each}"' for each in schema.names if each not in missing]
        files = [folder.files[name] for folder in folders]
        _read(connection, files).select(", ".join(columns)).create_view(name)


def _read(connection: duckdb.DuckDBPyConnection, files: list[Path]) -> duckdb.DuckDBPyRelation:
    names = [glob.escape(str(file.absolute())) for file in files]
    return connection.read_parquet(names, hive_partitioning=False, union_by_name=True)


def _origins(
    connection: duckdb.DuckDBPyConnection,
    used: list[str],
    folders: list[Folder],
    stored: list[Path],
) -> list[Origin]:
    """The recordings that have rows. Those in a `stored` folder are named with it."""
    origins = set()
    for folder in folders if used else ():
        rerun_of = "null" if "rerun_of" in folder.missing_columns else "rerun_of"
        place = f" in {folder.path}" if folder.path in stored else ""
        rows = _read(connection, [folder.files[name] for name in used])
        for file, *ids in rows.select(f"file, recording_id, {rerun_of}").distinct().fetchall():
            origins.add(Origin(f"{file}{place}", *ids))
    return list(origins)


def _gaps(connection: duckdb.DuckDBPyConnection, used: list[str], sql: str) -> Iterator[str]:
    mentioned = _mentioned(connection, sql)
    for name in used:
        for column, meant, lacking, remark in _GAPS.get(name, ()):
            if mentioned is not None and column not in mentioned:
                continue
            counting = f"select count(*) filter ({lacking}), count(*) from {name} where {meant}"
            ((count, total),) = connection.execute(counting).fetchall()
            if count:
                yield f"{count:,} of {total:,} {remark}"


def _mentioned(connection: duckdb.DuckDBPyConnection, sql: str) -> str | None:
    """Text with the name of each column that the SQL may use, or None if it may use any.

    The plan has the columns that are read without being named. But it lacks those that DuckDB
    answers from a file's statistics, which SQL can reach by a pattern or by their position.
    """
    if re.search(r"columns|pivot|summarize|query|#", sql, re.I):
        return None
    try:
        ((_, plan),) = connection.execute(f"explain (format json) {sql}").fetchall()
    except duckdb.Error:
        return None
    return f"{sql} {plan}".lower()


def _absent_labels(
    connection: duckdb.DuckDBPyConnection, used: list[str], sql: str
) -> Iterator[str]:
    named = {"".join(groups) for groups in _LABEL.findall(sql)} - {""}
    if named and used:
        keys = (f"select distinct unnest(map_keys(labels)) from {name}" for name in used)
        known = {key for (key,) in connection.execute(" union ".join(keys)).fetchall()}
        there = f" The labels are {some_of(sorted(known))}." if known else ""
        for label in sorted(named - known):
            yield f"No row has the label '{label}', so it is null.{there}"


def _distinct(columns: list[str]) -> list[str]:
    """A join may give two columns one name, of which a JSON object could hold only one."""
    names: list[str] = []
    for column in columns:
        name, number = column, 0
        while name in names or (number and name in columns):
            name = f"{column}_{(number := number + 1)}"
        names.append(name)
    return names


def _rows(result: duckdb.DuckDBPyRelation) -> Iterator[list[Any]]:
    """DuckDB writes each of its types as JSON. NaN and Infinity become text."""
    cells = (f"to_json(#{number + 1}) as c{number}" for number in range(len(result.columns)))
    decode = json.JSONDecoder(parse_constant=str).decode
    try:
        with pa.RecordBatchReader.from_stream(result.select(", ".join(cells))) as batches:
            for some in (it.slice(at, 1000) for it in batches for at in range(0, len(it), 1000)):
                for row in zip(*some.to_pydict().values(), strict=True):
                    yield [None if cell is None else decode(cell) for cell in row]
    except (pa.ArrowException, OSError) as error:  # DuckDB's own, as Arrow passes it on.
        raise duckdb.Error(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"a result is no JSON ({error}); cast it to text") from None


def _explained(error: duckdb.Error, sql: str, folders: list[Folder]) -> str:
    said = " ".join(re.split(r"\n+LINE \d+:", str(error))[0].split())
    for folder in folders:
        for column in sorted(folder.missing_columns):
            if column in said.partition("Candidate")[0].lower():
                problem = f"these tables were written without {column}"
                return f"{folder.path}: {problem}. Convert the recordings again."
    if "extension" in said:  # Its own advice is to install one.
        return f"{said.partition('Please try')[0].strip(' .')}. `query` loads no extensions."
    is_about_names = isinstance(error, duckdb.BinderException | duckdb.CatalogException)
    return f"{said}{'' if said[-1] in '.?!' else '.'} {_listing(sql)}" if is_about_names else said


def _listing(sql: str) -> str:
    columns = (f" {name} has {', '.join(SCHEMAS[name].names)}." for name in _named_in(sql))
    return f"The tables are {', '.join(SCHEMAS)}.{''.join(columns)}"
