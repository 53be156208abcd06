"""Python values to strict JSON and back, with nothing changed on the way.

The fast libraries each lose something: orjson writes NaN as null, and neither it nor msgspec takes
half of a surrogate pair. So they handle the common case, and the standard library the rest.

NaN and the infinities are stored as {"$float": "NaN"}, "Infinity" and "-Infinity". A real object
that looks like such a tag gets one more "$" on its key, and loses it again on reading.
"""

import dataclasses
import json
import math
import re
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import PurePath
from typing import Any

import msgspec
import orjson

from otel_gametrace.errors import InvalidInputError, UnrecordableError

MAX_DEPTH = 254  # orjson's own limit, so both paths refuse the same values.

# Leaves room for the details that a salvaged value is put into, and for the caller's own stack.
_SALVAGED_DEPTH = 100
_MASK = "**********"

_TAG = "$float"
_TAG_LIKE = re.compile(r"\$+float")
_TAG_MARK = b'$float"'
_DOLLAR = ord("$")  # One byte is found many times faster than the mark.
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_decode = msgspec.json.Decoder().decode


def dump_value(value: object) -> bytes:
    """Compact UTF-8 JSON. Raises UnrecordableError for what JSON cannot hold."""
    try:
        # Left to itself, orjson would drop the fields of a dataclass that begin with "_".
        data = orjson.dumps(value, _fields_of, orjson.OPT_PASSTHROUGH_DATACLASS)
        # Of the ways to look for several bytes, `partition` is the quickest and `in` the slowest.
        if (_DOLLAR not in data or data.find(_TAG_MARK) < 0) and (
            not data.partition(b"null")[1] or orjson.loads(data) == value
        ):
            return data
    except (TypeError, ValueError):
        pass
    try:
        return dump_plain(_tagged(value, 1))
    except RecursionError:
        raise UnrecordableError("this value is nested too deeply, or holds itself") from None
    except (TypeError, ValueError) as error:
        raise UnrecordableError(f"this value cannot be recorded: {error}") from None


def salvage(value: object) -> tuple[Any, list[str]]:
    """A copy of content as it would read back, and the types of the parts that JSON cannot hold.

    Each such part becomes {"unrecordable": its type}. Never use this for a world or a payload.
    """
    with suppress(TypeError, ValueError):
        data = orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS)
        if (plain := _decode(data)) == value or data.find(b"null") < 0:
            return plain, []
    salvager = _Salvager()
    return salvager.plain(value, 1), salvager.lost


def without_private_fields(value: object) -> Any:
    """A value as version 0.1.0 stored it, without the private fields of its dataclasses.

    None if that version had to store it in another way.
    """
    try:
        return orjson.loads(orjson.dumps(value))
    except TypeError:
        return None


def dump_plain(value: object) -> bytes:
    """The slow path, for a value of JSON's own types with finite numbers."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    # A lone surrogate can only stand inside a string, where Python's escape is also JSON's.
    return text.encode("utf-8", "backslashreplace")


def load_value(data: bytes | msgspec.Raw) -> Any:
    """The value that `dump_value` was given. Raises InvalidInputError if `data` is not JSON."""
    data = bytes(data)
    if len(data) > 2 * MAX_DEPTH and nests_deeper(data, MAX_DEPTH):
        raise InvalidInputError(f"a value is nested more than {MAX_DEPTH} levels deep")
    if _DOLLAR not in data or data.find(_TAG_MARK) < 0:
        try:
            return _decode(data)
        except ValueError:
            pass
    try:
        return json.loads(data.decode(), object_hook=_untagged, parse_constant=_refuse_constant)
    except ValueError as error:
        raise InvalidInputError(f"a value is not valid JSON: {error}") from None


def load_strict(text: str | bytes) -> Any:
    """Parse JSON in which a repeated key or a bare NaN is a ValueError."""
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


_DEPTH_CHANGE = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


def nests_deeper(data: bytes, limit: int) -> bool:
    """Whether JSON text has more than `limit` levels, found without recursion."""
    # Counting brackets by removing them is the quickest way that Python has.
    if len(data) - len(data.replace(b"{", b"").replace(b"[", b"")) <= limit:
        return False
    # Only quotes and brackets matter, and two quotes in a row change nothing.
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets), initial=0)) > limit


def _tagged(value: object, depth: int) -> object:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return {_TAG: "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
    if isinstance(value, Mapping | list | tuple):
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep, or holds itself")
        if isinstance(value, Mapping):
            return _tagged_object(value, depth)
        return [_tagged(item, depth + 1) for item in value]
    return _tagged(_as_builtin(value), depth)


def _tagged_object(value: Mapping[object, object], depth: int) -> dict[str, object]:
    result = {_key_text(key): _tagged(item, depth + 1) for key, item in value.items()}
    if len(result) != len(value):
        raise ValueError("two keys of one object have the same text, such as 1 and '1'")
    if len(result) == 1:
        ((key, item),) = result.items()
        if _TAG_LIKE.fullmatch(key):
            return {"$" + key: item}
    return result


def _key_text(key: object) -> str:
    key = _tagged(key, 1)
    if type(key) not in (str, int):
        raise TypeError("the keys of an object must be text or integers")
    return str(key)


def _as_builtin(value: Any) -> object:
    """An object of a game or a library, one step nearer to JSON's own types.

    NumPy, Pydantic and attrs are known by their marks, so that none of them is imported.
    """
    shape: Any = type(value)
    if hasattr(shape, "__dataclass_fields__") or hasattr(shape, "__attrs_attrs__"):
        return _fields_of(value)
    if _comes_from(shape, "numpy") and hasattr(shape, "tolist"):
        if isinstance(plain := value.tolist(), shape):
            raise TypeError(f"Python has no number that holds a {shape.__name__}")
        return plain
    if _comes_from(shape, "pydantic"):
        return _from_pydantic(value)
    if isinstance(value, deque):
        return list(value)
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, set | frozenset):
        return _in_order(value)
    if isinstance(value, msgspec.Struct):
        return _struct_fields(value)
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        for plain in (str, int):
            if isinstance(value, plain):
                return plain(value)
        raise


def _from_pydantic(value: Any) -> object:
    shape = type(value)
    if hasattr(shape, "get_secret_value"):
        return _MASK
    if hasattr(shape, "unicode_string"):  # A URL.
        return str(value)
    if not hasattr(shape, "model_dump"):
        raise TypeError(f"JSON has no form for a value of type {shape.__name__}")
    # `model_dump` would leave out the private and the excluded fields, which are state too.
    fields = {name: getattr(value, name) for name in shape.model_fields}
    fields |= (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    return value.root if shape.__pydantic_root_model__ and len(fields) == 1 else fields


def _in_order(items: Iterable[Any]) -> list[object]:
    """A set's own order differs from one process to the next, and its hash must not."""
    try:
        if not any(isinstance(item, frozenset) for item in items):  # For those, < means "part of".
            return sorted(items)
    except TypeError:
        pass
    return sorted(items, key=dump_value)


def _struct_fields(value: msgspec.Struct) -> object:
    """msgspec names the fields. Their values are put back, since it would not keep all of them."""
    fields = msgspec.to_builtins(value, enc_hook=lambda unknown: None)
    keys: Iterable[Any] = value.__struct_encode_fields__
    if isinstance(fields, list):
        keys = range(value.__struct_config__.tag is not None, len(fields))
    for key, name in zip(keys, value.__struct_fields__, strict=False):
        if isinstance(fields, list) or key in fields:
            fields[key] = getattr(value, name)
    return fields


@lru_cache(maxsize=1024)
def _comes_from(shape: Any, package: str) -> bool:
    return any(str(base.__module__).partition(".")[0] == package for base in shape.__mro__)


@lru_cache(maxsize=1024)
def _field_names(shape: Any) -> tuple[str, ...]:
    """Raises TypeError for a class that is neither a dataclass nor made by attrs."""
    fields = getattr(shape, "__attrs_attrs__", None)
    return tuple(each.name for each in (dataclasses.fields(shape) if fields is None else fields))


def _fields_of(value: object) -> dict[str, object]:
    """Every declared field, and the public data that was set on the object besides."""
    shape: Any = type(value)
    fields = {name: getattr(value, name) for name in _field_names(shape) if hasattr(value, name)}
    for name, item in getattr(value, "__dict__", {}).items():
        if name in fields or name.startswith("_"):
            continue
        if not isinstance(getattr(shape, name, None), cached_property):
            with suppress(TypeError):  # A lock, or a link back to its owner, is not data.
                orjson.dumps(item)
                fields[name] = item
    return fields


class _Salvager:
    def __init__(self) -> None:
        self.lost: list[str] = []
        # The objects that are being copied, and those that turned out to lead back to one of them.
        # Were the latter copied again, a web of objects that name each other would take for ever.
        self._barred: dict[int, object] = {}
        self._cycles = 0

    def plain(self, value: Any, depth: int) -> object:
        if value is None or type(value) in (str, bool, float):
            return value
        if id(value) in self._barred or depth > _SALVAGED_DEPTH:
            self._cycles += 1
            return self._marker(value)
        self._barred[id(value)], cycles = value, self._cycles
        try:
            return self._copy(value, depth)
        except Exception:  # A game's own classes may raise anything.
            return self._marker(value)
        finally:
            if self._cycles == cycles:
                del self._barred[id(value)]

    def _copy(self, value: Any, depth: int) -> object:
        if type(value) is int:
            return int(str(value))  # Python refuses to write a very long one.
        if isinstance(value, float):
            return float(value)
        if isinstance(value, Mapping):
            result: dict[str, object] = {}
            for key, item in value.items():
                text = self.plain(key, depth + 1)
                text = text if isinstance(text, str) else dump_value(text).decode()
                while text in result:  # Such as 1 and "1".
                    text += f" {len(result)}"
                result[text] = self.plain(item, depth + 1)
            return result
        if isinstance(value, list | tuple):
            return [self.plain(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            with suppress(UnrecordableError):
                value = _in_order(value)
            return [self.plain(item, depth + 1) for item in value]
        shape: Any = type(value)
        if _comes_from(shape, "pydantic") and hasattr(shape, "model_dump"):
            # In content, what a model keeps out of its dumps stays out.
            return self.plain(value.model_dump(warnings=False), depth)
        return self.plain(_as_builtin(value), depth)

    def _marker(self, value: object) -> dict[str, str]:
        self.lost.append(type(value).__name__)
        return {"unrecordable": type(value).__name__}


def _untagged(value: dict[str, Any]) -> Any:
    if len(value) == 1:
        ((key, item),) = value.items()
        if key == _TAG and isinstance(item, str):
            return _NON_FINITE.get(item, value)
        if key != _TAG and _TAG_LIKE.fullmatch(key):
            return {key[1:]: item}
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, item in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} is repeated")
        result[key] = item
    return result


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
