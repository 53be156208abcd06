"""Order and deadlines in game time.

Runs overlap, so a record is not in the order of its ticks. Matching events are therefore collected,
and judged when their timeline is rewound by a load, or when the record ends.

Both kinds of rule pair a trigger with an answer. For an order, each `event` is a trigger, and an
earlier `after` answers it. For a deadline, each `after` is a trigger, and a timely `event` answers.

A deadline judges the events within its `withinTicks` again at each load, so a very long window with
many loads is slow.
"""

from __future__ import annotations

import itertools
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from otel_gametrace.content.repeats import Restorer
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import absence
from otel_gametrace.journal.entry import Entry
from otel_gametrace.query.summary import TOOL_CALLS, Summary
from otel_gametrace.rules.conduct import has_succeeded
from otel_gametrace.rules.expressions import Expression, Unanswerable
from otel_gametrace.rules.findings import Finding, Notes, Place, RuleWatcher, Tally, tallied
from otel_gametrace.rules.spec import Deadline, EventPattern, Spec, StoryOrder
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.model import Part, ToolCall, WorldChange
from otel_gametrace.world.base import world_hash

# Tick, then order of arrival. Entries made from one span share a sequence number.
_When = tuple[float, float]
# What an answer is about: a scope of sessions, and the hash of its `same`, if the rule has one.
_Topic = tuple[str, str]
_ANY_SESSION = "any"
# These exist in the game, but a record has them only if it was told to capture them.
_CAPTURED = ("arguments", "result", "payload", "requestContent")
# An expression that takes in the details without naming their keys.
_READS_ALL = re.compile(r'details"?(?!"?\.["\w])|\(@|details\.\*|^\W*\*')
_Item = TypeVar("_Item", bound=tuple[Any, ...])
_CHUNK_ITEMS = 128
_last = itemgetter(-1)


def judge(spec: Spec, tallies: Mapping[str, Tally]) -> Iterator[Finding]:
    for rule in spec.story_rules():
        once = isinstance(rule, Deadline) and rule.by_tick is not None
        noun = "recording" if once else "event"
        yield tallied(_id_of(rule), tallies[_id_of(rule)], f"'{rule.name}'", noun)


class StoryWatcher(RuleWatcher):
    def __init__(self, notes: Notes, spec: Spec) -> None:
        super().__init__(notes)
        self._checks = [_RuleCheck(rule, notes) for rule in spec.story_rules()]
        self._kinds = {pattern.kind for pattern in spec.event_patterns()}
        self._restorer = Restorer()
        # The latest tick of each timeline, the one in play, and those that a load has left behind.
        self._now: dict[str | None, float] = {}
        self._current: str | None = None
        self._left: set[str | None] = set()

    def entry(self, entry: Entry, owner: Part | None) -> None:
        if entry.kind == kinds.SNAPSHOT and entry.details().get("reason") == "load":
            self._load(entry.timeline_id, -math.inf if entry.tick is None else entry.tick)
        elif entry.tick is not None and entry.tick > self._now.get(entry.timeline_id, -math.inf):
            self._now[entry.timeline_id] = entry.tick
            self._current = entry.timeline_id
            self._left.discard(entry.timeline_id)
        if entry.kind in self._kinds:
            details = self._restorer.whole(entry).details()
            self._offer(_Occurrence("kind", entry.kind, entry, owner, details))
        if entry.kind == kinds.TOOL_ENDED and isinstance(owner, ToolCall) and not owner.error:
            details = owner.opened | (owner.closed or {})
            doubt = None if has_succeeded(owner) else "has an outcome that was cut off"
            self._offer(_Occurrence("tool", owner.tool, entry, owner, details, doubt))

    def part(self, part: Part) -> None:
        if isinstance(part, WorldChange) and part.status in ("committed", "uncertain"):
            doubt = "has an uncertain outcome" if part.status == "uncertain" else None
            name = part.fact("type")
            self._offer(_Occurrence("mutation", name, part.first, part, part.opened, doubt))

    def finish(self, summary: Summary) -> None:
        for check in self._checks:
            for name in check.timelines:
                check.settle(name, self._now.get(name, -math.inf), name in self._left)
            check.finish(tools_are_known=TOOL_CALLS not in summary.unknown)

    def _offer(self, occurrence: _Occurrence) -> None:
        for check in self._checks:
            check.take(occurrence)

    def _load(self, name: str | None, tick: float) -> None:
        """A save holds the story up to its tick: its own timeline's, or that of the one in play."""
        parent = name if name in self._now else self._current
        for check in self._checks:
            check.settle(name, self._now.get(name, -math.inf), abandoned=True)
            check.load(name, parent, tick)
        self._left.add(self._current)
        self._left.discard(name)
        self._now[name], self._current = tick, name


def _id_of(rule: StoryOrder | Deadline) -> str:
    return f"story.{'order' if isinstance(rule, StoryOrder) else 'deadline'}:{rule.name}"


def _label(pattern: EventPattern) -> str:
    return str(pattern.kind or pattern.tool or pattern.mutation)


class _Occurrence(NamedTuple):
    """`aspect` is kind, tool or mutation. With `doubt`, the record does not say enough of it."""

    aspect: str
    name: str | None
    entry: Entry
    owner: Part | None
    details: Details
    doubt: str | None = None

    def document(self, expression: str) -> dict[str, Any]:
        """What `where` and `same` see. Raises Unanswerable if it may read lost content."""
        entry = self.entry
        if how := absence(self.details):
            gone = [key for key, value in self.details.items() if value is None]
            is_read = _READS_ALL.search(expression) or any(key in expression for key in gone)
            if is_read or entry.kind in kinds.FOREIGN:
                raise Unanswerable(f"the content of {self.name} is {how}")
        identity = {"sessionId": entry.session_id, "actorId": entry.actor_id}
        return identity | {"inputId": entry.input_id, "tick": entry.tick, "details": self.details}


class _Trigger(NamedTuple):
    when: _When
    same: str | None
    place: Place


class _Timeline:
    """One rule's triggers and answers on one timeline, each in the order of game time."""

    def __init__(self) -> None:
        self.triggers = SortedList[_Trigger]()
        self.unjudged: list[_Trigger] = []
        # The same answers in two orders: one to look them up, and one to rewind them.
        self._by_topic = SortedList[tuple[_Topic, _When]]()
        self._by_time = SortedList[tuple[_When, _Topic]]()

    def add_answer(self, session: str | None, same: str | None, when: _When) -> None:
        topic = (_scope(session), same or "")
        self._by_time.add((when, topic))
        self._by_topic.add((topic, when))
        self._by_topic.add(((_ANY_SESSION, topic[1]), when))

    def first_answer(self, trigger: _Trigger, since: _When) -> _When | None:
        """Looks in the trigger's session. An answer outside any session counts for all of them."""
        session = trigger.place.session_id
        found = []
        for scope in (_ANY_SESSION,) if session is None else (_scope(session), _scope(None)):
            topic = (scope, trigger.same or "")
            answer = next(self._by_topic.since((topic, since)), None)
            if answer is not None and answer[0] == topic:
                found.append(answer[1])
        return min(found, default=None)

    def rewound(self, tick: float, still_open: int) -> _Timeline:
        """This timeline as of `tick`. The triggers of the last `still_open` ticks are judged again.

        Its cost grows with what the load undoes, and not with what the save holds.
        """
        past, end = _Timeline(), ((tick, math.inf),)
        past.triggers = self.triggers.copy()
        past._by_topic, past._by_time = self._by_topic.copy(), self._by_time.copy()
        for when, topic in self._by_time.since(end):
            past._by_time.remove((when, topic))
            past._by_topic.remove((topic, when))
            past._by_topic.remove(((_ANY_SESSION, topic[1]), when))
        for trigger in self.triggers.since(end):
            past.triggers.remove(trigger)
        past.unjudged = list(past.triggers.since(((tick - still_open, -math.inf),)))
        return past


def _scope(session: str | None) -> str:
    return "none" if session is None else f"session {session}"


class _RuleCheck:
    """Checks one rule over one recording."""

    def __init__(self, rule: StoryOrder | Deadline, notes: Notes) -> None:
        self._rule, self._id, self._notes = rule, _id_of(rule), notes
        self._within = rule.within_ticks if isinstance(rule, Deadline) else None
        self._trigger, self._answer = (
            (rule.event, rule.after) if isinstance(rule, StoryOrder) else (rule.after, rule.event)
        )
        self.patterns = [each for each in (self._trigger, self._answer) if each]
        texts = [rule.same, *(pattern.where for pattern in self.patterns)]
        self._expressions = {text: Expression(text) for text in texts if text}
        self.timelines: defaultdict[str | None, _Timeline] = defaultdict(_Timeline)
        self._earliest: Place | None = None
        self._failed: set[_When] = set()
        self._arrivals = itertools.count()

    def take(self, occurrence: _Occurrence) -> None:
        for pattern in self.patterns:
            try:
                if self._matches(pattern, occurrence):
                    self._store(pattern is self._trigger, occurrence)
            except Unanswerable as error:
                self._notes.tallies[self._id].checked += self._trigger is not None
                self._notes.unknown(
                    self._id, Place.of(occurrence.entry, occurrence.owner), str(error)
                )

    def settle(self, name: str | None, now: float, abandoned: bool) -> None:
        """Judge a timeline that has reached `now`. In one that was left, nothing more is due."""
        timeline = self.timelines[name]
        for trigger in timeline.unjudged:
            if trigger.when in self._failed:
                continue
            if self._within is None:
                self._judge_order(trigger, timeline)
            else:
                self._judge_deadline(
                    trigger, timeline, trigger.when[0] + self._within, now, abandoned
                )
        timeline.unjudged = []

    def load(self, name: str | None, parent: str | None, tick: float) -> None:
        self.timelines[name] = self.timelines[parent].rewound(tick, self._within or 0)

    def finish(self, tools_are_known: bool) -> None:
        rule = self._rule
        if not tools_are_known and any(pattern.tool for pattern in self.patterns):
            self._notes.unknown(self._id, None, "The recording's tool calls are not all known.")
        if isinstance(rule, Deadline) and rule.by_tick is not None:
            self._notes.tallies[self._id].checked += 1
            if self._earliest is None:
                self._notes.breach(self._id, None, f"There is no {_label(rule.event)} with a tick.")
            elif (tick := self._earliest.tick or 0) > rule.by_tick:
                reason = f"{_label(rule.event)} came at tick {tick}, and was due by {rule.by_tick}"
                self._notes.breach(self._id, self._earliest, reason)
        for expression in self._expressions.values():
            for name in expression.absent_fields:
                problem = f"reads the field '{name}', which none of its events has."
                self._notes.warnings.append(f"'{rule.name}' {problem}")
                if name in _CAPTURED:
                    self._notes.unknown(self._id, None, f"It {problem} Record with `capture`.")

    def _matches(self, pattern: EventPattern, occurrence: _Occurrence) -> bool:
        wanted = getattr(pattern, occurrence.aspect)
        if wanted is None or occurrence.name not in (wanted, None):
            return False
        if pattern.actor not in (None, occurrence.entry.actor_id):
            return False
        if occurrence.name is None:
            raise Unanswerable(f"the name of a {occurrence.aspect} was not recorded")
        if pattern.where is None:
            return True
        if occurrence.details.get("truncated") is True:
            raise Unanswerable(f"the details of {wanted} were cut off")
        # As in JMESPath, zero is true.
        result = self._expressions[pattern.where].of(occurrence.document(pattern.where))
        return result is not False and result not in (None, "", [], {})

    def _store(self, is_trigger: bool, occurrence: _Occurrence) -> None:
        entry, same = occurrence.entry, None
        if occurrence.doubt or entry.tick is None:
            raise Unanswerable(f"{occurrence.name} {occurrence.doubt or 'has no tick'}")
        if self._rule.same is not None:
            document = occurrence.document(self._rule.same)
            if (value := self._expressions[self._rule.same].of(document)) is None:
                raise Unanswerable(f"{occurrence.name} has no {self._rule.same}")
            same = world_hash(value)  # Equal JSON values have one hash.
        when, timeline = (entry.tick, next(self._arrivals)), self.timelines[entry.timeline_id]
        if is_trigger:
            self._notes.tallies[self._id].checked += 1
            trigger = _Trigger(when, same, Place.of(entry, occurrence.owner))
            if self._within is not None:  # Only a deadline is judged again after a load.
                timeline.triggers.add(trigger)
            timeline.unjudged.append(trigger)
        elif self._trigger is not None:
            timeline.add_answer(entry.session_id, same, when)
        elif self._earliest is None or entry.tick < (self._earliest.tick or 0):
            self._earliest = Place.of(entry, occurrence.owner)

    def _judge_order(self, trigger: _Trigger, timeline: _Timeline) -> None:
        event, after = map(_label, self.patterns)
        answer = timeline.first_answer(trigger, (-math.inf, 0))
        if answer is None:
            self._fail(trigger, f"{event} came without {after}")
        elif answer >= trigger.when:
            self._fail(trigger, f"{event} came before {after}, which was at tick {answer[0]}")

    def _judge_deadline(
        self, trigger: _Trigger, timeline: _Timeline, due: float, now: float, abandoned: bool
    ) -> None:
        answer = timeline.first_answer(trigger, trigger.when)
        owed = f"{_label(self._rule.event)} was due by tick {due}"
        if answer is not None:
            if answer[0] > due:
                self._fail(trigger, f"{owed}, and came at tick {answer[0]}")
        elif now > due:
            self._fail(trigger, f"{owed}, and never came")
        elif not abandoned:
            self._notes.unknown(self._id, trigger.place, f"{owed}; the record ends at tick {now}")

    def _fail(self, trigger: _Trigger, reason: str) -> None:
        self._failed.add(trigger.when)
        self._notes.breach(self._id, trigger.place, reason)


class SortedList(Generic[_Item]):
    """Distinct tuples, held in chunks that are never changed but only replaced."""

    def __init__(self) -> None:
        self._chunks: list[tuple[_Item, ...]] = []

    def copy(self) -> SortedList[_Item]:
        other = SortedList[_Item]()
        other._chunks = self._chunks.copy()
        return other

    def add(self, item: _Item) -> None:
        if not self._chunks:
            self._chunks.append((item,))
            return
        number, index = self._find(item)
        old = self._chunks[number]
        new, half = (*old[:index], item, *old[index:]), len(old) // 2
        is_full = len(new) > _CHUNK_ITEMS
        self._chunks[number : number + 1] = [new[:half], new[half:]] if is_full else [new]

    def remove(self, item: _Item) -> None:
        """The item must be in the list."""
        number, index = self._find(item)
        old = self._chunks[number]
        self._chunks[number : number + 1] = [old[:index] + old[index + 1 :]] if len(old) > 1 else []

    def since(self, start: tuple[Any, ...]) -> Iterator[_Item]:
        """The items that are not less than `start`, in order."""
        first, skipped = self._find(start) if self._chunks else (0, 0)
        for number in range(first, len(self._chunks)):
            chunk = self._chunks[number]
            for index in range(skipped if number == first else 0, len(chunk)):
                yield chunk[index]

    def _find(self, item: tuple[Any, ...]) -> tuple[int, int]:
        """The chunk in which an item belongs, and its place there."""
        number = bisect_left(self._chunks, item, hi=len(self._chunks) - 1, key=_last)
        return number, bisect_left(self._chunks[number], item)
