"""Why is this value what it is? Each change to it, with the decision behind the change.

In a change, `at` is the place that was written. `through` says whether that is the value "itself",
a "parent", a "child", or an earlier item of its list, which is a "shift". `cause` is "mutation", or
the reason of the snapshot that brought the change. It is `ambiguous` if several objects had a label
of the pointer. It has `shiftedBy` if all that happened is that those items were put into the
value's list or taken out of it. Its `reply` is not `certain` if that only came earlier in the
run, or if someone else may have made the change.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import reduce
from operator import attrgetter
from typing import Any

from otel_gametrace.content.capture import RESULTS
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.history.playback import Playback, Selection
from otel_gametrace.history.plays import Plays
from otel_gametrace.history.quotes import quote_of, requesters_in
from otel_gametrace.history.replayer import Applied, Checked, Restored
from otel_gametrace.models.speech import how_to_capture, why_absent
from otel_gametrace.runs import facts
from otel_gametrace.runs.assembler import assemble
from otel_gametrace.runs.model import ModelCall, Run, ToolCall, WorldChange
from otel_gametrace.text import moment
from otel_gametrace.world.attribution import (
    ALSO_POSSIBLE,
    also_possible,
    earliest_tick,
    may_precede,
    ticks_of,
)
from otel_gametrace.world.changes import (
    ABSENT,
    Change,
    child_pointer,
    copy_value,
    differences,
    is_within,
    parse_pointer,
    touches,
    value_at,
)
from otel_gametrace.world.references import REF, References, references_in, target_of

# A value with more parts than this is not repeated whole with each change; `fields` stands for it.
MAX_REPEATED_VALUES = 500

# A change of the world with the decision behind it, as the JSON of a report has it.
Cause = dict[str, Any]


class _Tracker:
    """Follows the value at one pointer through a replay, and through references and labels.

    With `keeps_last`, it follows which object the pointer refers to, and not what that holds.
    """

    def __init__(self, pointer: str, keeps_last: bool = False) -> None:
        self.pointer, self._steps, self._keeps_last = pointer, parse_pointer(pointer), keeps_last
        # A copy of the value, kept up to date, and where the value is stored now.
        self.value: Any = ABSENT
        self.place = pointer
        # Whether the last step changed that copy, if only by moving where an object is stored.
        self.is_rewritten = False
        # Whether it took the value to another place.
        self.has_moved = False
        # The targets of the references that it has held, other than those within it or around it.
        self.elsewhere: dict[str, None] = {}
        # The labels in the pointer that several objects have had at once.
        self.ambiguous: set[str] = set()
        # Whether that was so before the last step, and after it.
        self.had_twins = False, False
        # The state of the step before. Only a world that reports no changes leaves it as it was.
        self._state: Any = ABSENT

    def follow(self, changes: list[Change] | None, state: Any) -> list[Change]:
        """How a step changed the value, if it did. Nothing that is returned changes later."""
        references, was_at, was = References(state), self.place, self.value
        earlier, self._state = self._state, state
        self.place, now = references.locate(self._steps, keeps_last=self._keeps_last)
        self.ambiguous |= references.ambiguous
        self.had_twins = self.had_twins[1], bool(references.ambiguous)
        self.has_moved = was_at != self.place
        inside = None if changes is None or was is ABSENT else self._inside(changes, was_at)
        fields, is_inside = inside or [], inside is not None
        if is_inside:  # The value may be far larger than these changes.
            for each in fields:
                self._mirror(each)
        elif fields := list(differences(was, now, self.pointer)):
            self.value = copy_value(now)
        self.is_rewritten = bool(fields)
        if not any(any(references_in(_sides(each))) for each in fields):
            return fields
        self._note_targets(fields, references)
        old = References(earlier if changes is None else _undone(changes, state))
        if is_inside:
            was = old.locate(self._steps, keeps_last=self._keeps_last)[1]
        found = old.differences(references, was, now, self.pointer)
        if not is_inside:
            return list(found)
        if next(found, None) is None:
            return []
        return [it for it in fields if any(old.differences(references, *_sides(it)))]

    def _inside(self, changes: list[Change], place: str) -> list[Change] | None:
        """The changes within the value that was at `place`. None if it is now another value."""
        found = []
        for each in changes:
            if each.pointer.startswith(f"{place}/"):
                pointer = self.pointer + each.pointer[len(place) :]
                found.append(Change(pointer, each.before, each.after, each.shifts))
            elif touches(each, place):
                if not each.shifts or (each.after is ABSENT and is_within(place, each.pointer)):
                    return None
                holder = each.pointer.rpartition("/")[0]
                index, slash, rest = place[len(holder) + 1 :].partition("/")
                place = f"{holder}/{int(index) + (-1 if each.after is ABSENT else 1)}{slash}{rest}"
        return found if place == self.place else None

    def _note_targets(self, fields: list[Change], references: References) -> None:
        for field in fields:
            for _, target in references_in(_sides(field)[1]):
                place, value = references.stored_at(target)
                if not is_within(place, self.place) and not is_within(self.place, place):
                    # In a pointer, a label is also that of the references in its list.
                    is_clear = (
                        value is ABSENT or references.locate(parse_pointer(target))[0] == place
                    )
                    self.elsewhere[target if is_clear else place] = None

    def _mirror(self, change: Change) -> None:
        *steps, last = parse_pointer(change.pointer)[len(self._steps) :]
        holder = value_at(self.value, steps)
        key: Any = int(last) if type(holder) is list else last
        if change.after is ABSENT:
            # A snapshot shortens a list by removing each of its last items where that stood.
            del holder[slice(key, None) if type(holder) is list and not change.shifts else key]
        elif change.before is ABSENT and type(holder) is list:
            holder.insert(key, copy_value(change.after))
        else:
            holder[key] = copy_value(change.after)


def _sides(change: Change) -> list[Any]:
    """The values before and after, with the target of a reference as that reference."""
    sides = [change.before, change.after]
    if change.pointer.endswith(f"/{REF}"):
        return [side if side is ABSENT else {REF: side} for side in sides]
    return sides


def _undone(changes: list[Change], state: Any) -> Any:
    """The state before these changes. It shares with `state` all that they did not reach."""
    top, copies = {"": state}, {}
    for change in reversed(changes):
        holder: Any = top
        key: Any = ""
        for step in parse_pointer(change.pointer):
            if id(holder[key]) not in copies:
                holder[key] = holder[key].copy()
                copies[id(holder[key])] = holder[key]
            holder = holder[key]
            key = int(step) if type(holder) is list else step
        if change.before is ABSENT:
            del holder[key]
        elif change.shifts:
            holder.insert(key, change.before)
        else:
            if type(holder) is list:  # A snapshot may have cut several items off its end.
                holder += [None] * (key + 1 - len(holder))
            holder[key] = change.before
    return top.get("", ABSENT)


def blame_source(source: Source, pointer: str, selection: Selection) -> dict[str, Any]:
    try:
        # Of a field such as a villager's cell, the question is who pointed it at another object.
        last = "".join(parse_pointer(pointer)[-1:])
        keeps_last = not (last.isdigit() or last.startswith("["))
        tracker = _Tracker(pointer, keeps_last)
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    playback = Playback(source, selection)
    report: dict[str, Any] = {"pointer": pointer, "tick": selection.until_tick}
    plays = Plays()
    # Each change and each load, by its step.
    found: dict[int, Cause] = {}
    begun, before, bypass = False, None, None
    for step in playback:
        if isinstance(step, Checked) and bypass is None:
            bypass = _bypass(step, tracker.place)
        if not isinstance(step, Applied | Restored):
            continue
        load = plays.take(step)
        fields = tracker.follow(step.changes, playback.replayer.state)
        if tracker.is_rewritten or load or not begun:
            after = _if_small(tracker.value)
            if begun and (fields or load):
                described = _described(step, tracker, fields, before, after)
                found[plays.steps] = cause_of(step) | described
            elif not begun and tracker.value is not ABSENT:
                report["initial"] = copy_value(tracker.value)
            begun, before = True, after
    require_a_world(playback)
    if any(each["fields"] for each in found.values()):
        plays.find_saves(source, selection)
    changes = _across_loads(found, plays)
    warnings = playback.warnings() + playback.gap_messages()
    if playback.mismatch is not None:
        warnings.append(bypass or mismatch_warning(playback.mismatch))
    warnings += (
        f"Several objects have had the label {label} at once, and it then led to none of them. "
        "Use an index, or a field that tells them apart."
        for label in sorted(tracker.ambiguous)
    )
    ticks = _unsure_within(playback, _Tracker(pointer, keeps_last))
    report |= {"unsureWithin": ticks} if ticks else {}
    if tracker.value is not ABSENT:
        report["value"] = tracker.value
    elif not changes and not tracker.ambiguous and not ticks:
        warnings.append(_never_there(pointer, playback.replayer.state))
    if tracker.elsewhere:
        report["storedElsewhere"] = list(tracker.elsewhere)
    if advice := trace_back(source, changes, quoting=True):
        report["captureAdvice"] = advice
    complete = not playback.gaps and playback.mismatch is None and not tracker.ambiguous
    return report | {"complete": complete, "changes": changes, "warnings": warnings}


def _unsure_within(playback: Playback, tracker: _Tracker) -> str | None:
    """The ticks of a change to the value that was left out, and yet may have been made in time."""
    limit, later = playback.selection.until_tick, playback.unsure_until
    if limit is None or later is None:
        return None
    further = Playback(playback.source, replace(playback.selection, until_tick=later))
    found = None
    for step in further:
        if isinstance(step, Applied | Restored):
            is_changed = tracker.follow(step.changes, further.replayer.state)
            if is_changed and may_precede(cause := cause_of(step), limit):
                found = found or ticks_of(cause)
    return found


def _across_loads(found: dict[int, Cause], plays: Plays) -> list[Cause]:
    """A load that left the value as it was counts only if it may have undone a change to it."""
    loads, stands = {it.step: it for it in plays.loads}, plays.standing()
    changes: list[Cause] = []
    latest = 0
    for step, change in found.items():
        if (load := loads.get(step)) is not None:
            if not change["fields"] and latest <= (load.saved_at if load.is_certain else 0):
                continue
            change["save"] = {"sequence": load.saved_sequence, "certain": load.is_certain}
        changes.append(change if stands(step) else change | {"abandoned": True})
        latest = step
    return changes


def last_writers(
    source: Source, selection: Selection, values: Mapping[str, Any], position: int
) -> dict[str, Cause]:
    """For each pointer that has had a value by that position, what gave it the latest one.

    `values` has what is shown at each pointer, or ABSENT. For a reference, the writer is the one
    who made it refer to that object. Where a load has undone the latest change, it is the load.
    """
    playback = Playback(source, replace(selection, until_position=position))
    trackers = {}
    for pointer, value in values.items():
        is_target = pointer.endswith(f"/{REF}") and target_of({REF: value}) is not None
        place = pointer.removesuffix(f"/{REF}") if is_target else pointer
        trackers[pointer] = _Tracker(place, is_target or target_of(value) is not None)
    plays, last_load = Plays(), None
    found: dict[str, tuple[int, Applied | Restored]] = {}
    for step in playback if trackers else ():
        if isinstance(step, Applied | Restored):
            last_load = step if plays.take(step) else last_load
            state, writer = playback.replayer.state, (plays.steps, step)
            found |= {key: writer for key, it in trackers.items() if it.follow(step.changes, state)}
    plays.find_saves(source, playback.selection)
    stands = plays.standing()
    return {
        pointer: cause_of(step if last_load is None or stands(number) else last_load)
        for pointer, (number, step) in found.items()
        # Nobody removed a value that is shown as absent only because it is stored elsewhere.
        if values[pointer] is not ABSENT or trackers[pointer].value is ABSENT
    }


def require_a_world(playback: Playback) -> None:
    """Without a single mutation replayed, an empty answer would be a false one."""
    if playback.replayer.world is None and not playback.gaps:
        problem = "it holds no snapshot and no mutation, so there is no world to look into"
        raise InvalidInputError(problem, playback.source.name)
    if playback.all_unusable:
        problem = "none of its mutations can be replayed. " + " ".join(playback.gap_messages())
        raise InvalidInputError(problem, playback.source.name)


def mismatch_warning(check: Checked) -> str:
    return (
        f"The game's world was not the replayed one at {_moment(check)}, so not every change is "
        "in the record. `gametrace replay` shows where."
    )


def _bypass(check: Checked, pointer: str) -> str | None:
    for field in check.fields or ():
        if touches(field, pointer):
            return (
                f"By {_moment(check)}, the game had changed {field.pointer} without recording it. "
                "`gametrace replay` shows both values."
            )
    return None


def _moment(check: Checked) -> str:
    return moment(check.entry.tick, check.entry.sequence)


def _described(
    step: Applied | Restored,
    tracker: _Tracker,
    fields: list[Change],
    before: Any,
    after: Any,
) -> dict[str, Any]:
    """`before` and `after` are a one-item list each, or None for a value that is too large."""
    found: dict[str, Any] = {}
    if before is None or after is None:
        found["valuesOmitted"] = True
    else:
        found["before"], found["after"] = (None if v is ABSENT else v for v in before + after)
    if any(tracker.had_twins):
        found["ambiguous"] = True
    pointer = tracker.place
    reaching = [each for each in step.changes or () if touches(each, pointer)]
    if tracker.has_moved:  # A reference stays with its object when a list shifts.
        reaching = [each for each in reaching if _route(each, pointer) != "shift"]
    elif reaching and all(_only_shifts(each, tracker) for each in reaching):
        found["shiftedBy"] = [each.to_json() for each in reaching]
    found["through"] = _route(reaching[-1], pointer) if reaching else None
    found["at"] = reaching[-1].pointer if reaching else None
    found["fields"] = [each.to_json() for each in fields]
    return found


def _only_shifts(change: Change, tracker: _Tracker) -> bool:
    """When an item is taken out and the next takes its place, neither has changed."""
    route = _route(change, tracker.place)
    is_followed = change.shifts and change.after is ABSENT and tracker.value is not ABSENT
    return route == "shift" or (route != "child" and is_followed)


def _route(change: Change, pointer: str) -> str:
    if change.pointer == pointer:
        return "itself"
    if is_within(change.pointer, pointer):
        return "child"
    return "parent" if is_within(pointer, change.pointer) else "shift"


def _if_small(value: Any) -> list[Any] | None:
    parts = [value]
    for part in parts:
        if type(part) in (dict, list):
            if len(parts) + len(part) > MAX_REPEATED_VALUES:
                return None
            parts += part.values() if type(part) is dict else part
    return [copy_value(value)]


def _never_there(pointer: str, state: Any) -> str:
    problem, reached = f"The world never has a value at {pointer}.", ""
    references, steps = References(state), parse_pointer(pointer)
    for depth, step in enumerate(steps, 1):
        if (inner := references.locate(steps[:depth])[1]) is ABSENT:
            if type(state) is list:
                names = (key for item in state if type(item) is dict for key in item)
                for name in dict.fromkeys(["name", *names]):
                    meant = [*steps[: depth - 1], f"[{name}={step}]", *steps[depth:]]
                    if references.locate(meant)[1] is not ABSENT:
                        return f"{problem} It has {reduce(child_pointer, meant, '')}."
            keys = list(state) if type(state) is dict else []
            near = get_close_matches(step, keys, n=3) or keys[:8]
            choices = ", ".join(child_pointer(reached, key) for key in near)
            return f"{problem} It has {choices}." if choices else problem
        state, reached = inner, child_pointer(reached, step)
    return problem


def cause_of(step: Applied | Restored) -> Cause:
    """What the step's own entry says. `trace_back` fills in the rest."""
    entry = step.entry
    mutation = step.mutation if isinstance(step, Applied) else None
    details = entry.details() if mutation else {}
    others = also_possible(details)
    return {
        "sequence": entry.sequence,
        "cause": "mutation" if isinstance(step, Applied) else step.reason,
        "tick": entry.tick,
        **earliest_tick(details),
        "timelineId": entry.timeline_id,
        "operationalTimestamp": entry.timestamp,
        "sessionId": entry.session_id,
        "actorId": entry.actor_id,
        "inputId": entry.input_id,
        "inputType": None,
        "type": mutation and mutation.type,
        "operationId": mutation and mutation.operation_id,
        "tool": None,
        "toolCallId": None,
        "modelCall": None,
        "traceId": entry.trace_id,
        "spanId": entry.span_id,
    } | ({ALSO_POSSIBLE: others} if others else {})


def trace_back(source: Source, causes: Iterable[Cause | None], quoting: bool = False) -> str | None:
    """Add to each mutation its tool call, its model call and its ids as they are exported.

    With `quoting`, it also adds the reply, and says why if one of those is not in the record.
    This is a reading of its own, so that only the few changes that matter are kept in memory.
    """
    wanted: dict[tuple[int, str], list[Cause]] = {}
    for cause in causes:
        if cause is not None and cause["cause"] == "mutation":
            wanted.setdefault((cause["sequence"], cause["operationalTimestamp"]), []).append(cause)
    if not wanted:
        return None
    advice = None
    for part in assemble(source.entries()):
        if isinstance(part, WorldChange):
            for cause in wanted.get(_key(part), ()):
                cause |= _decision(part, None, None)
        elif isinstance(part, Run):  # By now its calls have ended, and their details are whole.
            changes = [each for each in part.changes if _key(each) in wanted]
            replies, requesters = _last_replies(part), requesters_in(part) if changes else {}
            for change in changes:
                call = change.tool_call
                reply = _reply_behind(change, replies, requesters)
                found = _decision(change, part, reply)
                if quoting and reply is not None:
                    is_certain = call in requesters and not also_possible(change.opened)
                    if quote := quote_of(reply, found["tool"], is_certain):
                        found["reply"] = quote
                    if not reply.error and (closed := reply.closed or {}).get("result") is None:
                        header = source.integrity.header
                        advice = why_absent(closed, "result") or how_to_capture(header, RESULTS)
                for cause in wanted[_key(change)]:
                    cause |= found
    return advice


def _key(change: WorldChange) -> tuple[int, str]:
    """With the time, since recordings that spans carried into another keep their own numbers."""
    return change.first.sequence, change.first.timestamp


def _decision(change: WorldChange, run: Run | None, reply: ModelCall | None) -> Cause:
    call = change.tool_call
    reply = reply or (call.requested_by if call else None)
    found = {
        "tool": (call and call.tool) or change.fact("tool"),
        "toolCallId": (call and call.call_id) or change.fact("toolCallId"),
        "modelCall": reply and _model_call(reply),
        "traceId": change.trace_id,
        "spanId": change.span_id,
    }
    if call is not None and "arguments" in call.opened:
        found["arguments"] = call.opened["arguments"]
    if run is not None:
        found["inputType"] = facts.text(run.opened.get("type"))
        if run.opened.get("payload") is not None:
            found["input"] = run.opened["payload"]
    return found


def _last_replies(run: Run) -> list[ModelCall]:
    """The calls that can be the last begun of those that have ended, in the order of their ends."""
    found: list[ModelCall] = []
    for call in reversed(run.model_calls):
        if not call.unfinished and (not found or call.end_ns < found[-1].end_ns):
            found.append(call)
    return found[::-1]


def _reply_behind(
    change: WorldChange, replies: Sequence[ModelCall], requesters: dict[ToolCall, ModelCall]
) -> ModelCall | None:
    """The reply that asked for its tool. For a mutation without a tool, it is the run's latest."""
    if (call := change.tool_call) is not None:
        return requesters.get(call, call.requested_by)
    ended = bisect_right(replies, change.start_ns, key=attrgetter("end_ns"))
    return replies[ended - 1] if ended else None


def _model_call(call: ModelCall) -> dict[str, Any]:
    usage = call.usage
    return {
        "sequence": call.first.sequence,
        "provider": call.provider,
        "model": call.model,
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "error": call.error,
        "spanId": call.span_id,
    }
