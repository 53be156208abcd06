"""Signs lines, and finds which entries a key has signed. docs/format.md is the specification.

A signature is over its own line, which holds the hash of the line before. It vouches for the
entries from its `from` up to its own, which are those that its writer wrote. A record is signed
when:
1. each signature that names the key is valid;
2. their stretches leave out no entry;
3. and the entries reach from the record's first to a seal.

That does not show that the writer's clock was right. A bridge's signature says only what it was
sent.
"""

import re
import time

from msgspec import Raw

from otel_gametrace.journal import chain, kinds
from otel_gametrace.journal.chain import BODY_END
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Integrity, Ranges, Verdict, list_ranges
from otel_gametrace.journal.keys import PublicKey, SigningKey

# The key in a header that names the signing key, and the key in details that holds a signature.
SIGNING_KEY_ID = "signingKeyId"
SIGNATURE = "signature"
# No event from a game, a span or an engine can have one of these kinds.
SIGNED_KINDS = frozenset((kinds.SIGNED, kinds.ROTATED, kinds.SEALED))
# A `recording.signed` is never larger than this, and a signature adds less to another entry.
SIGNED_BYTES = 512

# A crash leaves about this much unsigned.
ENTRIES_BETWEEN = 1000
SECONDS_BETWEEN = 5.0

_PURPOSE = b"otel-gametrace signature 1"
_VALUE_END = BODY_END - len('"}},"prevHash":""') - 64
_VALUE_START = _VALUE_END - 128
_FIELD = b'"signature":{"keyId":"%b","from":%d,"value":"%b"}'
_FIELD_END = re.compile(
    rb'"signature":\{"keyId":"([0-9a-f]{16})","from":(-?\d{1,20}),"value":"([0-9a-f]{128})\Z'
)


def signed_bytes(recording_id: str, line: bytes) -> bytes:
    """The purpose, the recording, and the line without its signature's digits and its hash."""
    rest = line[:_VALUE_START] + line[_VALUE_END:BODY_END]
    return b"\n".join((_PURPOSE, recording_id.encode(errors="backslashreplace"), rest))


class Signer:
    """Signs for one writer, which goes on after the entry with this `sequence` and `head`."""

    def __init__(self, key: SigningKey, recording_id: str, sequence: int, head: str) -> None:
        self._key, self._recording_id, self._first = key, recording_id, sequence + 1
        self._count_from(sequence, head)

    def _count_from(self, sequence: int, head: str) -> None:
        # While this is the chain's head, the writer has nothing to sign.
        self.head = head
        self.due_sequence = sequence + ENTRIES_BETWEEN
        self.due_time = time.monotonic() + SECONDS_BETWEEN

    def link(
        self, entry: Entry, sequence: int, prev_hash: str, digest: chain.Digest
    ) -> tuple[bytes, str]:
        """As `chain.link`, with a signature added to the details, which are an object or none."""
        own = bytes(entry.raw_details)[1:-1]
        blank = _FIELD % (self._key.id.encode(), self._first, b"0" * 128)
        entry.raw_details = Raw(b"{%b}" % b",".join(filter(None, (own, blank))))
        line = chain.link(entry, sequence, prev_hash, digest)[0][:-1]
        value = self._key.sign(signed_bytes(self._recording_id, line)).hex().encode()
        line, head = chain.ended(line[:_VALUE_START] + value + line[_VALUE_END:BODY_END], digest)
        self._count_from(sequence, head)
        return line, head


class SignatureCheck:
    """Is given the entries of a record in order, each after the chain's verifier has taken it."""

    def __init__(self, key: PublicKey) -> None:
        self._key = key
        self._first = self._last = self._reached = 0
        self._gaps: Ranges = []
        self._invalid: int | None = None
        self._other_key: str | None = None
        self._has_begun = self._has_signature = False

    def add(self, entry: Entry, integrity: Integrity) -> None:
        if not self._has_begun:
            self._has_begun, self._first, self._reached = True, entry.sequence, entry.sequence - 1
        self._last = entry.sequence
        # Where the hashes have not been checked, a signature says nothing of earlier lines.
        if entry.kind not in SIGNED_KINDS or integrity.needs_key:
            return
        if (found := _FIELD_END.search(entry.line[:_VALUE_END])) is None:
            return
        key_id, first, value = found[1].decode(), int(found[2]), bytes.fromhex(found[3].decode())
        if key_id != self._key.id:
            self._other_key = key_id
        elif self._key.verifies(value, signed_bytes(str(integrity.recording_id), entry.line)):
            if first > self._reached + 1:
                self._gaps.append([self._reached + 1, first - 1])
            self._reached, self._has_signature = entry.sequence, True
        elif self._invalid is None:
            self._invalid = entry.sequence

    @property
    def unsigned(self) -> Ranges:
        """The entries for which the key does not vouch."""
        rest = [[self._reached + 1, self._last]] if self._last > self._reached else []
        return self._gaps + rest

    @property
    def through(self) -> int:
        """The last entry up to which the key vouches for all that were read, or 0."""
        end = self._gaps[0][0] - 1 if self._gaps else self._reached
        return end if self._has_signature and end >= self._first else 0

    def problems(self, verdict: Verdict) -> list[str]:
        """Why the record, whose chain has this verdict, does not count as signed."""
        key = f"key {self._key.id}"
        if self._invalid is not None:  # 1.
            return [
                f"The signature in entry {self._invalid} is not valid: the record was rewritten "
                "at or before that entry, or the signature comes from another record."
            ]
        if not self._has_signature:
            other = f" It names key {self._other_key}." if self._other_key else ""
            return [f"The record has no signature by {key}.{other}"]
        if self.unsigned:  # 2.
            return [
                f"Entries {list_ranges(self.unsigned)} are not signed by {key}. Anyone could have "
                "written them, though a live or crashed writer leaves such entries too."
            ]
        if verdict is Verdict.PARTIAL:  # 3.
            return [f"The record is not signed from its start: it begins at entry {self._first}."]
        if verdict is not Verdict.SEALED:
            return ["The record does not end with a signed seal: it is live, crashed or cut."]
        return []
