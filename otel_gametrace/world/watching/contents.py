"""Reads one object of the game's: its values as JSON, and the other objects that it holds.

Credentials are always taken out, also with `redact=False`, so a change from one to another does not
show. NumPy arrays and weak containers have no footprint, and are read at every look.
"""

import hashlib
import marshal
import sys
import weakref
from collections import UserDict, UserList
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from gc import get_referents
from itertools import chain, repeat
from operator import call
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from otel_gametrace.content.redaction import REDACTED, is_secret_name, name_within, scrub
from otel_gametrace.journal.values import dump_value
from otel_gametrace.world.changes import ABSENT
from otel_gametrace.world.watching.classes import CONTAINERS, WRAPPERS, Form, form_of
from otel_gametrace.world.watching.footprints import Footprint, addresses

# A larger array or a longer text is stored as its digest, so that a change to it still shows.
MAX_ARRAY_ITEMS = 2**20
MAX_TEXT_CHARACTERS = 2**20
# The fields by which games tell their objects apart, the most trusted first.
ID_FIELDS = ("unique_id", "id", "uid", "uuid", "name")

_MAX_VECTOR_ITEMS = 16
_MAX_TUPLE_DEPTH = 3
_MAX_INTEGER_BITS = 14_000  # Python refuses to write many more in decimal.
_CACHED_CHARACTERS = 4096
_AS_IT_IS = frozenset((float, bool, type(None)))
_SETS = (set, frozenset, weakref.WeakSet)
_PYDANTIC_FIELDS = ("__pydantic_extra__", "__pydantic_private__")

# Objects that are alive only while a look lasts.
Pool = Sequence[Any]


class Contents(Struct):
    """What an object held when it was read. It keeps none of the game's other objects alive."""

    # None for a list.
    keys: list[str] | None
    # JSON values. Where another object stands, the item is ABSENT until that has been read.
    items: list[Any]
    # For the position of each other object, its index in the pool that came with these contents.
    spots: dict[int, int] = {}
    # None if the object must be read anew at each look. `version` then tells whether it changed.
    footprint: Footprint | None = None
    version: object = None
    # The values that were read, whose addresses must not be used again.
    kept: list[Any] = []
    # For a set, the place that each member's address was given.
    order: dict[int, int] | None = None
    # Whether it says where things are, rather than owns them: a board, or a weak container.
    is_index: bool = False
    # Whether the items are, in turn, the keys and values of a dict whose keys are objects.
    is_pairs: bool = False
    # For a list that also has attributes, the copy of its items. It is emptied after each look.
    copy: list[Any] | None = None
    # Whether the object was too large to be stored, and whether it turned out to be unreadable.
    is_digest: bool = False
    is_unreadable: bool = False


class _Parts(Struct):
    """An object's own keys and values, before any of them is converted."""

    keys: Sequence[Any] | None
    values: Sequence[Any]
    footprint: Footprint | None = None
    held: Pool = ()
    is_set: bool = False
    is_index: bool = False
    copy: list[Any] | None = None


def read(
    value: Any,
    form: Form,
    previous: Contents | None,
    skips: Callable[[str], bool] | None,
    name: str,
) -> tuple[Contents, Pool]:
    """Gives `previous` itself if it still holds. `skips` tells which keys or indexes to omit.

    `name` is the key that the object stands under, which may say that it holds credentials.
    """
    if form.kind == "array":
        return _read_array(value, previous, skips)
    if form.kind == "vector":
        return _read_vector(value, form, previous), ()
    if form.kind != "parts":
        return Contents(None, [], footprint=[], is_unreadable=True), ()
    parts = _parts_of(value, form)
    if parts.copy is not None and previous is not None and previous.copy is not None:
        previous.copy[:] = parts.copy  # At the same address as before, it counts as the same list.
        parts.copy, parts.values = previous.copy, [previous.copy, *parts.values[1:]]
    if weakref.ref in set(map(type, parts.values)):
        parts.values = [it() if type(it) is weakref.ref else it for it in parts.values]
        parts.footprint, parts.is_index = None, True
    return _converted(parts, previous, skips, name)


def _parts_of(value: Any, form: Form) -> _Parts:
    base = form.base
    if base in WRAPPERS:
        return _parts_of_wrapper(value, form)
    fields = form.dict_of(value) if form.dict_of else None
    sources: list[Iterable[Any]] = [_lazily(get_referents, value)]
    if base is dict:
        sources += dict.keys(value), dict.values(value)
    elif base is None or base in CONTAINERS:
        sources += (), _lazily(base.__iter__, value) if base else ()
    else:
        sources += (), _numbers_in(value, base) or ()
    if fields is not None:
        sources += _lazily(get_referents, fields), dict.keys(fields), dict.values(fields)
    slots, traceable = form.slots, form.traceable
    found: list[tuple[Any, ...]] = []
    try:
        # One call into C reads all of it, so no other thread can come between the parts.
        found.extend(map(tuple, [*sources, map(call, slots.values(), repeat(value))]))
        in_slots = found.pop()
    except AttributeError:  # A footprint cannot tell which of its slots are empty.
        slots, in_slots = _filled_slots(value, slots)
        traceable = False
    held, keys, values, *inner = found
    parts = _Parts(keys if base is dict else None, values, None, held, base in _SETS)
    if traceable and (fields is None or fields is value or type(fields) is dict):
        parts.footprint = [(addresses(held), addresses(keys) if base is dict else None)]
        if inner:
            parts.footprint.append((addresses(inner[0]), addresses(inner[1])))
            parts.held += inner[0]  # type: ignore[operator]
    if base is None or slots or (inner and inner[1]):
        names, members = (inner[1], inner[2]) if inner else ((), ())
        _add_fields(parts, form, zip((*slots, *names), in_slots + members, strict=True))
    return parts


def _lazily(function: Callable[[Any], Iterable[Any]], value: Any) -> Iterable[Any]:
    return chain.from_iterable(map(function, (value,)))


def _filled_slots(value: Any, slots: dict[str, Any]) -> tuple[dict[str, Any], tuple[Any, ...]]:
    filled = {}
    for name, getter in slots.items():
        with suppress(AttributeError):
            filled[name] = getter(value)
    return filled, tuple(filled.values())


def _add_fields(parts: _Parts, form: Form, members: Iterable[tuple[Any, Any]]) -> None:
    """An object's attributes. A list that has some gets its items under the key "items"."""
    keys, values = [], []
    for name, member in members:
        if type(name) is not str or not (name in form.cached or name[:2] == "__" == name[-2:]):
            keys.append(name)
            values.append(member)
        elif name in _PYDANTIC_FIELDS and type(member) is dict:
            more = member.copy()
            keys += more
            values += more.values()
            parts.footprint = None
    if form.base is dict:
        if addresses(tuple(values)) != addresses(tuple(parts.values)):  # It is its own `__dict__`.
            parts.keys, parts.values = [*(parts.keys or ()), *keys], [*parts.values, *values]
    elif form.base is None:
        parts.keys, parts.values = keys, values
    elif keys:
        items = _in_order(parts.values, None) if parts.is_set else list(parts.values)
        parts.keys, parts.values = ["items", *keys], [items, *values]
        parts.footprint, parts.is_set, parts.copy = None, False, items


def _parts_of_wrapper(value: Any, form: Form) -> _Parts:
    """The standard library's wrappers are read as the container that they wrap."""
    base = form.base
    data = form.dict_of(value).get("data") if form.dict_of else get_referents(value)[0]
    inner = form_of(type(data))
    if inner.base not in (dict, list, set) or not inner.traceable:
        return _Parts(["data"], [data])
    parts = _parts_of(data, inner)
    parts.footprint, parts.is_index = None, base not in (UserDict, UserList, MappingProxyType)
    if base is weakref.WeakSet:
        parts.values = [it for it in map(call, parts.values) if it is not None]
    elif parts.is_index:
        has_weak_keys = base is weakref.WeakKeyDictionary
        keys, values = parts.keys or (), parts.values
        pairs = zip(
            *((map(call, keys), values) if has_weak_keys else (map(call, values), keys)),
            strict=True,
        )
        alive = [pair if has_weak_keys else pair[::-1] for pair in pairs if pair[0] is not None]
        parts.keys, parts.values = [key for key, _ in alive], [item for _, item in alive]
    return parts


def _converted(
    parts: _Parts, previous: Contents | None, skips: Callable[[str], bool] | None, name: str = ""
) -> tuple[Contents, Pool]:
    contents = Contents(None, [], {}, parts.footprint, None, [], is_index=parts.is_index)
    values, contents.copy = parts.values, parts.copy
    if parts.keys is not None:
        contents.keys = _key_texts(parts.keys, contents)
        if contents.keys is None and all(each is None for each in values):
            values = parts.keys  # A dict of objects to None is a set that keeps its order.
        elif contents.keys is None:
            values = list(chain.from_iterable(zip(parts.keys, values, strict=True)))
            contents.is_pairs, skips = True, None
    pool = parts.held
    if contents.footprint is None:
        pool = tuple(values)
        contents.version = (
            contents.keys and tuple(contents.keys),
            contents.is_pairs,
            addresses(pool),
        )
        if previous is not None and previous.version == contents.version:
            return previous, pool
    if parts.is_set:
        values = _in_order(values, previous.order if previous else None)
        contents.order = {id(each): place for place, each in enumerate(values)}
    if skips is not None and contents.keys is None:
        values = [None if skips(str(index)) else each for index, each in enumerate(values)]
    elif skips is not None and contents.keys is not None:
        entries = [it for it in zip(contents.keys, values, strict=True) if not skips(it[0])]
        contents.keys, values = [key for key, _ in entries], [item for _, item in entries]
    _fill(contents, values, pool, name)
    return contents, pool


def _fill(contents: Contents, values: Sequence[Any], pool: Pool, holder: str) -> None:
    names: Iterable[str] = contents.keys or repeat("")
    if contents.is_pairs:
        names = (name for key in values[::2] for name in ("", key if type(key) is str else ""))
    if holder and name_within(holder, ""):
        names = map(name_within, repeat(holder), names)
    contents.items = items = list(map(plain, values, names))
    indexes = None
    for position, item in enumerate(items):
        value = values[position]
        if item is ABSENT:
            indexes = indexes or {id(each): index for index, each in enumerate(pool)}
            contents.spots[position] = indexes[id(value)]
        elif item is not REDACTED or plain(value) is not ABSENT:
            contents.kept.append(value)
    if contents.keys is None:
        contents.is_index |= bool(contents.spots) and None in items
        if len(items) == 2 and not contents.spots:
            contents.items = _without_header(items)
    elif "value" in contents.keys:  # As in {"name": "api_key", "value": ...}.
        fields, at = dict(zip(contents.keys, items, strict=True)), contents.keys.index("value")
        label = fields.get("name", fields.get("key"))
        if type(label) is str and type(items[at]) is str:
            items[at] = plain(items[at], label)


def plain(value: Any, name: str = "", depth: int = 0) -> Any:
    """A value that never changes, as JSON and without credentials. ABSENT for any other object.

    `name` is the key that it stands under.
    """
    cls = type(value)
    if name and is_secret_name(name) and value is not None and cls is not bool:
        return REDACTED
    if cls is str:
        return (_cached_text if len(value) <= _CACHED_CHARACTERS else _text)(value, name)
    if cls is int:
        return value if value.bit_length() <= _MAX_INTEGER_BITS else _text(hex(value), "")
    if cls in _AS_IT_IS:
        return value
    form = form_of(cls)
    if form.kind == "value":
        try:
            value = form.convert(value)
        except Exception:  # Such as a date whose time zone fails. It is then left out.
            return ABSENT
        return plain(value, name, depth)
    if form.base not in (tuple, frozenset) or form.dict_of or depth >= _MAX_TUPLE_DEPTH:
        return ABSENT
    items = [plain(each, name, depth + 1) for each in form.base.__iter__(value)]
    if ABSENT in items:
        return ABSENT
    if form.base is frozenset:
        return sorted(items, key=_rank)
    return _without_header(items)


def _without_header(items: list[Any]) -> list[Any]:
    """A pair may be a header's name and its value."""
    is_header = len(items) == 2 and type(items[0]) is str and is_secret_name(items[0])
    return scrub(items) if is_header else items


def _text(text: str, name: str) -> str:
    if len(text) <= MAX_TEXT_CHARACTERS:
        return scrub(text, name)  # type: ignore[no-any-return]
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"[{len(text)} characters, sha256 {digest}]"


_cached_text = lru_cache(maxsize=16_384)(_text)


def _key_texts(keys: Sequence[Any], contents: Contents) -> list[str] | None:
    """None if a key is an object, which no text could stand for."""
    found = list(map(plain, keys))
    if ABSENT in found:
        contents.kept += [key for key, text in zip(keys, found, strict=True) if text is not ABSENT]
        return None
    contents.kept += keys
    if set(map(type, found)) - {str}:
        contents.is_index |= list in map(type, found)
        found = [it if type(it) is str else dump_value(it).decode() for it in found]
    if len(set(found)) < len(found):  # Such as 1 and "1". The key that is that very text keeps it.
        taken: set[str] = set()
        for index in sorted(range(len(keys)), key=lambda it: type(keys[it]) is not str):
            text, number = found[index], 1
            while found[index] in taken:
                number = max(number + 1, len(taken) if number > 8 else 0)
                found[index] = f"{text} ({number})"
            taken.add(found[index])
    return found


def _rank(value: Any) -> tuple[int, Any]:
    """Puts JSON values of any types in one order."""
    if type(value) in (int, float, bool) and value == value:
        return 0, value
    if type(value) is list:
        return 2, list(map(_rank, value))
    return (1, value) if type(value) is str else (3, repr(value))


def _in_order(members: Sequence[Any], before: dict[int, int] | None) -> list[Any]:
    """A set's own order depends on addresses and the hash seed, and a record's must not.

    Objects go by their ids. Those without one keep their places, and newcomers go last.
    """

    def rank(member: Any) -> tuple[Any, ...]:
        if (value := plain(member)) is not ABSENT:
            return 0, _rank(value)
        form, fields = form_of(type(member)), []
        if form.kind == "parts":
            parts = _parts_of(member, form)
            pairs = zip(
                map(plain, parts.keys or repeat("")), map(plain, parts.values), strict=False
            )
            fields = [[key, item] for key, item in pairs if ABSENT not in (key, item)]
        ids = [item for name in ID_FIELDS for key, item in fields if key == name]
        place = (before or {}).get(id(member), sys.maxsize)
        return 1, _rank(ids[:1]), place, type(member).__name__, _rank(fields)

    return sorted(members, key=rank)


def _read_array(
    value: Any, previous: Contents | None, skips: Callable[[str], bool] | None
) -> tuple[Contents, Pool]:
    numpy = sys.modules["numpy"]
    copy = numpy.array(value, order="C", ndmin=1)
    if copy.dtype.hasobject or (copy.dtype.kind not in "biuf" and copy.size <= MAX_ARRAY_ITEMS):
        return _converted(_Parts(None, copy.tolist()), previous, skips)
    data, is_digest = copy.tobytes(), copy.size > MAX_ARRAY_ITEMS
    version = copy.dtype.str, copy.shape, hashlib.sha256(data).hexdigest() if is_digest else data
    if previous is not None and previous.version == version:
        return previous, ()
    if is_digest:
        items = [str(copy.dtype), list(copy.shape), version[2]]
        return Contents(["dtype", "shape", "sha256"], items, version=version, is_digest=True), ()
    items = (copy.astype(float) if copy.dtype.kind == "f" else copy).tolist()
    return Contents(None, items, version=version), ()


def _read_vector(value: Any, form: Form, previous: Contents | None) -> Contents:
    if (items := _numbers_in(value, form.base)) is None:
        return Contents(None, [], footprint=[], is_unreadable=True)
    version = marshal.dumps(items, 2)
    if previous is not None and previous.version == version:
        return previous
    return Contents(None, items, version=version)


def _numbers_in(vector: Any, base: Any) -> list[Any] | None:
    """The few numbers in a sequence that is written in C, such as pygame's Vector2 and Rect."""
    with suppress(Exception):
        if (length := base.__len__(vector)) <= _MAX_VECTOR_ITEMS:
            items = [base.__getitem__(vector, index) for index in range(length)]
            if items and set(map(type, items)) <= {int, float}:
                return items
    return None
