"""Today's code against the first release's, on the same files and in the same environment."""

import json
import sys
from functools import cache, partial

from benchmarks import rows
from benchmarks.chromium import require_chromium
from benchmarks.measuring import Command, run
from benchmarks.rows import Row
from tests.support.first_release import unpack
from tests.support.needs import ROOT

# What each release's own benchmarks measure within a process, as seconds.
_WITHIN = {
    "record a tool call": "live.record_tool_calls(path)",
    "append an entry": "live.append_entries(path)",
    "change a world": "world._record(path, 5000, 2000)",
    "replay": "1 / world.replay_rate(5000)",
}
_PAGE = {"answer": "answerSeconds", "search": "searchSeconds"}


def _printed(expression, path, folder):
    """The value of an expression, in a process that has the code in `folder`."""
    program = (
        "import json, pathlib, sys; from benchmarks import live, report, world; "
        f"path = pathlib.Path(sys.argv[1]); print(json.dumps({expression}))"
    )
    return json.loads(run([sys.executable, "-c", program, path], cwd=folder))


def against_it(files):
    @cache
    def release():
        unpack(folder := files.folder / "first-release", "benchmarks", "tests/support")
        Command("-m", "compileall", "-q", folder, ROOT / "otel_gametrace")()
        return folder

    def command(row):
        work, _ = row.prepare()
        return work, work.within(release())

    def within(expression, path):
        return [partial(_printed, expression, path, folder) for folder in (ROOT, release())]

    def page(figure):
        require_chromium()
        return within(f"report.measure_report(path)[{figure!r}]", files.oga)

    for name, expression in _WITHIN.items():
        yield Row(name, partial(within, expression, files.folder / "live.jsonl"), 1)
    on_files = (rows.examining(files), rows.converting(files), rows.inspecting(files))
    for row in (each for some in (rows.starting(), *on_files) for each in some):
        yield Row(row.name, partial(command, row), 1)
    for verb, figure in _PAGE.items():
        yield Row(f"the report's time to {verb}", partial(page, figure), 1)
