"""The results of `replay`, `blame` and `diff` as lines of text."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile, zip_longest
from typing import Any

from otel_gametrace.cli.output import table
from otel_gametrace.text import counted, moment
from otel_gametrace.world.attribution import (
    ALSO_POSSIBLE,
    BETWEEN_TICKS,
    EARLIEST_TICK,
    NO_RUN,
    names_of,
    ticks_of,
)

_SHOWN = 10
_COLUMNS = (
    "timeline",
    "play",
    "tick",
    "entry",
    "field",
    "change",
    "actor",
    "input",
    "tool",
    "asked by",
)
_FIELDS_SHOWN = 5
SNAPSHOTS = {
    "start": "the starting state",
    "load": "a loaded save",
    "resume": "a restart",
    "rotation": "an unrecorded change",
}
_VALUE_WIDTH = 36


def render_replay(report: dict[str, Any], with_state: bool = False) -> Iterator[str]:
    second = report["secondReplay"]
    if report["divergence"]:
        yield from _divergence(report["divergence"])
    elif report["worldHash"]:
        yield from _replay_totals(report)
    yield from report["problems"]
    if second and second["same"]:
        yield "A second replay, in a fresh process with another hash seed, gave the same world."
    elif second:
        yield ""
        yield from _second_replay(second)
    if with_state and report["worldHash"]:
        yield ""
        yield from json.dumps(report["state"], indent=2, ensure_ascii=False).split("\n")


def _replay_totals(report: dict[str, Any]) -> Iterator[str]:
    reached = "" if report["tick"] is None else f", up to tick {report['tick']}"
    matched = report["checkpointsMatched"]
    checks = f" {counted(matched, 'checkpoint')} matched." if matched else ""
    yield f"Replayed {counted(report['applied'], 'mutation')}{reached}.{checks}"
    skipped = [f"{report[key]:,} {key}" for key in ("rejected", "duplicates") if report[key]]
    inert = [f"{action} ({count:,})" for action, count in (report["inertActions"] or {}).items()]
    timelines = report["timelines"] if len(report["timelines"]) > 1 else []
    rows = [("skipped", skipped), ("changed nothing", inert), ("timelines", timelines)]
    rows.append(("world hash", [report["worldHash"]]))
    yield from table((label, ", ".join(items)) for label, items in rows if items)


def _divergence(found: dict[str, Any]) -> Iterator[str]:
    bad = moment(found["firstBadTick"], found["firstBadSequence"])
    good = moment(found["lastGoodTick"], found["lastGoodSequence"])
    if found["lastGoodIsSnapshot"] and found["lastGoodTick"] is None:
        good = f"the snapshot at {good}" if found["lastGoodSequence"] else "the start"
    yield f"The game's world and the replayed one agree at {good}, and differ at {bad}."
    yield ""
    for field in found["fields"][:_SHOWN]:
        yield _pointer_text(field["pointer"])
        replayed = _value_rows("replay", _value_text(field, "replayed"), field["lastSetBy"])
        yield from _indented(table([("game", _value_text(field, "recorded"), ""), *replayed]))
    if found["fieldCount"] is None:
        hashes = [("game", found["recordedHash"]), ("replay", found["replayedHash"])]
        yield from _indented(table(hashes))
        yield "That checkpoint holds only a hash. With keep_state=True, this would name the fields."
    elif found["fieldCount"] > _SHOWN:
        yield f"and {counted(found['fieldCount'] - _SHOWN, 'more field')}."
    yield ""
    yield from _mutations_between(found["mutations"][-_SHOWN:], found["mutationCount"])


def _mutations_between(latest: list[dict[str, Any]], count: int) -> Iterator[str]:
    if not count:
        yield "No mutation lies between them: the game changed its world without `mutate`."
        return
    yield f"{counted(count, 'mutation')} between them" + (
        f", of which the last {len(latest)}:" if count > len(latest) else ":"
    )
    timed = any(each["tick"] is not None for each in latest)
    rows: list[dict[str, object]] = []
    for each in latest:
        rows.append(_time_cell(each, timed) | _decision_cells(each))
        rows[-1] |= {"operation": each["operationId"], "changed": _changed(each)}
        rows += _doubt_cells(each)
    order = ("tick", "entry", "operation", "actor", "tool", "changed")
    yield from _indented(_sparse_table(rows, order))
    yield ""
    yield "Either the game changed its world without `mutate`, or one of these replays differently."


def _changed(mutation: dict[str, Any]) -> str:
    if (pointers := mutation["pointers"]) is None:
        return f"({mutation['type']})"
    more = f" and {len(pointers) - 3:,} more" if len(pointers) > 3 else ""
    return (", ".join(map(_pointer_text, pointers[:3])) or "nothing") + more


def _second_replay(second: dict[str, Any]) -> Iterator[str]:
    yield "This world is not deterministic: a second replay, in a fresh process, gave another."
    if cause := second["differsAfter"]:
        when = moment(cause["tick"], cause["sequence"])
        yield f"They first differ after {cause['type']} ({cause['operationId']}) at {when}."
    if fields := second["fields"][:_SHOWN]:
        rows = [(f["pointer"], _value_text(f, "first"), _value_text(f, "second")) for f in fields]
        yield from _indented(table(rows, ("at the end", "first", "second")))
    yield "Look in apply() for unseeded randomness, the clock, or the order of a set."


def render_blame(report: Mapping[str, Any], inputs: Sequence[str] = ()) -> Iterator[str]:
    """With `inputs`, the arguments that named the recording, it suggests a `show` command."""
    changes = report["changes"]
    yield _blame_headline(report)
    timed = any(change["tick"] is not None for change in changes)
    branched = len({change["timelineId"] for change in changes}) > 1
    rows: list[dict[str, object]] = []
    # Each quote stands under the last row of its change.
    quotes: dict[int, str] = {}
    for change in changes:
        first, *others = _field_cells(change, report["pointer"])
        timeline = {"timeline": change["timelineId"]} if branched else {}
        rows.append(timeline | _time_cell(change, timed) | first)
        rows[-1] |= _decision_cells(change) | (
            {"play": "abandoned"} if "abandoned" in change else {}
        )
        pairs = zip_longest(others, _doubt_cells(change), fillvalue=dict[str, object]())
        rows += [one | two for one, two in pairs]
        if "reply" in change:
            quotes[len(rows)] = _quote(change)
    if rows:
        yield ""
        for number, line in enumerate(_sparse_table(rows, (*_COLUMNS, "trace"))):
            yield line
            yield from _indented([quotes[number]] if number in quotes else ())
    if note := _through_loads([change for change in changes if "abandoned" not in change]):
        yield ""
        yield note
    if any(ALSO_POSSIBLE in change for change in changes):
        yield ""
        yield 'Where a change has "or", several ran at once, and any of them may have made it.'
    if "unsureWithin" in report or any(EARLIEST_TICK in change for change in changes):
        yield ""
        yield BETWEEN_TICKS
    if elsewhere := report.get("storedElsewhere"):
        yield ""
        yield "It has held objects that are stored elsewhere. For the changes within them, blame:"
        yield from _indented(elsewhere[:_SHOWN])
        yield from _indented(
            [f"and {len(elsewhere) - _SHOWN:,} more"] if elsewhere[_SHOWN:] else []
        )
    if not report["complete"]:
        yield ""
        if any("ambiguous" in change for change in changes):
            yield "While several objects had the label, it led to none, so changes may be missing."
        else:
            yield "The record does not hold every change, so this list may not either."
    if inputs and (quoted := [it for it in changes if "reply" in it and "abandoned" not in it]):
        yield ""
        yield f"For what was said around it: {show_command(inputs, quoted[-1])}"


def _through_loads(standing: Sequence[Mapping[str, Any]]) -> str | None:
    """Where the value came from, if the latest changes are loads."""
    loads = list(takewhile(lambda change: "save" in change, reversed(standing)))
    if not all(it["save"]["certain"] for it in standing if "save" in it):
        return (
            "The record does not show for certain when a loaded state was saved, so the changes "
            "before that load may not be the ones in it."
        )
    if not loads:
        return None
    route = f"by way of {SNAPSHOTS.get(loads[0]['cause'], 'a snapshot')}"
    if len(loads) == len(standing):
        return f"The value is as it began, {route}."
    saved = standing[-len(loads) - 1]
    cells = _decision_cells(saved)
    who = f"{cells['actor'] or 'the game'}" + (f" with {saved['tool']}" if saved["tool"] else "")
    who += f" (or {names_of(saved[ALSO_POSSIBLE])})" if ALSO_POSSIBLE in saved else ""
    return f"The value is from {who} at {moment(ticks_of(saved), saved['sequence'])}, {route}."


def show_command(inputs: Sequence[str], change: Mapping[str, Any]) -> str:
    """The command that shows the run in which a change was made."""
    words = ["gametrace", "show", *inputs]
    if change["actorId"] is not None:
        words += "--actor", change["actorId"]
    tick = change["tick"]
    return shlex.join(
        words + (["--input", change["inputId"]] if tick is None else ["--tick", str(tick)])
    )


def _quote(change: Mapping[str, Any]) -> str:
    reply, speaker = change["reply"], change["actorId"] or "the model"
    words = json.dumps(reply["text"] + "..." * reply["shortened"], ensure_ascii=False)
    if reply["certain"]:
        return f"{speaker} said {words}" if reply["text"] else f"{speaker} asked without a word"
    said = words if reply["text"] else "no words"
    doubt = "perhaps not the cause: " if ALSO_POSSIBLE in change else ""
    return f"{doubt}earlier in that run, {speaker} said {said}"


def _blame_headline(report: Mapping[str, Any]) -> str:
    name, count = (
        _pointer_text(report["pointer"]),
        sum(bool(it["fields"]) for it in report["changes"]),
    )
    when = "" if report["tick"] is None else f" at tick {report['tick']}"
    value = f"is {_value_text(report, 'value')}" if "value" in report else "does not exist"
    if ticks := report.get("unsureWithin"):
        before = _value_text(report, "value") if "value" in report else "absent"
        return f"{name} is unsure{when}. It was {before} until a change somewhere in ticks {ticks}."
    if not count:
        is_unchanged = "value" in report and "storedElsewhere" not in report
        return f"{name} {value}{when}" + (", as it began." if is_unchanged else ".")
    origin = f"began as {_value_text(report, 'initial')} and " if "initial" in report else ""
    return f"{name} {value}{when}. It {origin}changed {counted(count, 'time')}."


def _field_cells(change: dict[str, Any], pointer: str) -> list[dict[str, object]]:
    fields = change["fields"]
    if "ambiguous" in change:
        return [{"change": "(several had the label, before or after)"}]
    if not fields:
        return [{"change": "(as it was)"}]
    if _is_vector(change.get("before")) and _is_vector(change.get("after")):
        fields = [change | {"pointer": pointer}]  # A position reads better whole than by axis.
    cells: list[dict[str, object]] = [
        {"field": field["pointer"][len(pointer) :], "change": transition(field)}
        for field in fields[:_FIELDS_SHOWN]
    ]
    if shifts := change.get("shiftedBy"):
        cells += (
            {"change": f"(only shifted: {transition(each)} at {each['pointer']})"}
            for each in shifts[:_FIELDS_SHOWN]
        )
    elif change["through"] == "shift":
        cells.append({"change": f"(shifted by {change['at']})"})
    if len(fields) > _FIELDS_SHOWN:
        cells.append({"change": f"(and {counted(len(fields) - _FIELDS_SHOWN, 'more field')})"})
    return cells


def _is_vector(value: object) -> bool:
    return type(value) is list and 1 < len(value) <= 4 and {*map(type, value)} <= {int, float}


def transition(field: dict[str, Any], width: int | None = _VALUE_WIDTH) -> str:
    """How a value changed. Each side is cut to `width` characters, unless that is None."""
    old, new = (_value_text(field, side, width) for side in ("before", "after"))
    if "before" not in field:
        return f"added {new}"
    if "after" not in field:
        return f"removed {old}"
    before, after = field["before"], field["after"]
    step = f" ({after - before:+})" if type(before) is int and type(after) is int else ""
    return f"{old} -> {new}{step}"


def render_diff(report: dict[str, Any]) -> Iterator[str]:
    found, a, b = report["divergence"], report["a"], report["b"]
    if found is None and report["problems"]:
        yield "The worlds are the same as far as the records tell, which is not all the way."
    elif found is None:
        yield f"The worlds are the same at every tick, and end at hash {a['worldHash']}."
    else:
        entries = f"entry {found['aSequence']} of A and entry {found['bSequence']} of B"
        when = entries if found["tick"] is None else f"tick {found['tick']}"
        end = "are the same again at the end" if a["worldHash"] == b["worldHash"] else "end apart"
        yield f"The worlds part at {when}, in {counted(found['fieldCount'], 'field')}, and {end}."
        yield from _indented(table([("A", a["path"]), ("B", b["path"])]))
        yield from field_lines(found, ("A", "B"))
    yield from report["problems"]


def field_lines(divergence: Mapping[str, Any], sides: tuple[str, str]) -> Iterator[str]:
    """Each field in which two worlds part, with its two values and who set them."""
    for field in divergence["fields"][:_SHOWN]:
        yield ""
        yield _pointer_text(field["pointer"])
        rows = _value_rows(sides[0], _value_text(field, "a"), field["aSetBy"])
        rows += _value_rows(sides[1], _value_text(field, "b"), field["bSetBy"])
        yield from _indented(table(rows))
    if divergence["fieldCount"] > _SHOWN:
        yield f"and {counted(divergence['fieldCount'] - _SHOWN, 'more field')}."


def _value_text(holder: Mapping[str, Any], key: str, width: int | None = _VALUE_WIDTH) -> str:
    """A value of the world, cut to fit a column. A missing key is no value, unlike null."""
    if key not in holder:
        return "(none)"
    text = json.dumps(holder[key], ensure_ascii=False)
    return text if width is None or len(text) <= width else text[: width - 3] + "..."


def _pointer_text(pointer: str) -> str:
    return pointer or "the world"


def _decision_cells(cause: Mapping[str, Any]) -> dict[str, object]:
    """Who made a change, and why, as the columns of a table."""
    if cause["cause"] != "mutation":
        return {"actor": f"({SNAPSHOTS.get(cause['cause'], 'a snapshot')})"}
    call = cause["modelCall"]
    return {
        "actor": cause["actorId"] or (NO_RUN if ALSO_POSSIBLE in cause else None),
        "input": cause["inputId"],
        "tool": cause["tool"],
        "asked by": call and (call["model"] or call["provider"] or "a model"),
        "trace": cause["traceId"],
    }


def _doubt_cells(cause: dict[str, Any]) -> list[dict[str, object]]:
    """A row for each of the others who could have made a change."""
    others = cause.get(ALSO_POSSIBLE, [])
    rows: list[dict[str, object]] = [
        {"actor": f"or {each.get('actorId', NO_RUN)}", "input": each.get("inputId")}
        | {"tool": each.get("tool")}
        for each in others[:_SHOWN]
    ]
    return rows + ([{"actor": f"or {len(others) - _SHOWN:,} more"}] if others[_SHOWN:] else [])


def _time_cell(cause: dict[str, Any], timed: bool) -> dict[str, object]:
    """The tick or, in a record that has none, the entry."""
    key, value = ("tick", ticks_of(cause)) if timed else ("entry", cause["sequence"])
    return {key: "-" if value is None else str(value)}


def _decision_text(cause: dict[str, Any] | None) -> str:
    """Who made a change, and why, as a phrase."""
    if cause is None:
        return "never set"
    if cause["cause"] == "start":
        return "from the starting state"
    when = moment(ticks_of(cause), cause["sequence"])
    if cause["cause"] != "mutation":
        return f"from {SNAPSHOTS.get(cause['cause'], 'a snapshot')} at {when}"
    cells = _decision_cells(cause)
    words = {"actor": " by {}", "tool": " with {}", "asked by": ", as {} asked"}
    text = f"set at {when}" + "".join(v.format(cells[k]) for k, v in words.items() if cells[k])
    return f"{text}, or by {names_of(cause[ALSO_POSSIBLE])}" if ALSO_POSSIBLE in cause else text


def _value_rows(label: str, value: str, cause: dict[str, Any] | None) -> list[Sequence[str]]:
    """Rows for one side of a field that differs."""
    trace = cause and cause["traceId"]
    return [(label, value, _decision_text(cause)), *([("", "", f"trace {trace}")] if trace else [])]


def _sparse_table(rows: Sequence[dict[str, object]], order: Sequence[str]) -> list[str]:
    """A table without the columns in which no row has anything."""
    header = [key for key in order if any(row.get(key) for row in rows)]
    return table(([row.get(key, "") for key in header] for row in rows), header)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
