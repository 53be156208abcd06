"""The hash chain of format 1, free of files and clocks. docs/format.md is its specification."""

import hashlib
import hmac
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.journal.entry import Entry, encode_envelope
from otel_gametrace.journal.lines import MAX_LINE_BYTES

FORMAT_VERSION = 1
FIRST_PREV_HASH = "0" * 64
# Counted from a line's end: where the bytes that are hashed stop, and the hash's own field begins.
BODY_END = -(len(',"hash":""}') + 64)
SHA256 = "sha256"
HMAC_SHA256 = "hmac-sha256"

Digest = Callable[[bytes], str]


def key_bytes(key: str | bytes | None) -> bytes | None:
    if key is not None and not key:
        raise ValueError("the key is empty; give a secret, or no key for a plain SHA-256 chain")
    return key.encode("utf-8", "surrogateescape") if isinstance(key, str) else key


def digest_for(key: bytes | None) -> Digest:
    if key is None:
        sha256 = hashlib.sha256
        return lambda data: sha256(data).hexdigest()
    keyed = hmac.new(key, digestmod="sha256")

    def digest(data: bytes) -> str:
        state = keyed.copy()
        state.update(data)
        return state.hexdigest()

    return digest


def key_id(key: bytes) -> str:
    """A public name for a key, so that a wrong key is not mistaken for an edited file."""
    return digest_for(key)(b"otel-gametrace key id")[:16]


def chain_header(recording_id: str, key: bytes | None = None) -> dict[str, object]:
    """The details that every `recording.opened` and `recording.resumed` begins with."""
    header: dict[str, object] = {"formatVersion": FORMAT_VERSION, "recordingId": recording_id}
    if key is None:
        return header | {"algorithm": SHA256}
    return header | {"algorithm": HMAC_SHA256, "keyId": key_id(key)}


def link(entry: Entry, sequence: int, prev_hash: str, digest: Digest) -> tuple[bytes, str]:
    """Give a fresh entry its place. Returns its line, with the newline, and its hash."""
    entry.sequence = sequence
    entry.prev_hash = prev_hash
    line_hash = digest(body := encode_envelope(entry)[:-1])
    return body + f',"hash":"{line_hash}"}}\n'.encode(), line_hash  # `ended`, without the call.


def ended(body: bytes, digest: Digest) -> tuple[bytes, str]:
    """The line that begins with `body` and ends with its hash and a newline, and that hash."""
    line_hash = digest(body)
    return body + f',"hash":"{line_hash}"}}\n'.encode(), line_hash


def chained(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Put entries into a new SHA-256 chain, numbered from 1."""
    digest = digest_for(None)
    head = FIRST_PREV_HASH
    for sequence, entry in enumerate(entries, 1):
        linked = replace(entry, hash="", time_ns=0, line=b"")
        line, head = link(linked, sequence, head, digest)
        if len(line) > MAX_LINE_BYTES:
            raise InvalidInputError(f"entry {sequence} would be over the line limit of 10 MiB")
        linked.hash, linked.time_ns, linked.line = head, entry.time_ns, line[:-1]
        yield linked
