"""`verify`, `summarize`, `perf` and `query` as functions. Each returns its command's JSON."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import cast

from otel_gametrace.errors import explaining_file_errors
from otel_gametrace.formats import Paths, ReadOptions, Skipped, Source, open_sources
from otel_gametrace.journal.chain import key_bytes
from otel_gametrace.journal.keys import Pem
from otel_gametrace.query import many
from otel_gametrace.query.many import Workers
from otel_gametrace.results import PerfResult, Row, SummaryResult, VerifyResult
from otel_gametrace.runs.prices import load_prices

# A JSON file, or its content.
Document = str | os.PathLike[str] | Mapping[str, object]


@explaining_file_errors()
def verify(
    paths: Paths,
    *,
    key: str | bytes | None = None,
    allow_open: bool = False,
    expect_head: str | None = None,
    against: Paths | None = None,
    public_key: Pem | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> VerifyResult:
    """Check a recording's chain. A broken one is a result, with `passed` false, and no error.

    `allow_open` passes a sound record that has no seal.
    `expect_head` is the hash that the last entry must have. `against` is a copy that someone else
    keeps, such as a backend's dump, which must hold the same entries. With `public_key`, a PEM
    file or its content, only a record that this key signed from its start to its seal passes.
    The other arguments are as in `summarize`.
    """
    copies = () if against is None else sources_at(against, None, recursive)
    skipped = Skipped(skip_broken)
    report = many.verify_sources(
        sources_at(paths, key, recursive, skipped),
        Workers(skipped=skipped),
        allow_open=allow_open,
        expect_head=expect_head,
        against=copies,
        public_key=public_key,
    )
    return cast(VerifyResult, skipped.noted_in(report))


@explaining_file_errors()
def summarize(
    paths: Paths,
    *,
    key: str | bytes | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> SummaryResult:
    """Count runs, calls, errors, tokens and cost.

    `paths` is a file, a folder, or several of them, whose results are merged. `key` is the secret
    of a keyed record. `recursive` also reads subfolders. With `skip_broken`, a recording that
    cannot be read is left out, and listed under `skipped`.
    """
    skipped = Skipped(skip_broken)
    sources = sources_at(paths, key, recursive, skipped)
    summary = many.summarize_sources(sources, Workers(skipped=skipped))
    return cast(SummaryResult, skipped.noted_in(summary.to_json()))


@explaining_file_errors()
def perf(
    paths: Paths,
    *,
    prices: Document | None = None,
    key: str | bytes | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> PerfResult:
    """Where the time, the tokens and the money went.

    `prices` is a price list, its file or "public", for the calls that have no cost of their own.
    The other arguments are as in `summarize`.
    """
    listed = None if prices is None else load_prices(prices)
    skipped = Skipped(skip_broken)
    sources = sources_at(paths, key, recursive, skipped)
    performance = many.perf_sources(sources, listed, Workers(skipped=skipped))
    return cast(PerfResult, skipped.noted_in(performance.to_json()))


def sql(
    statement: str,
    paths: Paths,
    *,
    prices: Document | None = None,
    key: str | bytes | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> list[Row]:
    """The rows that `gametrace query` prints. What it warns of, this gives to `warnings.warn`.

    `statement` is a SELECT. `paths` may also be folders from `gametrace convert --to parquet`. The
    other arguments are as in `perf`.
    """
    from otel_gametrace.query.sql import answering

    listed, skipped = None if prices is None else load_prices(prices), Skipped(skip_broken)
    reading = ReadOptions(key_bytes(key), with_content=True)
    opener = partial(open_sources, options=reading, recursive=recursive, skipped=skipped)
    named = [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
    with (
        explaining_file_errors(),
        answering(statement, named, opener, listed, Workers(skipped=skipped)) as answer,
    ):
        rows = [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]
    for message in answer.warnings:
        warnings.warn(message, stacklevel=2)
    return rows


def sources_at(
    paths: Paths, key: str | bytes | None, recursive: bool = False, skipped: Skipped | None = None
) -> list[Source]:
    return open_sources(paths, ReadOptions(key_bytes(key)), recursive, skipped)
