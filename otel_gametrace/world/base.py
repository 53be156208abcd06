"""What a world is, and how its state is hashed."""

import hashlib
import json
from decimal import Decimal
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from otel_gametrace.errors import MutationRejected
from otel_gametrace.journal.values import dump_plain, dump_value, load_value
from otel_gametrace.runs.commits import Mutation as Mutation


class UnknownMutation(MutationRejected):
    """A built-in world has no adapter for this type of mutation."""


class World(Protocol):
    """Game state. The same class serves the live game and replay."""

    def apply(self, mutation: Mutation) -> None:
        """Apply the `mutation`, or raise MutationRejected and leave the world as it was."""

    def snapshot(self) -> Any:
        """The whole state as JSON values, which later mutations leave untouched."""

    def restore(self, snapshot: Any) -> None:
        """Go back to a `snapshot`."""


def as_read_back(value: object) -> Any:
    """A copy as a record would give it back: tuples become lists, and integer keys text."""
    return load_value(dump_value(value))


def world_hash(snapshot: object) -> str:
    """The SHA-256 of a `snapshot` as canonical JSON, which docs/format.md defines."""
    value = json.loads(dump_value(snapshot), parse_float=_number)
    try:
        canonical = msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:
        canonical = _encode_despite_surrogates(value)
    return hashlib.sha256(canonical).hexdigest()


def _number(text: str) -> Raw:
    """Languages disagree on when to use an exponent and on "3.0", so neither is ever written."""
    if "e" in text:
        text = format(Decimal(text), "f")
    text = text.removesuffix(".0")
    return Raw("0" if text == "-0" else text)


def _encode_despite_surrogates(value: Any) -> bytes:
    encode = _encode_despite_surrogates
    if type(value) is dict:
        return b"{%b}" % b",".join([encode(k) + b":" + encode(value[k]) for k in sorted(value)])
    if type(value) is list:
        return b"[%b]" % b",".join(map(encode, value))
    return bytes(value) if type(value) is Raw else dump_plain(value)
