"""A recording, written out in another form."""

import heapq
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from otel_gametrace.errors import WriteError
from otel_gametrace.formats.base import Source
from otel_gametrace.formats.native import NativeSource
from otel_gametrace.formats.opengameagent import opengameagent_lines
from otel_gametrace.formats.processes import parallel_map
from otel_gametrace.journal import fileset, kinds
from otel_gametrace.journal.disk import replacing
from otel_gametrace.journal.integrity import Integrity

# A record of this size is converted in partitions, on any number of cores, so that the output is
# the same on all machines.
PARTITIONED_FROM_BYTES = 32 * 1024 * 1024
# Each worker reads the whole record, which is a quarter of the work, so more would gain little.
_PARTITIONS = 4

# A request's place in the output, and its bytes.
_Encoded = tuple[tuple[int, int], bytes]
_Encoder = Callable[[range], Iterator[_Encoded]]


def converted(source: Source, to: str, lean: bool = False, workers: int = 1) -> Iterator[bytes]:
    """`to` is jsonl, opengameagent, otlp-json or otlp-proto."""
    if to == "jsonl":
        return (entry.line + b"\n" for entry in source.stored())
    if to == "opengameagent":
        entries = source.entries()
        return opengameagent_lines(entries, source.integrity.warn)
    is_large = sum(path.stat().st_size for path in source.files) > PARTITIONED_FROM_BYTES
    partitions = _PARTITIONS if is_large and type(source) is NativeSource else 1
    encode = partial(_encode, source, to, lean, partitions)
    workers = min(workers, partitions)
    # Workers would find a live record at different lengths.
    if workers > 1 and source.is_live() is False:
        return _encode_in_parallel(source, encode, workers)
    return (data for _, data in encode(range(partitions)))


def _encode(
    source: Source, to: str, lean: bool, partitions: int, only: range
) -> Iterator[_Encoded]:
    from otel_gametrace.otlp.requests import requests_of, to_otlp_json

    for request in requests_of(source.stored(), lean, partitions, only):
        if to == "otlp-json":
            yield request.order, to_otlp_json(request.message) + b"\n"
        else:  # Framed as by the Collector's file exporter.
            body = request.message.SerializeToString()
            yield request.order, len(body).to_bytes(4) + body


def _encode_in_parallel(source: Source, encode: _Encoder, workers: int) -> Iterator[bytes]:
    """Each worker saves the requests of its partitions to a file, and the files are merged."""
    with tempfile.TemporaryDirectory(prefix="gametrace-") as folder, ExitStack() as files:
        paths = [Path(folder, str(index)) for index in range(workers)]
        save = partial(_save_requests, source, encode, paths)
        source.integrity = parallel_map(save, range(workers), workers)[0]
        saved = [_load_requests(files.enter_context(path.open("rb"))) for path in paths]
        yield from (data for _, data in heapq.merge(*saved))


def _save_requests(source: Source, encode: _Encoder, paths: list[Path], worker: int) -> Integrity:
    with paths[worker].open("wb") as stream:
        for request in encode(range(worker, _PARTITIONS, len(paths))):
            pickle.dump(request, stream)
    return source.integrity


def _load_requests(stream: BinaryIO) -> Iterator[_Encoded]:
    with suppress(EOFError):
        while True:
            yield pickle.load(stream)


def write_record(source: Source, first: Path) -> list[Path]:
    """Write format 1. What was rotated comes back as the same files; none appears on an error."""
    written = [first]
    with ExitStack() as drafts:
        stream = drafts.enter_context(replacing(first))
        rotated = False
        for entry in source.stored():
            if rotated:
                stream.close()
                written.append(fileset.file_of(first, len(written) + 1))
                stream = drafts.enter_context(replacing(written[-1]))
            stream.write(entry.line + b"\n")
            rotated = entry.kind == kinds.ROTATED
        for number, path in fileset.existing_files(first).items():
            if number > len(written):
                raise WriteError(f"{path} would be read as part of {first}; choose another name")
    return written
