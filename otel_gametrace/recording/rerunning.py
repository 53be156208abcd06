"""`rerun`: has the game's next record answered from an earlier one, in this process or another."""

from __future__ import annotations

import _thread
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self

from otel_gametrace.content.capture import CapturePolicy
from otel_gametrace.errors import InvalidInputError, explaining_file_errors
from otel_gametrace.formats import Paths, ReadOptions, open_source
from otel_gametrace.history.playback import WorldChoice
from otel_gametrace.journal import kinds
from otel_gametrace.journal.chain import key_bytes
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.opening import Mode
from otel_gametrace.recording import hooks
from otel_gametrace.recording.pacer import Pacer
from otel_gametrace.recording.sink import logger
from otel_gametrace.reruns.order import is_debugging
from otel_gametrace.reruns.plan import Plan
from otel_gametrace.reruns.player import RerunStopped
from otel_gametrace.results import RerunResult
from otel_gametrace.runs.facts import Details

if TYPE_CHECKING:
    from otel_gametrace.recording.recorder import Recorder

# The command hands its settings to the game's process in this variable, as JSON.
_VARIABLE = "GAMETRACE_RERUN"
# A game that has not ended this long after the rerun has stopped is waiting for a stopped thread.
STOP_SECONDS = 5.0

current: Redirection | None = None
_lock = threading.RLock()


class Redirection(Protocol):
    """What takes over the records that the game opens: a rerun, or a test that records anew."""

    def _redirect(
        self, path: str | os.PathLike[str], mode: Mode, capture: str | Iterable[str] | None
    ) -> tuple[Path, Mode, bytes | None, Iterable[str], Details]: ...

    def _attach(self, recorder: Recorder, is_watched: bool) -> None: ...


@contextmanager
def redirected(redirection: Redirection) -> Iterator[None]:
    global current
    with _lock:
        if current is not None:
            raise RuntimeError("only one rerun can be under way")
        current = redirection
    try:
        yield
    finally:
        current = None


class Rerun:
    """From `rerun`. It is a `with` block around the game, after which `result` tells how it went.

    `path` is the new record. Only `rerun` makes the `plan`.
    """

    def __init__(self, plan: Plan) -> None:
        self.path, self._plan = plan.out, plan
        self._result: RerunResult | None = None
        self._recorder: Recorder | None = None
        self._pacer: Pacer | None = None
        self._games_path: str | None = None
        # Why it has stopped, if that happened while no record was open.
        self._stopped: str | None = None
        self._ended, self._undo = threading.Event(), ExitStack()
        self._force_an_end: Callable[[], object] = lambda: None
        self._has_interrupted = self._is_launched = False

    @property
    def result(self) -> RerunResult:
        """What `gametrace rerun` prints. See `passed` and `problems` in it."""
        if self._result is None:
            raise RuntimeError("a rerun has its result after its `with` block")
        return self._result

    def __enter__(self) -> Self:
        with _lock:
            if current is not None or self._ended.is_set():
                raise RuntimeError("only one rerun can be under way, and each only once")
            self._plan.clear()
            self._begin()
        if threading.current_thread() is threading.main_thread():
            self._force_an_end = self._interrupt
            if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # As in a shell's background job.
                self._undo.callback(signal.signal, signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGINT, self._heed_our_own_interrupt)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """What the game raises goes on, unless the rerun had stopped the game."""
        global current
        with _lock:
            current = None
            self._ended.set()
        try:
            if self._recorder is not None:
                self._recorder.close()
        finally:
            self._undo.close()
        if isinstance(error, KeyboardInterrupt) and not self._has_interrupted:
            return False
        stopped = self._why_stopped()
        is_exit = isinstance(error, SystemExit) and not error.code
        crash = None if error is None or is_exit else f"raised {type(error).__name__}"
        self._result = self._plan.result(stopped=stopped, crash=crash)
        if stopped:
            logger.warning("%s", "\n".join(self._result["problems"]))
        return bool(stopped)

    def _begin(self) -> None:
        """What a stopped game raises on its way out is not printed, since the result says why."""
        global current

        def quieted(hook: Callable[..., object]) -> Callable[..., object]:
            return lambda *arguments: self._why_stopped() or hook(*arguments)

        def noted(hook: Callable[[Any], object]) -> Callable[[Any], object]:
            def note(died: threading.ExceptHookArgs) -> None:
                if died.exc_type is not SystemExit:
                    self._note({"died": f"A thread of the game raised {died.exc_type.__name__}."})
                hook(died)

            return note

        self._undo.callback(hooks.guard(self._stop_a_stray_call))
        for module, hook in ((sys, sys.excepthook), (threading, noted(threading.excepthook))):
            self._undo.callback(setattr, module, "excepthook", module.excepthook)
            vars(module)["excepthook"] = quieted(hook)
        current = self

    def _why_stopped(self) -> str | None:
        return self._stopped or (self._pacer.player.stopped if self._pacer else None)

    def _redirect(
        self, path: str | os.PathLike[str], mode: Mode, capture: str | Iterable[str] | None
    ) -> tuple[Path, Mode, bytes | None, Iterable[str], Details]:
        """The path, mode, key, capture and header that take the place of the game's own."""
        plan, own = self._plan, os.path.abspath(path)
        games = CapturePolicy(capture)
        classes = plan.capture(games.classes, games.erasable)
        if self._games_path not in (None, own):
            self._stop(f"the game opened a second record, {path}. Rerun one record at a time")
        mode = "create" if self._games_path is None else mode
        self._games_path = own
        return plan.out, mode, plan.key, classes, plan.header()

    def _attach(self, recorder: Recorder, is_watched: bool) -> None:
        self._recorder = recorder
        if self._pacer is None:
            self._pacer = Pacer(self._plan.player(self._note, is_watched=is_watched))
            self._pacer.player.on_stop = self._watch_the_end
            self._undo.callback(self._pacer.hold_sleeps())
            self._undo.callback(self._pacer.player.order.release_all)
        recorder._context.sink.rerun = self._pacer
        recorder.instrument_models()

    def _note(self, details: Details) -> None:
        if self._recorder is not None and not self._recorder.processor._closed:
            self._recorder._context.sink.write(Event(kinds.RERUN, details))

    def _stop_a_stray_call(self) -> None:
        player = self._pacer.player if self._pacer else None
        if player is None or player.stopped or not player.is_live(player.place()):
            self._stop("the game made a model call while its record was not open")

    def _stop(self, why: str) -> NoReturn:
        if self._is_launched and not self._why_stopped():  # No open record can tell the command.
            logger.warning("%s", RerunStopped(why))
        if self._pacer is not None:
            self._pacer.player.stop(why)
            self._pacer.player.check()
        if self._stopped is None:
            self._stopped = why
            self._watch_the_end()
        raise RerunStopped(why)

    def _watch_the_end(self) -> None:
        def watch() -> None:
            while not self._ended.wait(STOP_SECONDS):
                with _lock:
                    if not self._ended.is_set() and not is_debugging():
                        self._force_an_end()

        threading.Thread(target=watch, name="gametrace-rerun", daemon=True).start()

    def _interrupt(self) -> None:
        self._has_interrupted = True
        if sys.platform == "win32":
            _thread.interrupt_main()
        else:  # Only a real signal ends a wait for a lock.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _heed_our_own_interrupt(self, *_: object) -> None:
        if self._has_interrupted:
            raise KeyboardInterrupt

    def _end_the_process(self) -> None:
        with suppress(Exception):
            if self._recorder is not None:
                self._recorder.processor.shutdown()
        os._exit(2)


@explaining_file_errors()
def rerun(
    path: Paths,
    *,
    out: str | os.PathLike[str] | None = None,
    allow_drift: bool = False,
    live_from_tick: int | None = None,
    world: WorldChoice = None,
    key: str | bytes | None = None,
) -> Rerun:
    """A `with` block in which the game's models and `remember` are answered from a record.

    The game's own `record` then writes to `out`, and never to its own path. A record that lacks an
    answer raises InvalidInputError here, before the game starts.

    Args:
        path: The record, as a file, a folder or a list of files.
        out: Where the new record goes. For s.jsonl, it is s.rerun.jsonl unless given.
        allow_drift: Whether a changed request gets its actor's next answer, and is only listed.
        live_from_tick: From this tick on, nothing is answered, so the real model is asked.
        world: The class of the game's own world, with which the two records are compared.
        key: The secret of a keyed record. The new record gets it too.
    """
    source = open_source(path, ReadOptions(key_bytes(key)))
    return Rerun(Plan(source, out, allow_drift, live_from_tick, world))


def run_game(plan: Plan, command: Sequence[str]) -> str | None:
    """Runs a game in a process of its own, and returns how it crashed, if it did.

    What the game prints goes to standard error.
    """
    source = plan.script.source
    settings = {
        "paths": [str(each.absolute()) for each in source.files],
        "recordingId": source.options.recording_id,
        "key": plan.key and plan.key.hex(),
        "plan": [str(plan.out), plan.allow_drift, plan.live_from_tick],
    }
    plan.clear()
    try:
        game = subprocess.run(
            command, stdout=2, env=os.environ | {_VARIABLE: json.dumps(settings)}, check=False
        )
    except OSError as error:
        problem = f"the game cannot be started: {error.strerror}. Check the command after --."
        raise InvalidInputError(problem, command[0]) from None
    return f"ended with the exit code {game.returncode}" if game.returncode else None


def begin_as_launched() -> None:
    """Begins the rerun that the command has started this process for. It lasts until the exit."""
    settings: dict[str, Any] = json.loads(os.environ[_VARIABLE])
    key = settings["key"] and bytes.fromhex(settings["key"])
    source = open_source(settings["paths"], ReadOptions(key, settings["recordingId"]))
    launched = Rerun(Plan(source, *settings["plan"]))
    launched._force_an_end, launched._is_launched = launched._end_the_process, True
    launched._begin()
