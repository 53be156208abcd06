"""Checks the lines of a format 1 record, in order. It does no I/O.

A line is accepted when:
1. it is an entry in UTF-8 JSON;
2. its `hash` is the digest of its stored bytes, under the algorithm that the record opened with;
3. its `sequence` is one more than the last line's, and its `prevHash` is that line's `hash`;
4. and, if it is the first, it is a `recording.opened` that this version and this key can check.
"""

from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import NoReturn

import msgspec

from otel_gametrace.errors import BrokenChainError, InvalidInputError
from otel_gametrace.journal import chain, kinds
from otel_gametrace.journal.chain import BODY_END
from otel_gametrace.journal.entry import Entry, decode_despite_surrogates
from otel_gametrace.journal.integrity import Integrity, Verdict, describe_range
from otel_gametrace.journal.timestamps import check_times, parse_time, parse_times

_decode = msgspec.json.Decoder(Entry).decode
_BODY = slice(BODY_END)
_RESTORE = "Restore the file from a copy, or from a backend with `gametrace fetch`."


def parse_line(line: bytes) -> Entry:
    """Step 1 alone."""
    try:
        if not line.isascii():
            line.decode()
        try:
            entry = _decode(line)
        except (ValueError, RecursionError):
            entry = decode_despite_surrogates(line, Entry)
        entry.time_ns = parse_time(entry.timestamp)
    except ValueError as error:
        problem = f"the line is no longer an entry ({error}): it was edited or cut. {_RESTORE}"
        raise BrokenChainError(problem) from None
    entry.line = line
    return entry


def parse_lines(lines: list[bytes]) -> Iterable[Entry]:
    """`parse_line` of each. A bad line raises only when its turn comes."""
    try:
        entries = _decode_all(lines)
        times = parse_times([entry.timestamp for entry in entries])
    except (ValueError, RecursionError):
        return map(parse_line, lines)
    for entry, line, time_ns in zip(entries, lines, times, strict=True):
        entry.line, entry.time_ns = line, time_ns
    return entries


def _decode_all(lines: list[bytes]) -> list[Entry]:
    for line in filterfalse(bytes.isascii, lines):
        line.decode()  # msgspec does not look at the text of raw details.
    return list(map(_decode, lines))


class ChainVerifier:
    """Its errors have no file or line; the caller knows those."""

    def __init__(self, integrity: Integrity, key: bytes | None) -> None:
        self._integrity = integrity
        self._key = key
        self._digest: chain.Digest | None = chain.digest_for(key)
        self._first_sequence = 1
        self.last: Entry | None = None

    def check(self, line: bytes) -> Entry:
        return self.accept(parse_line(line))

    def accept(self, entry: Entry) -> Entry:
        """Steps 2 to 4."""
        last = self.last
        if last is None:
            self._begin(entry)
        else:
            digest = self._digest
            if digest is not None and digest(entry.line[_BODY]) != entry.hash:  # 2.
                _refuse_hash(entry)
            if entry.sequence != last.sequence + 1 or entry.prev_hash != last.hash:  # 3.
                _refuse_link(entry, last)
        # `in` rules most entries out in a third of the time that `startswith` takes.
        if kinds.BOOKKEEPING in entry.kind and entry.kind.startswith(kinds.BOOKKEEPING):
            self._integrity.take_bookkeeping(entry)
        self.last = entry
        return entry

    def skim(self, lines: list[bytes]) -> bool:
        """`check` of each, for a caller that wants no entries: their times are not worked out.

        False if it has taken none, since a line does not parse; `check` then finds out which.
        """
        try:
            entries = _decode_all(lines)
            check_times([entry.timestamp for entry in entries])
        except (ValueError, RecursionError):
            return False
        accept = self.accept
        for entry, line in zip(entries, lines, strict=True):
            entry.line = line
            accept(entry)
        return True

    def check_hash(self, entry: Entry) -> None:
        """Step 2 alone."""
        digest = self._digest
        if digest is not None and digest(entry.line[_BODY]) != entry.hash:
            _refuse_hash(entry)

    def count(self) -> None:
        """Report how far the record was sound."""
        if self.last is not None:
            self._integrity.entries = self.last.sequence - self._first_sequence + 1
            self._integrity.head = self.last.hash

    def conclude(self, torn: bool = False) -> None:
        """Give the verdict, after the last line."""
        self.count()
        integrity = self._integrity
        sealed = self.last is not None and self.last.kind == kinds.SEALED
        if not sealed and not torn:
            integrity.warn("The record has no seal: it is live, crashed or shortened.")
        if "derivedFrom" in integrity.header:
            integrity.verdict = Verdict.DERIVED
        elif self._first_sequence > 1:
            integrity.verdict = Verdict.PARTIAL
            integrity.warn(
                f"The record lacks its oldest files, up to entry {self._first_sequence}."
            )
        elif torn:
            integrity.verdict = Verdict.TORN
        else:
            integrity.verdict = Verdict.SEALED if sealed else Verdict.UNSEALED

    def _begin(self, entry: Entry) -> None:  # 4.
        if entry.kind != kinds.OPENED:
            if entry.sequence == 1:
                self.check_hash(entry)
            problem = f"the record starts at entry {entry.sequence}, without its recording.opened."
            raise BrokenChainError(f"{problem} {_RESTORE}", cause="missing")
        header = entry.details()
        self.choose_digest(header)
        self.check_hash(entry)
        if header.get("formatVersion") != chain.FORMAT_VERSION:
            version = header.get("formatVersion")
            raise InvalidInputError(f"the record has format {version!r}; upgrade otel-gametrace")
        if (entry.sequence == 1) != (entry.prev_hash == chain.FIRST_PREV_HASH):
            raise BrokenChainError(f"the first entry has a wrong prevHash. {_RESTORE}")
        self._first_sequence = entry.sequence

    def choose_digest(self, header: Mapping[str, object]) -> None:
        """Hold the key against the algorithm and key id that a header names."""
        keyed, key_id = header.get("algorithm") == chain.HMAC_SHA256, header.get("keyId")
        if self._key is None and keyed:
            self._digest = None
            self._integrity.needs_key = True
            self._integrity.warn(
                "The record is keyed and no key was given, so an edited entry would go unnoticed. "
                "Give --key-file or GAMETRACE_KEY."
            )
        elif self._key is not None and not keyed:
            # Otherwise anyone could rewrite a keyed record as a plain one.
            problem = "a key was given, but the record is not keyed. If it never was, give no key."
            raise BrokenChainError(problem, cause="not keyed")
        elif self._key is not None and key_id != chain.key_id(self._key):
            given = chain.key_id(self._key)
            problem = f"wrong key: the record names key {key_id}, and the one given is {given}."
            raise BrokenChainError(problem, cause="wrong key")


def _refuse_hash(entry: Entry) -> NoReturn:
    problem = f"entry {entry.sequence} was edited: it does not match its hash. {_RESTORE}"
    raise BrokenChainError(problem)


def _refuse_link(entry: Entry, last: Entry) -> NoReturn:
    expected = last.sequence + 1
    if entry.sequence > expected:
        cause, problem = "missing", f"{describe_range(expected, entry.sequence - 1)} missing."
    elif entry.sequence < expected:
        cause, problem = "repeated", f"entry {entry.sequence} comes again after {last.sequence}."
    else:
        cause = "edited"
        problem = f"entry {expected} does not link to the one before: one of them was replaced."
    raise BrokenChainError(f"{problem} {_RESTORE}", cause=cause)
