"""The result of a rerun, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gametrace.cli.history_text import field_lines
from otel_gametrace.reruns.outcome import change_lines
from otel_gametrace.reruns.sameness import NO_WORLD
from otel_gametrace.reruns.script import place_of
from otel_gametrace.text import counted

_SHOWN = 5


def render_rerun(report: Mapping[str, Any]) -> Iterator[str]:
    verdict = "The same calls" if NO_WORLD in report["warnings"] else "The same game"
    verdict = verdict if report["passed"] else "Not the same game"
    counts = [f"{counted(report['answered'], 'answer')} from the record"]
    counts += [f"{report[key]:,} {key}" for key in ("live", "unused") if report[key]]
    yield f"{verdict}: {', '.join(counts)}."
    for row in report["drift"][:_SHOWN]:
        yield f"The request{place_of(row['actorId'], row['tick'])} has changed, and was answered."
        yield from change_lines(row)
    if (more := len(report["drift"]) - _SHOWN) > 0:
        yield f"And {counted(more, 'more changed request')}."
    for problem in report["problems"]:
        yield from problem.split("\n")
    if report["divergence"] is not None:
        yield from field_lines(report["divergence"], ("recorded", "now"))
        if not (report["drift"] or report["live"]):
            yield ""
            yield (
                "If the code is unchanged, something from outside, such as dice or the clock, was "
                "not remembered. See `recorder.remember`."
            )
    if report["path"] is not None:
        yield f"The new record is {report['path']}"
