"""Stores what a request repeats of an earlier one only once, and restores it on reading.

A conversation resends its history on each turn. So a request is stored as a delta from a recent
request of the same session, in the same file. docs/format.md defines the delta.
"""

import os
import threading
from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from otel_gametrace.content.capture import CONTENT_DELTA, REQUEST_CONTENT
from otel_gametrace.errors import UnrecordableError
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import absence
from otel_gametrace.journal.entry import Entry, Event
from otel_gametrace.journal.values import dump_value, load_value
from otel_gametrace.journal.writer import JournalWriter, NotInFile, Receipt
from otel_gametrace.runs.model import identity_of, run_keys

CONTENT_ID = "contentId"
# A reader remembers this much of the latest requests. A writer builds on half as much, since its
# threads may write in another order than they chose their bases in.
_WINDOW_BYTES = 64 * 1024 * 1024
# A smaller request is stored whole, and a smaller value is not taken apart.
_MIN_REQUEST_BYTES = 512
_MIN_SHARED_CHARACTERS = 64
_MAX_DEPTH = 8
_MARKED_MESSAGES = 64
_MAX_OPEN_RUNS = 10_000

Delta = dict[str, Any]


class _Written(NamedTuple):
    id: str
    sequence: int
    content: bytes
    # Its latest messages and its actor, by which a later request may find it.
    marks: list[int]


class DeltaWriter:
    """Appends events to `writer`. Any thread may use it, and no lock is held during a write.

    For an erasable record it must also be given the starts and ends of runs. A request then builds
    only on one whose run has the same labels, so that erasing by a label leaves the others whole.
    """

    def __init__(self, writer: JournalWriter) -> None:
        self._writer = writer
        self._latest: deque[_Written] = deque()
        self._by_mark: dict[int, _Written] = {}
        self._size = 0
        # The labels of the open runs, as JSON.
        self._labels: OrderedDict[Hashable, bytes] = OrderedDict()
        self._lock = threading.RLock()

    def append(self, event: Event, *, same_file: bool = False) -> Receipt | None:
        """As `JournalWriter.append`."""
        writer, details = self._writer, event.details
        if writer.is_erasable:
            self._note_labels(event)
        is_request = event.kind == kinds.MODEL_REQUESTED and type(details) is dict
        content = details.get(REQUEST_CONTENT) if is_request and not writer.stopped else None
        whole = dump_value(content) if type(content) is dict else b""
        if not _MIN_REQUEST_BYTES <= len(whole) <= _WINDOW_BYTES // 4:
            return writer.append(event, same_file=same_file)
        content, content_id = load_value(whole), os.urandom(8).hex()
        details = details | {CONTENT_ID: content_id}
        keys = run_keys(event.trace_id, identity_of(event)) if writer.is_erasable else [None]
        labels = next(filter(None, map(self._labels.get, keys)), keys[0])
        marks = _marks_of(event, content, labels)
        options = [
            (base, delta_of(content, load_value(base.content))) for base in self._bases(marks)
        ]
        receipt = None
        if shorter := [option for option in options if "new" not in option[1]]:
            base, delta = min(shorter, key=lambda option: len(dump_value(option[1])))
            rest = {key: value for key, value in details.items() if key != REQUEST_CONTENT}
            short = replace(event, details=rest | {CONTENT_DELTA: {"base": base.id} | delta})
            with suppress(NotInFile, UnrecordableError):
                receipt = writer.append(short, same_file=same_file, builds_on=base.sequence)
        receipt = receipt or writer.append(replace(event, details=details), same_file=same_file)
        if receipt is not None:
            self._remember(_Written(content_id, receipt.sequence, whole, marks))
        return receipt

    def _note_labels(self, event: Event) -> None:
        with self._lock:
            for key in run_keys(event.trace_id, identity_of(event)):
                if event.kind == kinds.INPUT_RECEIVED:
                    details = event.details if type(event.details) is dict else {}
                    self._labels[key] = dump_value(details.get("labels"))
                    if len(self._labels) > 2 * _MAX_OPEN_RUNS:
                        self._labels.popitem(last=False)
                elif event.kind in kinds.RUN_ENDS:
                    self._labels.pop(key, None)

    def _bases(self, marks: list[int]) -> Iterable[_Written]:
        """The request that shares the most messages, and the actor's latest."""
        with self._lock:
            found = [self._by_mark.get(mark) for mark in marks]
        by_id = {each.id: each for each in found if each}
        votes = Counter(each.id for each in reversed(found[1:]) if each)
        chosen = [by_id[content_id] for content_id, _ in votes.most_common(1)]
        return {each.id: each for each in (*chosen, found[0]) if each}.values()

    def _remember(self, written: _Written) -> None:
        with self._lock:
            self._latest.append(written)
            self._size += len(written.content)
            self._by_mark |= dict.fromkeys(written.marks, written)
            while self._size > _WINDOW_BYTES // 2:
                oldest = self._latest.popleft()
                self._size -= len(oldest.content)
                for mark in oldest.marks:
                    if self._by_mark.get(mark) is oldest:
                        del self._by_mark[mark]


def _marks_of(event: Event, content: dict[str, Any], labels: Hashable) -> list[int]:
    """Tools are left out, since many conversations have the same ones."""
    lists = [value for key, value in content.items() if type(value) is list and key != "tools"]
    latest = (dump_value(item) for each in lists for item in each[-_MARKED_MESSAGES:])
    marks: list[Hashable] = [event.actor_id, *latest]
    return [hash((event.session_id, labels, mark)) for mark in marks]


def delta_of(value: Any, base: Any, depth: int = 0) -> Delta:
    """What makes `value` out of `base`. If the two share nothing, it is {"new": value}."""
    data = dump_value(value)  # JSON tells 1 from 1.0 and from true, which `==` does not.
    if data == dump_value(base):
        return {}
    if type(value) is type(base) and len(data) > _MIN_SHARED_CHARACTERS and depth < _MAX_DEPTH:
        if type(value) is dict:
            keys = {
                key: delta_of(item, base[key], depth + 1) if key in base else {"new": item}
                for key, item in value.items()
            }
            delta: Delta = {"keys": keys}
        elif type(value) is list:
            delta = {"items": _item_deltas(value, base, depth)}
        else:
            delta = _text_delta(value, base) if type(value) is str else {"new": value}
        if len(dump_value(delta)) + _MIN_SHARED_CHARACTERS <= len(data):
            return delta
    return {"new": value}


def _item_deltas(items: list[Any], base: list[Any], depth: int) -> list[Any]:
    if base and dump_value(items[: len(base)]) == dump_value(base):  # The usual case is quick.
        return [[0, len(base)], *({"new": item} for item in items[len(base) :])]
    places: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for index, item in enumerate(base):
        places[dump_value(item)].append(index)
    found = [same.popleft() if (same := places.get(dump_value(it))) else None for it in items]
    unused = {index for same in places.values() for index in same}
    deltas: list[Any] = []
    following = 0
    for item, place in zip(items, found, strict=True):
        if place is None:
            # It may be an edit of the item that stood here, such as a prompt that has grown.
            delta = delta_of(item, base[following], depth + 1) if following in unused else None
            deltas.append({"new": item} if delta is None or "new" in delta else delta)
            if "new" not in deltas[-1]:
                deltas[-1]["at"] = following
            unused.discard(following)
            following += 1
            continue
        if deltas and type(deltas[-1]) is list and deltas[-1][1] == place:
            deltas[-1][1] += 1
        else:
            deltas.append([place, place + 1])
        following = place + 1
    return deltas


def shared_ends(text: str, base: str) -> tuple[int, int]:
    """How many characters two texts share at their start, and how many more at their end."""
    most = min(len(text), len(base))
    head = bisect_left(range(most), True, key=lambda n: not base.startswith(text[: n + 1]))
    tail = bisect_left(range(most - head), True, key=lambda n: not base.endswith(text[-n - 1 :]))
    return head, tail


def _text_delta(text: str, base: str) -> Delta:
    head, tail = shared_ends(text, base)
    return {"text": [head, text[head : len(text) - tail], tail]}


class Restorer:
    """Is given a record's entries in order, or at least all of its requests."""

    def __init__(self) -> None:
        self._window: OrderedDict[object, bytes] = OrderedDict()
        self._size = 0

    def whole(self, entry: Entry) -> Entry:
        """A request with its whole content, and any other entry as it is. `line` stays as stored.

        A request whose base is missing, as in a record with holes, keeps its delta.
        """
        if entry.kind != kinds.MODEL_REQUESTED or b'"contentId"' not in bytes(entry.raw_details):
            return entry
        details, window = entry.details(), self._window
        if absence(details):
            return entry
        content_id, delta = str(details.pop(CONTENT_ID, None)), details.pop(CONTENT_DELTA, None)
        try:
            if delta is not None:
                details[REQUEST_CONTENT] = _applied(delta, load_value(window[delta["base"]]))
            content, stored = dump_value(details[REQUEST_CONTENT]), dump_value(details)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            return entry
        self._size += len(content) - len(window.pop(content_id, b""))
        window[content_id] = content
        while self._size > _WINDOW_BYTES:
            self._size -= len(window.popitem(last=False)[1])
        return replace(entry, raw_details=Raw(stored))


def restored(entries: Iterable[Entry]) -> Iterator[Entry]:
    return map(Restorer().whole, entries)


def _applied(delta: Delta, base: Any) -> Any:
    """Each piece of the base is used at most once, so no delta can grow beyond the two together."""
    if "new" in delta:
        return delta["new"]
    if "keys" in delta:
        return {
            key: inner["new"] if "new" in inner else _applied(inner, base[key])
            for key, inner in delta["keys"].items()
        }
    if "text" in delta:
        head, middle, tail = delta["text"]
        if type(base) is not str or min(head, tail) < 0 or head + tail > len(base):
            raise ValueError("the base has no such text")
        return base[:head] + middle + base[len(base) - tail :]
    if "items" in delta:
        left, items = dict(enumerate(base)), []
        for each in delta["items"]:
            if type(each) is list:
                items += [left.pop(index) for index in range(*each)]
            else:
                items.append(_applied(each, None if "new" in each else left.pop(each["at"])))
        return items
    if delta.keys() - {"base", "at"}:
        raise ValueError("a later release wrote this kind of delta")
    return base
