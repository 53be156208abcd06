"""Compares a rerun's record with the original. Apart from how the game ended, they tell it all."""

import json
from collections.abc import Iterator
from typing import Any

from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.content.repeats import restored, shared_ends
from otel_gametrace.history.playback import Selection
from otel_gametrace.journal.entry import is_by_bridge
from otel_gametrace.reruns.sameness import (
    LISTED,
    Differences,
    differences_before,
    differences_of,
    listed,
)
from otel_gametrace.reruns.script import MUTATION, REQUEST, RUN, VALUE, Script, Step, is_live
from otel_gametrace.results import RerunResult, Row
from otel_gametrace.runs.details import DRIFT, MISS
from otel_gametrace.runs.facts import Details, section
from otel_gametrace.world.changes import ABSENT, differences

# Only this many changed requests are described, since each must be held whole for that.
_DESCRIBED = 100
_CONTEXT_CHARACTERS, _EXCERPT_CHARACTERS = 30, 200
_NO_RECORD = (
    "The game wrote no record, so nothing was answered. Unless its output says that the rerun "
    "stopped it, it may have asked a real model. It must call `gt.record`, or have its "
    "GAMETRACE_FILE and launcher. For a game in another language, use "
    "`gametrace serve --gateway HOST:PORT --rerun RECORD`."
)


def compare(
    original: Script,
    new: Script | None,
    selection: Selection,
    live_from_tick: int | None,
    stopped: str | None,
    crash: str | None,
) -> RerunResult:
    """`new` is None if the game wrote no record. `stopped` is why the rerun stopped, if known."""
    asked = _questions(new) if new else []
    given = [step for step in asked if step.link and step.link["outcome"] != MISS]
    used = {step.link.get("sequence") for step in given if not step.link.get("isEarlier")}
    unused = [
        step
        for step in _questions(original)
        if step.position not in used and not is_live(step.tick, live_from_tick)
    ]
    notes = new.notes if new else []
    stop = next((note for note in notes if "stopped" in note), {})
    stopped = stop.get("stopped") or stopped
    changed = [it for it in asked if it.link.get("outcome") in (DRIFT, MISS) and _original(it)]
    rows = list(_changed_requests(original, new, changed)) if new and changed else []
    miss = next((row for row, it in zip(rows, changed, strict=True) if _is_miss(it)), None)

    warnings = [str(note[key]) for note in notes for key in ("gaveUp", "died") if key in note]
    found = Differences(problems=[] if stopped else [_NO_RECORD])
    if new is not None:
        if stopped:
            found = _before_the_stop(original, new, selection, stop.get("at", 0), changed)
        else:
            found = differences_of(original, new, selection)
            found.problems[:0] = listed("The game did not ask for", [str(it) for it in unused])
            # The later launches explain the differences, unless it was a bridge that restarted.
            is_short = new.launches < original.launches
            is_short &= not is_by_bridge(original.integrity.header)
            if is_short and (found.divergence or found.problems):
                found = Differences(problems=[_launches_text(original)])
        warnings += [*found.warnings, *_in_other_ticks(original, given), *new.integrity.warnings]
    problems = [_divergence_text(found.divergence)] if found.divergence else []
    problems += found.problems
    if stopped:
        problems.insert(0, _stop_text(stopped, miss, original, stop, bool(problems)))
    elif new is not None and original.crash is not None and new.crash == original.crash:
        warnings.append(f"The game raised {new.crash}, as the recorded game did.")
    elif crash or (new is not None and (new.crash or original.crash)):
        problems.insert(0, _crash_text(original, new, crash))
    warnings += (it for it in _doubts(original, live_from_tick) if it not in problems)
    return {
        "passed": not problems,
        "path": new.source.name if new else None,
        "answered": len(given),
        "live": sum(not step.link for step in asked),
        "drift": [row for row, it in zip(rows, changed, strict=True) if not _is_miss(it)],
        "unused": len(unused),
        "stopped": bool(stopped),
        "pastEnd": "isPastTheEnd" in stop,
        "miss": miss,
        "divergence": found.divergence,
        "problems": problems,
        "warnings": list(dict.fromkeys(warnings)),
    }


def change_lines(row: Row) -> Iterator[str]:
    """The changed parts of a request, from an item of `drift` or from `miss`."""
    for change in row["changes"] or ():
        yield f"  {change['pointer']}"
        yield f"    recorded: {change.get('recorded', '(nothing)')}"
        yield f"    now:      {change.get('now', '(nothing)')}"
    if row["changes"] == []:
        yield "  The change is in a part that `model_call` was not given, such as a tool."
    elif (more := (row["changeCount"] or 0) - LISTED) > 0:
        yield f"  and {more} more."


def _questions(script: Script) -> list[Step]:
    """The model calls that got their answer, and the remembered values."""
    requests = [call.request for call in script.calls if call.request.end or call.request.link]
    steps = requests + [step for step in script.steps if step.kind == VALUE]
    return sorted(steps, key=lambda step: step.position)


def _original(step: Step) -> int | None:
    return step.link.get("sequence")


def _is_miss(step: Step) -> bool:
    return bool(step.link["outcome"] == MISS)


def _changed_requests(original: Script, new: Script, steps: list[Step]) -> Iterator[Row]:
    described = [*steps[:_DESCRIBED], *filter(_is_miss, steps)]
    recorded = _requests(original, set(map(_original, described)))
    now = _requests(new, {step.position for step in described})
    for step in steps:
        changes = count = None
        if step.position in now:
            found = list(differences(recorded.get(_original(step)), now[step.position]))
            count = len(found)
            changes = [_excerpts(it.pointer, it.before, it.after) for it in found[:LISTED]]
        place = {"actorId": step.actor, "tick": step.tick, "sequence": _original(step)}
        yield place | {"changeCount": count, "changes": changes}


def _requests(script: Script, sequences: set[Any]) -> dict[object, Details]:
    """Each request as it was sent, where its content takes the place of the counts."""
    found: dict[object, Details] = {}
    spans: dict[str | None, int] = {}
    for entry in restored(script.source.whole()):
        if entry.sequence in sequences:
            spans[entry.span_id] = entry.sequence
        if (sequence := spans.get(entry.span_id)) is not None:
            details = entry.details()
            parts = section(details, "modelRequest") | section(details, REQUEST_CONTENT)
            found[sequence] = found.get(sequence, {}) | parts
    for request in found.values():
        if type(request.get("messages")) is int:
            del request["messages"]
    return found


def _excerpts(pointer: str, recorded: Any, now: Any) -> Row:
    """Of two texts, only the part that differs, with a few words on either side."""
    head = tail = 0
    if type(recorded) is str and type(now) is str:
        head, tail = (max(0, each - _CONTEXT_CHARACTERS) for each in shared_ends(recorded, now))
    row = {"pointer": pointer}
    for side, value in (("recorded", recorded), ("now", now)):
        if value is not ABSENT:
            text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
            end = min(len(text) - tail, head + _EXCERPT_CHARACTERS)
            shown = "..." * (head > 0) + text[head:end] + "..." * (end < len(text))
            row[side] = json.dumps(shown, ensure_ascii=False) if type(value) is str else shown
    return row


def _before_the_stop(
    original: Script, new: Script, selection: Selection, stopped_at: int, changed: list[Step]
) -> Differences:
    """What had gone otherwise before the stop, which is often what changed the request."""
    missed = next(filter(_is_miss, changed), None)
    if missed is not None and _had_nothing_to_wait_for(original, missed):
        cuts = _original(missed) or 0, int(missed.position)
        found = differences_before(original, new, selection, cuts)
        return Differences(found.divergence, found.problems)
    divergence = differences_of(original, new, selection).divergence
    # Later on, the worlds are apart only since one of them was not played on.
    return Differences(divergence if divergence and divergence["bSequence"] < stopped_at else None)


def _had_nothing_to_wait_for(original: Script, missed: Step) -> bool:
    """A request is not held, so other runs may not yet have done what they did before it."""
    steps = [it for it in original.steps if it.position <= (_original(missed) or 0)]
    *earlier, request = [it for it in steps if it.kind != MUTATION or not it.is_reported]
    is_alone = all(
        it.end is not None and it.end.position < request.position
        for it in earlier
        if it.kind in (RUN, REQUEST) and it.run is not (request.run or it)
    )
    return is_alone and request.tick == missed.tick


def _in_other_ticks(original: Script, given: list[Step]) -> list[str]:
    recorded = {call.request.position: call.request.end for call in original.calls}
    pairs = ((step.end, recorded.get(_original(step) or 0)) for step in given)
    moved = [
        f"{then} came in tick {now.announced}, not {then.announced}"
        for now, then in pairs
        if now and then and now.announced != then.announced
    ]
    return listed("The game's loop could not be held:", moved)


def _stop_text(why: str, miss: Row | None, original: Script, stop: Details, has_cause: bool) -> str:
    lines = [f"The rerun stopped, since {why}.", *(change_lines(miss) if miss else ())]
    if stop.get("isPastTheEnd"):
        lines.append(
            f"It has played on past the end, where the recorded game {original.abrupt_end}."
        )
    elif has_cause:
        lines.append("The game had gone otherwise before that:")
    elif miss is not None:
        lines.append("If that is meant, allow it with --allow-drift.")
    elif why.startswith(f"the {VALUE} "):
        lines.append("If the game has only since begun to remember it, record the game again.")
    return "\n".join(lines)


def _crash_text(original: Script, new: Script | None, crash: str | None) -> str:
    crash = f"raised {new.crash}" if new is not None and new.crash else crash
    text = f"The game {crash}{_last_failure(new)}." if crash else "The game did not crash."
    ending = original.abrupt_end
    return text if ending is None else f"{text} The recorded game {ending}."


def _last_failure(new: Script | None) -> str:
    runs = [step for step in (new.steps if new else ()) if step.kind == RUN]
    failed = [run for run in runs if run.outcome or run.end is None]
    if not failed:
        return ""
    last = max(failed, key=lambda run: run.end.position if run.end else float("inf"))
    if last.end is None:
        return f", in the middle of {last}"
    return f". The last run to fail was {last}, with {last.outcome}"


def _divergence_text(divergence: Row) -> str:
    field = divergence["fields"][0]
    when = "before any tick" if divergence["tick"] is None else f"at tick {divergence['tick']}"
    return f"The worlds part {when}, first in {field['pointer'] or 'the whole world'}."


def _launches_text(original: Script) -> str:
    return (
        f"The record holds {original.launches} launches of the game, and a rerun is one. Record "
        "the game again, with a file for each launch."
    )


def _doubts(original: Script, live_from_tick: int | None) -> Iterator[str]:
    """What may have been given again in another form than the game had got it."""
    redacted = [call.request for call in original.calls if call.is_redacted]
    yield from listed(
        "Credentials were redacted from these requests, and so were not compared:",
        [str(step) for step in redacted if not is_live(step.tick, live_from_tick)],
    )
    for step in original.steps:
        if (kind := step.details.get("storedAsJson")) and not is_live(step.tick, live_from_tick):
            yield f"The remembered value {step.name!r} held a {kind}, and was given as plain JSON."
    if original.launches > 1:
        yield _launches_text(original)
    yield from original.integrity.warnings
