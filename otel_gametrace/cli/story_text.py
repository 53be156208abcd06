"""The rows of `show` as lines of text.

A line that we write begins with a tick, an entry or one of a few labels. Each further line of a
recorded text begins with a bar, so that it cannot pass for one of ours.
"""

import re
from collections.abc import Iterable, Iterator

from otel_gametrace.cli.history_text import SNAPSHOTS, transition
from otel_gametrace.history.story import MODEL_CALL, VALUE_WIDTH, Line, lines_of, without_base64
from otel_gametrace.history.transcript import Transcript
from otel_gametrace.results import Row
from otel_gametrace.text import moment
from otel_gametrace.world.attribution import ticks_of

_LABEL_WIDTH = 9
_LINE_END = re.compile(r"\r?\n")


def render_story(
    rows: Iterable[Row], transcript: Transcript, names_files: bool = False
) -> Iterator[list[str]]:
    """The lines of each row in turn. With `names_files`, each row says which file it is from."""
    count, full = 0, transcript.wanted.full
    for count, row in enumerate(rows, 1):
        heading = _heading(row) + (f"  in {row['file']}" if names_files else "")
        yield [*[""] * (count > 1), heading, *_body(row, full)]
    if not count:
        doubt = transcript.wanted.pattern is not None and not transcript.is_complete
        yield [f"Unknown: some content {transcript.lack}." if doubt else "No run matches."]
    elif transcript.has_left_out:
        yield ["", "Add --full to see each prompt whole."]


def render_run(run: Row) -> list[str]:
    return [_heading(run), *_body(run, False)]


def _heading(row: Row) -> str:
    when = moment(ticks_of(row), row["sequence"])
    ids = {"session": row["sessionId"], "input": row["inputId"], "timeline": row["timelineId"]}
    facts = [f"{noun} {name}" for noun, name in ids.items() if name not in (None, "main")]
    if row.get("kind") == "snapshot":
        facts.append(SNAPSHOTS.get(row["reason"], "a snapshot"))
    elif row["inputId"] is None:
        facts.append("outside any run")
    elif "steps" not in row:
        facts.append("only this change")
    return "  ".join(filter(None, [when, row["actorId"], f"({', '.join(facts)})"]))


def _body(row: Row, full: bool) -> Iterator[str]:
    for line in (each for each in lines_of(row, full) if each.label != MODEL_CALL):
        first, *others = _LINE_END.split(without_base64(_text(line, full)).strip("\r\n"))
        yield f"  {line.label:<{_LABEL_WIDTH}}{first}".rstrip(" ")
        yield from (f"  {'|':>{_LABEL_WIDTH - 1}} {each}".rstrip(" ") for each in others)


def _text(line: Line, full: bool) -> str:
    note = line.note and f"({line.note})"
    if line.field is not None:
        change = transition(line.field, None if full else VALUE_WIDTH)
        return " ".join(filter(None, (line.field["pointer"] or "the world", change, note)))
    if line.role is not None:
        return f"{line.role}: {line.text}"
    return " ".join(filter(None, (note, line.text)))
