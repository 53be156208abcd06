"""What is new in a prompt, against the same actor's earlier prompts and its own replies.

A prompt is lined up with the recent conversation that shares the most messages with it. A message
is left out only if that conversation has it in the same order, and the last one never is. So a
player who says "yes" twice is heard twice. A message that replaces a similar one, such as an edited
system prompt or a log that grows, is lined up with it in the same way, line by line.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import count

import orjson
from msgspec import Struct
from msgspec.structs import replace

from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.dialogue import gap_in_prompt, messages_of, text_of
from otel_gametrace.models.messages import Message, Part, parsed
from otel_gametrace.models.speech import strings_in
from otel_gametrace.results import Row
from otel_gametrace.runs import facts
from otel_gametrace.runs.details import known
from otel_gametrace.runs.model import ModelCall

# What is forgotten only makes a later prompt show more.
_CONVERSATIONS_PER_ACTOR = 32
_MAX_REMEMBERED_BYTES = 64 * 1024 * 1024
_BYTES_PER_MESSAGE = 256
# A shorter text is shown whole, unless it has only gained lines at its end.
_MIN_SHARED_CHARACTERS = 80
_LISTS = ("messages", "contents", "input")
_STRETCH = 32
_GAP = "[...]"

# Stores a whole prompt, and returns a number for it. It is also given the earlier prompt that is
# most like it, with that one's number; or no messages and None.
Store = Callable[[list[Message], list[Message], int | None], int]


class _Item(Struct, gc=False):
    """A message, and a `key` that is equal for messages that say the same."""

    key: bytes
    message: Message


class _Conversation(Struct, eq=False):
    """A prompt of `asked` messages and then its reply, and where in the record it was sent."""

    items: list[_Item]
    keys: set[bytes]
    asked: int
    place: Row
    size: int
    stored: int | None = None


class Prompt(Struct):
    """The `messages` that are new, and the number of those that the prompt `since` had already."""

    messages: list[Message]
    left_out: int
    since: Row | None
    _conversation: _Conversation | None
    # Why the model may have been told more than was recorded.
    gap: str | None
    # The number that the `Store` gave to the whole prompt.
    stored: int | None = None

    def answer(self, replies: list[Message]) -> None:
        """The model's own reply is no news when the next prompt repeats it."""
        if self._conversation is not None:
            items = [*map(_item_of, replies)]
            self._conversation.items += items
            self._conversation.keys.update(each.key for each in items)
        self._conversation = None

    def to_json(self) -> Row:
        return {
            "messages": self.messages,
            "messagesLeftOut": self.left_out,
            "since": self.since,
        } | known(stored=self.stored)


class Conversations:
    """The recent conversations of each actor in each session. With `full`, nothing is left out."""

    def __init__(self, full: bool = False, store: Store | None = None) -> None:
        self._full, self._store = full, store
        self._recent: OrderedDict[tuple[str | None, str | None], list[_Conversation]] = (
            OrderedDict()
        )
        self._size = 0
        # A message is sent again on each turn, and is read only on the first.
        self._read: dict[bytes, list[_Item]] = {}
        self._read_bytes = 0

    def ask(self, call: ModelCall) -> Prompt | None:
        """None if the call's prompt was not captured."""
        if not (items := self._items_of(call)):
            return None
        if self._full:
            return Prompt([each.message for each in items], 0, None, None, gap_in_prompt(call))
        first, keys = call.first, [each.key for each in items]
        place = {"sequence": first.sequence, "tick": first.tick}
        now = _Conversation(items, set(keys), len(items), place, sum(map(len, keys)))
        recent = self._recent.setdefault((first.session_id, first.actor_id), [])
        self._recent.move_to_end((first.session_id, first.actor_id))
        base = max(reversed(recent), key=lambda it: _likeness(now, it), default=None)
        old = base.items if base else []
        if self._store is not None:
            earlier = [each.message for each in old[: base.asked]] if base else []
            whole = [each.message for each in items]
            now.stored = self._store(whole, earlier, base.stored if base else None)
        places = _lined_up([each.key for each in old], keys)
        if base is not None:
            _find_echoes(base, items, places)
        places[-1] = None
        unused = set(range(len(old))).difference(places)
        replaced = [old[index].message for index in sorted(unused) if old[index].key != keys[-1]]
        new = [item.message for item, at in zip(items, places, strict=True) if at is None]
        shown = _without_old_text(new, replaced)
        is_trimmed = any(one is not other for one, other in zip(shown, new, strict=True))
        if base is not None and base.asked - 1 not in unused:  # This prompt carries it on.
            recent.remove(base)
            self._size -= base.size
        self._remember(now, recent)
        since = base.place if base and (is_trimmed or len(new) < len(items)) else None
        return Prompt(shown, len(items) - len(new), since, now, gap_in_prompt(call), now.stored)

    def _remember(self, conversation: _Conversation, recent: list[_Conversation]) -> None:
        recent.append(conversation)
        self._size += conversation.size
        if len(recent) > _CONVERSATIONS_PER_ACTOR:
            self._size -= recent.pop(0).size
        while self._size > _MAX_REMEMBERED_BYTES and len(self._recent) > 1:
            self._size -= sum(each.size for each in self._recent.popitem(last=False)[1])

    def _items_of(self, call: ModelCall) -> list[_Item]:
        request = facts.section(call.opened, REQUEST_CONTENT)
        if not (request := request or facts.section(call.closed or {}, REQUEST_CONTENT)):
            return []
        lists = [key for key in _LISTS if request.get(key)]
        if len(lists) != 1 or type(request[lists[0]]) is not list or request.get("images"):
            return _items_in(call, request)
        if self._read_bytes > _MAX_REMEMBERED_BYTES // 4:
            self._read, self._read_bytes = {}, 0
        items, stored = _items_in(call, request | {lists[0]: None}), request[lists[0]]
        try:
            encoded = list(map(orjson.dumps, stored))
        except TypeError:  # Such as half an emoji, which only the slower encoder takes.
            encoded = list(map(dump_value, stored))
        for data, message in zip(encoded, stored, strict=True):
            if (found := self._read.get(data)) is None:
                found = self._read[data] = _items_in(call, {lists[0]: [message]})
                self._read_bytes += len(data) + _BYTES_PER_MESSAGE
            items += found
        return items


def without_blobs(message: Message) -> Message:
    """The message with the size of each image or sound in place of its data."""
    return message | {"parts": [*map(_without_blob, message["parts"])]}


def _without_blob(part: Part) -> Part:
    if part["type"] != "blob":
        return part
    about = {key: value for key, value in part.items() if key != "content"}
    return about | {"bytes": len(part["content"].rstrip("=")) * 3 // 4}


def _items_in(call: ModelCall, request: facts.Details) -> list[_Item]:
    with_only_this = replace(call, opened={REQUEST_CONTENT: request}, closed=None)
    return [*map(_item_of, messages_of(with_only_this) or ())]


def _item_of(message: Message) -> _Item:
    key = dump_value([message["role"], message.get("name"), _said(message) or message["parts"]])
    return _Item(key, without_blobs(message))


def _said(message: Message) -> list[object]:
    """A game that sends a reply back may drop its reasoning, its padding and its calls' ids."""
    said: list[object] = []
    for part in message["parts"]:
        if part["type"] == "tool_call":
            said.append([part["name"], part.get("arguments") or None])
        elif part["type"] != "reasoning":
            said.append(part["content"].strip() if part["type"] == "text" else part)
    return list(filter(None, said))


def _find_echoes(base: _Conversation, items: list[_Item], places: list[int | None]) -> None:
    """Some frameworks send a reply back in several messages, or under the agent's name.

    A game may send only the words after the model's thoughts, or one field of its JSON.
    """
    own: list[object] = []
    for reply in (item.message for item in base.items[base.asked :]):
        words = (text_of([reply]) or "").rpartition("</think>")[2].strip()
        own += [*map(_as_data, _said(reply)), _as_data(words), *strings_in(words)]
    for index in [index for index, at in enumerate(places) if at is None]:
        message = items[index].message
        said = map(_as_data, _said(message) or [None])
        if message["role"] == "assistant" and all(part in own for part in said):
            places[index] = base.asked


def _as_data(said: object) -> object:
    return parsed(said) if type(said) is str else said


def _likeness(now: _Conversation, earlier: _Conversation) -> int:
    """The bytes that two prompts are known to share, counting a last message that has grown."""
    shared = sum(map(len, now.keys & earlier.keys))
    last, before = now.items[-1].key, earlier.items[earlier.asked - 1].key
    # A key ends with the few bytes that close its JSON.
    has_grown = len(before) < len(last) and last.startswith(before[:-3])
    return shared + len(before) * has_grown


def _lined_up(old: Sequence[object], new: Sequence[object]) -> list[int | None]:
    """For each item of `new`, its place in `old`, or None. The places ascend."""
    found: list[int | None] = []
    last_places, following = dict(zip(old, count())), 0
    while len(found) < len(new):
        start = len(found)
        if last_places.get(new[start], -1) < following:
            found.append(None)
            continue
        place = old.index(new[start], following)
        # Most of a conversation is in the same order as before, so it is compared in stretches.
        stretch = old[place : place + _STRETCH]
        following = place + (len(stretch) if stretch == new[start : start + len(stretch)] else 1)
        found += range(place, following)
    return found


def _without_old_text(new: list[Message], replaced: list[Message]) -> list[Message]:
    """Each new message is compared with the next one of its role that is no longer there."""
    earlier: defaultdict[str, deque[Message]] = defaultdict(deque)
    for message in replaced:
        earlier[message["role"]].append(message)
    shown = []
    for message in new:
        candidates = earlier[message["role"]]
        old = candidates.popleft()["parts"] if candidates else []
        parts = [*map(_edited, old, message["parts"]), *message["parts"][len(old) :]]
        shown.append(message if parts == message["parts"] else message | {"parts": parts})
    return shown


def _edited(old: Part, new: Part) -> Part:
    """The part with only its new text, if it is mostly the old one."""
    if not old["type"] == new["type"] == "text":
        return new
    before, after = old["content"], new["content"]
    if before and len(after) > len(before) and after.startswith(before):
        at_line_end = "\n" in after[len(before) - 1 : len(before) + 1]
        if at_line_end or (len(before) >= _MIN_SHARED_CHARACTERS and after[len(before)] == " "):
            return new | {
                "content": after[len(before) :].lstrip(),
                "charactersLeftOut": len(before),
            }
    lines, old_lines = after.split("\n"), before.split("\n")
    places = _lined_up(old_lines, lines)
    shared = sum(len(line) + 1 for line, at in zip(lines, places, strict=True) if at is not None)
    if shared < max(_MIN_SHARED_CHARACTERS, len(before) / 2) or before == after:
        return new
    unused = sorted(set(range(len(old_lines))).difference(places))
    return new | {
        "content": _excerpt(lines, [index for index, at in enumerate(places) if at is None]),
        "charactersLeftOut": min(shared, len(after)),
        "removed": _excerpt(old_lines, unused),
    }


def _excerpt(lines: list[str], chosen: list[int]) -> str:
    """The chosen lines, with a mark between those that are not neighbours."""
    marked = (
        f"{_GAP}\n{lines[index]}" if number and chosen[number - 1] != index - 1 else lines[index]
        for number, index in enumerate(chosen)
    )
    return "\n".join(marked)
