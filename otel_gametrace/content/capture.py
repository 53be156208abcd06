"""Which content may be recorded, and the checks that keep it out of names and numbers."""

import hashlib
import logging
import numbers
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, TypeGuard
from uuid import UUID

from msgspec.structs import replace

from otel_gametrace.content.redaction import scrub
from otel_gametrace.content.settings import is_erasable
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.values import dump_value, salvage
from otel_gametrace.runs import facts

logger = logging.getLogger("otel_gametrace")

INPUTS = "inputs"
ARGUMENTS = "arguments"
RESULTS = "results"
EXCEPTIONS = "exceptions"
CLASSES = (INPUTS, ARGUMENTS, RESULTS, EXCEPTIONS)

# What a game may name a session, an actor or an input by.
Id = str | int | Enum | UUID

# The key for a request's messages and tools themselves. `modelRequest` only counts them.
REQUEST_CONTENT = "requestContent"
# The key that takes its place in a request that is stored as a change to an earlier one.
CONTENT_DELTA = "contentDelta"

# Longer text is taken for content. Some providers' ids are much longer, but they have no spaces.
MAX_NAME_CHARACTERS = 200
MAX_ID_CHARACTERS = 8192
_MAX_WARNINGS = 100
_MAX_LABELS = 32
_MAX_CLEAN = 100_000
# The lists that a conversation sends again on each turn.
_HISTORIES = ("messages", "contents", "input", "tools")
_ID_FIELDS = ("session_id", "actor_id", "input_id", "timeline_id")

# The keys of details that hold content: in any lifecycle entry, and in one kind alone.
_CONTENT = {
    "arguments": ARGUMENTS,
    "result": RESULTS,
    "progressMessage": RESULTS,
    "error": EXCEPTIONS,
    REQUEST_CONTENT: INPUTS,
}
_CONTENT_BY_KIND = {
    kinds.INPUT_RECEIVED: _CONTENT | {"payload": INPUTS},
    kinds.MODEL_REQUESTED: _CONTENT | {CONTENT_DELTA: INPUTS},
    kinds.MESSAGE_ENDED: _CONTENT | {"response": RESULTS},
    kinds.RUN_FAILED: _CONTENT | {"message": EXCEPTIONS},
    kinds.REMEMBERED: _CONTENT | {"value": INPUTS, "tuples": INPUTS},
}
# The beginnings of the kinds whose keys docs/format.md defines.
LIFECYCLE = (
    *("kernel.", "tool.approval.", kinds.INPUT_RECEIVED, kinds.MODEL_REQUESTED, *kinds.RUN_ENDS),
    *(kinds.SESSION_LOADED, kinds.SESSION_SAVED, kinds.ROUTE_SELECTED, kinds.CONTEXT_COLLECTED),
    *(kinds.TOOLS_COLLECTED, kinds.SKILLS_SELECTED, kinds.REALTIME_TIMING, kinds.MEDIA_TIMING),
)


class CapturePolicy:
    """Decides what is stored of the values that a game hands over.

    `classes` are the classes of content that are let in: names, text with commas, or "all".
    With `redact=False`, credentials are left in what is stored. Content is `erasable` if
    `classes` is a `gt.Capture` that says so.

    `name`, `number` and the other checks take the name of an argument and its value. They return
    the value in a plain type, or else None, after one warning that names the argument.
    """

    def __init__(self, classes: str | Iterable[str] | None = None, redact: bool = True) -> None:
        items = [classes] if isinstance(classes, str) else classes or ()
        names = {name.strip() for item in items for name in item.split(",")} - {""}
        if unknown := sorted(names - {*CLASSES, "all"}):
            raise ValueError(f"capture takes {', '.join(CLASSES)} or all, not {unknown[0]!r}")
        self.classes = tuple(name for name in CLASSES if name in names or "all" in names)
        self.redact, self.erasable = redact, is_erasable(classes)
        self._warned: set[str] = set()
        # The hashes of messages in which no credential was found.
        self._clean: set[int] = set()

    def header(self) -> dict[str, object]:
        """What `recording.opened` says of these settings."""
        header: dict[str, object] = {"capture": self.classes}
        header |= {} if self.redact else {"redact": False}
        return header | ({"erasable": True} if self.erasable else {})

    def redacted(self, value: Any, name: str = "") -> Any:
        """A JSON value without credentials, unless that is turned off. `name` is its key."""
        return scrub(value, name) if self.redact else value

    def admit(self, content_class: str, value: object) -> Any:
        """The value as it may be stored, or None."""
        if value is None or content_class not in self.classes:
            return None
        return self.redacted(self._plain(f"the captured {content_class}", value))

    def name(self, argument: str, value: object) -> str | None:
        """A name or an id: one short line of text, an enum, an integer or a UUID."""
        if type(value) is str and len(value) < 16 and value.isidentifier():
            return value  # This is the usual case, and too short to be a credential.
        if value is None:
            return None
        text = _text_of(value)
        if text is not None and _is_name(text):
            return str(self.redacted(text))
        self.leave_out(
            argument, value, f"a name: one line of up to {MAX_NAME_CHARACTERS} characters"
        )
        return None

    def input_id(self, value: Id) -> str:
        """The id as text. One that may be the input itself gives way to its digest."""
        text: str = id_text(value)
        is_let_in = INPUTS in self.classes and not self.erasable  # An id cannot be erased.
        if type(text) is not str or is_let_in or _is_name(text):
            return text
        self._warn_once("input_id", "An `input_id` that may be content is recorded as its digest.")
        return _digest(text)

    def filter_ids(self, event: Event) -> Event:
        """The event with a digest for each id that may not be stored, so that ids stay apart."""
        if event.input_id and (kept := self.input_id(event.input_id)) != event.input_id:
            event = replace(event, input_id=kept)
        for field in _ID_FIELDS if self.redact else ():
            if (text := getattr(event, field)) and _has_credential(text):
                self._warn_once("id", "An id that holds a credential is recorded as its digest.")
                event = replace(event, **{field: _digest(text)})
        return event

    def error_type(self, argument: str, value: object) -> str | None:
        """A name, or the name of an exception's class."""
        if isinstance(value, BaseException):
            value = type(value)
        return self.name(argument, value.__name__ if isinstance(value, type) else value)

    def names(self, argument: str, values: object) -> list[str] | None:
        """The names in a collection, without the items that are none."""
        if _is_listing(values):
            return [name for each in values if (name := self.name(argument, each)) is not None]
        name = self.name(argument, values)
        return None if name is None else [name]

    def number(self, argument: str, value: object) -> float | None:
        """A number of any type, such as NumPy's, as an int or a float."""
        if value is None or type(value) is int or type(value) is float:
            return value
        if (number := _number_of(value)) is None:
            self.leave_out(argument, value, "a number")
        return number

    def count(self, argument: str, value: object) -> float | None:
        """A number, or the length of a list that was given in its place."""
        return len(value) if _is_listing(value) else self.number(argument, value)

    def label(self, argument: str, value: object) -> Any:
        """A number, a truth value, a name without spaces, or a list of those."""
        if _is_listing(value):
            return [self._label(argument, each) for each in value]
        return self._label(argument, value)

    def labels(self, given: object) -> dict[str, Any] | None:
        """Small facts by their names: each a name, a number or a truth value. None for none."""
        if given is None:
            return None
        if not isinstance(given, Mapping) or len(given) > _MAX_LABELS:
            self.leave_out("labels", given, f"a dict of up to {_MAX_LABELS} names and values")
            return None
        kept = {}
        for key, value in given.items():
            if _is_truth_value(value):
                value = bool(value)
            else:
                number = None if isinstance(value, Enum) else _number_of(value)
                value = self.name("labels", value) if number is None else number
            if value is not None and (name := self.name("labels", key)):
                kept[name] = self.redacted(value, name)
        return kept or None

    def score(self, name: object, value: object) -> dict[str, Any]:
        """The details of a score. What is not usable is stored as None, for readers to report."""
        kept = self.name("the name of a score", name)
        kept, number = kept if kept and kept.strip() else None, None
        with suppress(Exception):  # The game's own type may raise anything.
            number = facts.score(bool(value) if _is_truth_value(value) else _number_of(value))
        if kept is None or number is None:
            self._warn_once(
                f"score {kept}",
                f"A score{f' of {kept!r}' if kept else ''} is recorded as unknown, so rules on it "
                "fail. Pass a name, and a truth value or a finite number below 2**63 in size.",
            )
        return {"name": kept, "value": number}

    def request(self, request: Mapping[str, object]) -> dict[str, Any]:
        """The details for a request: its model and counts, and its content if that is captured."""
        counted: dict[str, object] = {}
        content: dict[str, object] = {}
        for key, value in request.items():
            if key == "model":
                counted[key] = self.name(key, value)
            elif key in ("messages", "tools"):
                is_one = isinstance(value, str) or (isinstance(value, Mapping) and "role" in value)
                value = [value] if is_one and key == "messages" else value
                counted[key] = self.count(key, value)
                if _is_listing(value) and INPUTS in self.classes:
                    content[key] = list(value)
            elif value is None or isinstance(value, int | float):
                counted[key] = value
            else:
                content[key] = value  # Such as a system prompt.
        kept = self._admit_request(content) if content and INPUTS in self.classes else None
        return {"modelRequest": counted} | ({REQUEST_CONTENT: kept} if kept else {})

    def filter_details(self, kind: str, details: Any) -> Any:
        """The details of an event as they may be stored. A world's state is kept whole."""
        if kind == kinds.SCORE:
            given = details if isinstance(details, Mapping) else {}
            return self.score(given.get("name"), given.get("value"))
        if details is None or (kind.startswith("world.") and kind != kinds.OUTCOME):
            return details
        where, is_lifecycle = f"the details of {kind}", kind.startswith(LIFECYCLE)
        if not isinstance(details, Mapping):
            details = self._plain(where, details)
        if not isinstance(details, Mapping):
            if not is_lifecycle:
                return self.redacted(details)
            self.leave_out(where, details, "a dict")
            return None
        content = _CONTENT_BY_KIND.get(kind, _CONTENT)
        rest = {key: value for key, value in details.items() if key not in content}
        if not is_lifecycle:
            kept = self._plain(where, rest)
            kept = kept if kind == kinds.OUTCOME else self.redacted(kept)
        else:
            kept = self._section(where, rest) or {}
            if isinstance(request := rest.get("modelRequest"), Mapping):
                kept |= self.request(request)
        for key, content_class in content.items():
            if (value := self.admit(content_class, details.get(key))) is not None:
                kept[key] = value
        return kept

    def leave_out(self, argument: str, value: object, expected: str) -> None:
        """Warn, once for each argument, that its value is not stored. The value is never shown."""
        self._warn_once(
            argument,
            f"The {type(value).__name__} given for `{argument}` was left out of the record, since "
            f"it may be content. Pass {expected}.",
        )

    def _admit_request(self, content: object) -> Any:
        """As `admit`. A message that had no credential is not searched again on later turns."""
        plain = self._plain(f"the captured {INPUTS}", content)
        if not self.redact:
            return plain
        lists = {key: it for key, it in plain.items() if key in _HISTORIES and type(it) is list}
        kept = scrub(plain | dict.fromkeys(lists))
        if len(self._clean) > _MAX_CLEAN:
            self._clean = set()
        for key, items in lists.items():
            kept[key] = items
            for index, item in enumerate(items):
                if (mark := hash(dump_value(item))) not in self._clean:
                    items[index] = scrub(item)
                    if items[index] == item:
                        self._clean.add(mark)
        return kept

    def _label(self, argument: str, value: object) -> object:
        if value is None or isinstance(value, bool):
            return value
        if (number := _number_of(value)) is not None:
            return number
        if (text := _text_of(value)) is not None and " " not in text:
            return self.name(argument, text)
        self.leave_out(argument, value, "a number, or a name without spaces")
        return None

    def _flag(self, argument: str, value: object) -> object:
        return bool(value) if _is_truth_value(value) else self.number(argument, value)

    def _section(self, argument: str, value: object) -> dict[str, Any] | None:
        """An object of a lifecycle entry, with each key that the format defines checked."""
        if not isinstance(value, Mapping):
            self.leave_out(argument, value, "a dict")
            return None
        kept: dict[str, Any] = {}
        for key, item in value.items():
            key = _text_of(key) or type(key).__name__
            if item is None:
                kept[key] = None
            elif check := _CHECKS.get(key):
                kept[key] = check(self, key, item)
            elif key.endswith(("Milliseconds", "Tokens")):
                kept[key] = self.number(key, item)
            elif key.startswith("classification"):
                kept[key] = self.redacted(self.label(key, item), key)
            elif key in _CONTENT:
                kept[key] = self.admit(_CONTENT[key], item)
            else:
                kept[key] = self.redacted(self._plain(key, item), key)
        return kept

    def _sections(self, argument: str, values: object) -> object:
        if _is_listing(values):
            return [self._section(argument, each) for each in values]
        return self.number(argument, values)

    def _request_apart(self, argument: str, value: object) -> None:
        """`filter_details` fills this key in, since a request also gives content."""
        if not isinstance(value, Mapping):
            self.leave_out(argument, value, "a dict")

    def _plain(self, where: str, value: object) -> Any:
        plain, lost = salvage(value)
        if lost:
            self._warn_once(
                where,
                f"A value of type {lost[0]} in {where} cannot be stored as JSON. An "
                '"unrecordable" marker stands in its place, and the rest is kept.',
            )
        return plain

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(topic)
            logger.warning("%s", message)


_KEYS: dict[Callable[[CapturePolicy, str, Any], object], str] = {
    CapturePolicy.name: """type runId provider model requestedModel responseModel responseId
        stopReason streamEvent tool toolName toolCallId operation operationId approvalId status
        dispatch route reason workflow cause failureCategory toolRepeatAction kind itemId
        requestId""",
    CapturePolicy.error_type: "errorType exception",
    CapturePolicy.names: "sources names ids requestedTools",
    CapturePolicy.number: """turn turns count toolRepeatCount usageRecords attempts retries
        fallbacks total input output cacheRead cacheWrite""",
    CapturePolicy.count: "messages tools toolCalls contentParts",
    CapturePolicy.label: "revision providerIndex traceId spanId",
    CapturePolicy._flag: """succeeded toolError outcomeUncertain payloadOmitted known recovered
        duplicateExecutionPrevented""",
    CapturePolicy._section: "usage cost action providerAttempts retry fallback caller",
    CapturePolicy._sections: "usageByCause responses",
    CapturePolicy._request_apart: "modelRequest",
    lambda policy, key, value: policy.labels(value): "labels",
}
_CHECKS = {key: check for check, keys in _KEYS.items() for key in keys.split()}


def is_games_own(kind: str) -> bool:
    """Whether an entry of this kind is an event that the game itself has named."""
    ours = (kinds.BOOKKEEPING, "otel.", "world.", "policy.", kinds.REMEMBERED, kinds.SCORE)
    return not kind.startswith((*LIFECYCLE, *ours))


def without_content(kind: str, details: dict[str, Any]) -> dict[str, Any]:
    """Details that have been through a `CapturePolicy`, with None in the place of their content."""
    if kind.startswith(kinds.BOOKKEEPING) or (kind.startswith("world.") and kind != kinds.OUTCOME):
        return details
    content = _CONTENT_BY_KIND.get(kind, _CONTENT)
    bare: dict[str, Any] = _blanked(details, content, kind.startswith(LIFECYCLE))
    return bare


def _blanked(value: Any, content: Collection[str], has_sections: bool) -> Any:
    if type(value) is list:
        return [_blanked(item, content, has_sections) for item in value]
    if type(value) is not dict:
        return value
    bare = dict(value)
    for key, item in value.items():
        if key in content:
            # A request that was stored as a delta lacks its content as any other does.
            bare[REQUEST_CONTENT if key == CONTENT_DELTA else key] = bare[key] = None
        elif has_sections and _CHECKS.get(key) in (CapturePolicy._section, CapturePolicy._sections):
            bare[key] = _blanked(item, _CONTENT, has_sections)
    return bare


def id_text(value: object) -> Any:
    """An integer, an enum or a UUID as text. Any other value is left for the caller to check."""
    return value if value is None or type(value) is str else _text_of(value) or value


def name_or_digest(text: str) -> str:
    """The text if it is a name that holds no credential, and otherwise its digest."""
    return text if _is_name(text) and not _has_credential(text) else _digest(text)


@lru_cache(maxsize=128)
def _has_credential(text: str) -> bool:
    return bool(scrub(text) != text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _is_listing(value: object) -> TypeGuard[Collection[object]]:
    """An iterator is none, since to count its items would take them from the game."""
    if value is None or isinstance(value, int | str | bytes | bytearray | Mapping | Enum):
        return False
    return isinstance(value, Collection) and getattr(value, "ndim", 1) != 0


def _is_truth_value(value: object) -> bool:
    return type(value).__name__ in ("bool", "bool_")  # NumPy has had both names.


def _is_name(text: str) -> bool:
    is_id = text.isascii() and " " not in text and '"' not in text
    return "\n" not in text and len(text) <= (MAX_ID_CHARACTERS if is_id else MAX_NAME_CHARACTERS)


def _text_of(value: object) -> str | None:
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID):
        return str(value)
    number = _number_of(value)
    return str(number) if type(number) is int and number.bit_length() <= 256 else None


def _number_of(value: Any) -> float | None:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool):
        return None
    with suppress(TypeError):
        return int(operator.index(value))
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, numbers.Real | Decimal):
            return float(value)
    return None
