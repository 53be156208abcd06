"""Python values to and from OTLP's `AnyValue`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
    from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

    KeyValues = RepeatedCompositeFieldContainer[KeyValue]

# Protobuf parsers stop at 100 nested messages, and each level of a map takes three.
MAX_VALUE_DEPTH = 30


def to_python(value: AnyValue) -> object:
    """A str, bool, int, float, bytes, list or dict; None for a value that is not set."""
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [to_python(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return attributes_of(value.kvlist_value.values)
    return None if kind is None else getattr(value, kind)


def attributes_of(key_values: Iterable[KeyValue]) -> dict[str, object]:
    """Attributes as a dict. Of a key that repeats, the last value counts."""
    return {pair.key: to_python(pair.value) for pair in key_values}


def valid_text(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which protobuf refuses."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fill_attributes(key_values: KeyValues, mapping: Mapping[Any, object], depth: int = 0) -> None:
    """Append the items of `mapping`, each stored as by `fill_value`."""
    add = key_values.add
    for key, python in mapping.items():
        pair = add()
        try:
            pair.key = key
        except (TypeError, ValueError):
            pair.key = valid_text(str(key))
        if type(python) is str and python.isascii():  # As most are.
            pair.value.string_value = python
        else:
            fill_value(pair.value, python, depth)


def fill_value(value: AnyValue, python: object, depth: int = 0) -> None:
    """Store `python` in an empty `value`.

    What OTLP has no room for becomes text: an integer past 64 bits, an object of another type,
    and (as JSON) whatever is nested deeper than `MAX_VALUE_DEPTH`.
    """
    if isinstance(python, str):
        try:
            value.string_value = python
        except ValueError:
            value.string_value = valid_text(python)
    elif isinstance(python, bool):
        value.bool_value = python
    elif isinstance(python, int) and -(2**63) <= python < 2**63:
        value.int_value = python
    elif isinstance(python, float):
        value.double_value = python
    elif python is None:
        value.SetInParent()
    elif isinstance(python, bytes | bytearray):
        value.bytes_value = bytes(python)
    elif not isinstance(python, list | tuple | Mapping):
        value.string_value = valid_text(str(python))
    elif depth >= MAX_VALUE_DEPTH:
        value.string_value = json.dumps(python, separators=(",", ":"), default=str)
    elif isinstance(python, Mapping):
        value.kvlist_value.SetInParent()
        fill_attributes(value.kvlist_value.values, python, depth + 1)
    else:
        value.array_value.SetInParent()
        add = value.array_value.values.add
        for item in python:
            fill_value(add(), item, depth + 1)
