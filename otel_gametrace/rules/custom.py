"""Custom rules: functions of a recording.

One that is given by name runs in a process of its own, so that whatever it does, it fails alone.
That is a new interpreter, not a `multiprocessing` child, which would import the caller's main
module again, and could not be started from a worker of a pool.

The processes that a rule starts end with it, except on Windows.
"""

import faulthandler
import inspect
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import ReadOptions, Source, open_sources
from otel_gametrace.formats.native import NativeSource
from otel_gametrace.history.user_code import describe_failure, load_named, python_for
from otel_gametrace.query.recording import RecordedRun, Recording
from otel_gametrace.rules.findings import Finding, Notes, Place, Tally, counted, finding
from otel_gametrace.rules.uncaptured import TOOL_CONTENT, WatchedRecording
from otel_gametrace.runs.prices import Prices

DEFAULT_TIMEOUT = 60.0
MAX_TIMEOUT = 86_400
# The rule's process ends itself at the timeout. If it has not, this much later it is killed.
STARTUP_SECONDS = 15.0

# The files in which the process answers.
RESULT, STACKS = "result", "stacks"
_MAX_CHARACTERS = 2000

_PROGRAM = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from otel_gametrace.rules.custom import main; main()"
)


Rule = str | Callable[[Recording], object]


class CustomRule(Struct, frozen=True):
    reference: str
    timeout: float
    function: Callable[[Recording], object] | None = None

    @property
    def id(self) -> str:
        return f"custom:{self.reference}"


class Job(Struct):
    """What the process is told. It opens the recording itself."""

    rule: CustomRule
    files: list[Path]
    options: ReadOptions
    recording_id: str | None
    prices: Prices | None
    folder: Path


def named(given: Sequence[Rule], timeout: float = DEFAULT_TIMEOUT) -> tuple[CustomRule, ...]:
    """From functions, `module:name`, or `module:name@SECONDS` for a timeout of the rule's own."""
    rules: dict[str, CustomRule] = {}
    for place, text in enumerate([given] if callable(given) or type(given) is str else given, 1):
        if callable(text):
            name = f"{text.__module__}:{getattr(text, '__qualname__', type(text).__name__)}"
            # Lambdas, and the rules that one function makes, share a name.
            rule = CustomRule(f"{name}#{place}" if f"custom:{name}" in rules else name, 0, text)
            rules[rule.id] = rule
            continue
        module, colon, rest = text.rpartition(":")
        name, at, seconds = rest.partition("@")
        try:
            rule = CustomRule(module + colon + name, float(seconds) if at else timeout)
        except ValueError:
            raise InvalidInputError(f"{text!r} is not of the form module:name@SECONDS") from None
        if not 0 < rule.timeout <= MAX_TIMEOUT:
            raise InvalidInputError(f"the timeout of {text} must be above 0 and at most a day")
        rules[rule.id] = rule
    return tuple(rules.values())


def judge(rules: Sequence[CustomRule], tallies: Mapping[str, Tally]) -> Iterator[Finding]:
    for rule in rules:
        tally = tallies[rule.id]
        if not tally.breaches and not tally.unknown:
            yield finding(rule.id, True, "The rule found nothing.")
            continue
        message = tally.problem or f"The rule found {counted(tally.breaches, 'problem')}."
        if tally.problem and (others := tally.breaches + tally.unknown - 1):
            message += f" (And {others} more.)"
        yield finding(rule.id, False, message, tally)


def run(rule: CustomRule, source: Source, prices: Prices | None) -> Tally:
    """Raises InvalidInputError if there is no such rule."""
    if rule.function is not None:
        return _apply(rule.function, rule.id, lambda: with_content(source), prices)
    with tempfile.TemporaryDirectory(prefix="gametrace-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        job = Job(rule, source.files, source.options, source.integrity.recording_id, prices, folder)
        code = _spawn(pickle.dumps(sys.path) + pickle.dumps(job), rule.timeout + STARTUP_SECONDS)
        if code == 0 and (folder / RESULT).exists():
            result: Tally | InvalidInputError = pickle.loads((folder / RESULT).read_bytes())
            if isinstance(result, InvalidInputError):
                raise result
            return result
        stacks = (folder / STACKS).read_text(errors="replace") if (folder / STACKS).exists() else ""
    return Tally(unknown=1, problem=_fate(rule, code, stacks))


def _spawn(message: bytes, patience: float) -> int | None:
    """The exit code, or None if it had to be killed. What it prints goes to stderr."""
    command = [python_for("a custom rule"), "-P", "-c", _PROGRAM]
    # The message goes through a pipe, since it may hold a key.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=2, start_new_session=True
    ) as child:
        try:
            child.communicate(message, patience)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if sys.platform != "win32":  # With any processes that the rule started.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.kill()
    return child.returncode


def _fate(rule: CustomRule, code: int | None, stacks: str) -> str:
    # faulthandler lists the main thread last, and its innermost frame first.
    frames = stacks.rpartition("(most recent call first):")[2].strip().splitlines()
    where = f" ({frames[0].strip()})" if frames else ""
    if code is None or stacks.startswith("Timeout"):
        return f"The rule was stopped at its timeout of {rule.timeout:g} s{where}."
    if stacks or code < 0:
        return f"The rule crashed, with code {code}{where}."
    return f"The rule ended its process, with code {code}, before it gave a verdict."


def main() -> None:
    """The process in which one rule looks at one recording."""
    job: Job = pickle.load(sys.stdin.buffer)
    with (job.folder / STACKS).open("w") as stacks:
        faulthandler.enable(stacks)
        # Its watchdog is a thread of C that needs no interpreter lock, on every system. So it stops
        # a rule that blocks in C, also if the parent has been killed meanwhile.
        faulthandler.dump_traceback_later(job.rule.timeout, exit=True, file=stacks)
        (job.folder / RESULT).write_bytes(pickle.dumps(_outcome(job)))
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream is not None and not stream.closed:
                stream.flush()
        os._exit(0)  # Without waiting for threads that the rule left behind.


def _outcome(job: Job) -> Tally | InvalidInputError:
    try:
        rule = load_named(job.rule.reference)
    except InvalidInputError as error:
        cause = error.__cause__
        if cause is None or isinstance(cause, ModuleNotFoundError):
            return error
        return Tally(unknown=1, problem=f"Importing the rule raised {describe_failure(cause)}.")
    if not callable(rule):
        return InvalidInputError(f"{job.rule.reference} is not a function of a recording")
    place = job.files, job.options, job.recording_id
    return _apply(rule, job.rule.id, lambda: _reopened(*place), job.prices)


def _apply(
    rule: Callable[[Recording], object],
    rule_id: str,
    opened: Callable[[], Source],
    prices: Prices | None,
) -> Tally:
    notes, lacks = Notes(), dict[str, str]()
    try:
        for problem in _problems(rule, WatchedRecording(opened(), prices, lacks)):
            place, text = _read(problem)
            notes.breach(rule_id, place, text[:_MAX_CHARACTERS])
    except AssertionError as error:
        notes.breach(rule_id, None, (str(error) or describe_failure(error))[:_MAX_CHARACTERS])
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        traceback.print_exc()
        notes.unknown(
            rule_id, None, f"The rule raised {describe_failure(error)[:_MAX_CHARACTERS]}."
        )
    for name, lack in lacks.items():
        if name in TOOL_CONTENT:  # A rule may take None for these, so it only warns.
            notes.tallies[rule_id].warning = lack
        elif not (notes.tallies[rule_id].breaches or notes.tallies[rule_id].unknown):
            notes.unknown(rule_id, None, lack)
    return notes.tallies[rule_id]


def with_content(source: Source) -> Source:
    """The same recording, which has been read, with all the content of another tool's file."""
    if isinstance(source, NativeSource):
        return source
    return _reopened(source.files, source.options, source.integrity.recording_id)


def _reopened(files: list[Path], options: ReadOptions, recording_id: str | None) -> Source:
    first, *others = sources = open_sources(files, replace(options, with_content=True))
    return next(it for it in sources if it.recording_id() == recording_id) if others else first


def _problems(rule: Callable[[Recording], object], recording: Recording) -> Iterable[object]:
    result = rule(recording)
    if inspect.iscoroutine(result):
        import asyncio  # It is slow to load, and few rules need it.

        result = asyncio.run(result)
    if result is None or result is True:
        return []
    if result is False:
        return ["The rule returned False."]
    is_pair = isinstance(result, tuple) and [*map(type, result)] == [RecordedRun, str]
    if is_pair or isinstance(result, str | Mapping) or not isinstance(result, Iterable):
        return [result]
    return result


def _read(problem: object) -> tuple[Place | None, str]:
    match problem:
        case str():
            return None, problem or "The rule gave a problem without words."
        case RecordedRun():
            return _read((problem, "broke the rule"))
        case (RecordedRun() as run, str() as text):
            identity = (run.session_id, run.actor_id, run.input_id)
            return Place(*identity, run.tick, run.trace_id, run.sequence), text
    raise TypeError(
        f"a rule gives True, False, None, text, a run or (run, text), not {type(problem).__name__}"
    )
