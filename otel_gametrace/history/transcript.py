"""`show`: recordings as a story. Each run is a list of steps.

One reading feeds both the assembler, which says what belongs to a run, and the replayer, which says
what each mutation changed.

What was not captured is null. These keys of steps need a word:

- A prompt has only its new `messages`. `since` names the prompt that had the `messagesLeftOut`, and
  an edited part has `charactersLeftOut` and `removed`. `gap` is "dropped" if its span met a limit,
  and "server" if the provider keeps the history.
- A reply has one of its `messages` for each choice.
- A change has `fields`, or else its `payload` if the world cannot be replayed. `afterGap` says that
  the replay had missed a change by then.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from otel_gametrace.content.capture import ARGUMENTS, EXCEPTIONS, INPUTS, REQUEST_CONTENT, RESULTS
from otel_gametrace.content.repeats import restored
from otel_gametrace.formats import Skipped, Source
from otel_gametrace.formats.growing import FileWatch
from otel_gametrace.formats.opengameagent import OpenGameAgentSource
from otel_gametrace.history.blame import mismatch_warning
from otel_gametrace.history.filters import Filter
from otel_gametrace.history.playback import ADVICE, Selection, make_world
from otel_gametrace.history.replayer import Applied, Checked, Gap, Replayer, Restored, Step
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import absence
from otel_gametrace.journal.entry import Entry
from otel_gametrace.models.dialogue import (
    gap_in_prompt,
    is_silent,
    replies_of,
    requested_tools_of,
    text_of,
)
from otel_gametrace.models.prompts import Conversations, Prompt, Store, without_blobs
from otel_gametrace.models.speech import WHY_ABSENT, how_to_capture, is_cut, uncaptured, why_absent
from otel_gametrace.results import Row
from otel_gametrace.runs import facts
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.figures import RunFigures
from otel_gametrace.runs.model import ModelCall, Part, Run, ToolCall, WorldChange
from otel_gametrace.runs.totals import RunReader, Watcher
from otel_gametrace.text import some_of
from otel_gametrace.world.attribution import (
    ALSO_POSSIBLE,
    BETWEEN_TICKS,
    EARLIEST_TICK,
    also_possible,
    earliest_tick,
    may_precede,
)

# So many runs wait for an earlier one that has not ended. After that, it comes when it does end.
_MAX_WAITING = 5000
_MAX_NAMES = 1000
_POLL_SECONDS = 0.05
_HEADERS = {kinds.OPENED, kinds.RESUMED}
_DROPPED = (
    "Some prompts may lack their system prompt or earlier messages, since their spans met a limit. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT."
)


class Transcript:
    """Reads recordings as rows, and gathers what their reader must be told.

    A row is a run, or else a change to the world that stands alone, which has no `steps`.
    `on_warning` is given each warning once, as soon as it is known.
    """

    def __init__(
        self, wanted: Filter, selection: Selection, on_warning: Callable[[str], None] | None = None
    ) -> None:
        self.wanted, self.selection, self._on_warning = wanted, selection, on_warning
        # The actors and sessions that occurred, and whether any run had a tick.
        self.names: dict[str, dict[str, None]] = {"actor": {}, "session": {}}
        self.has_ticks = False
        # Whether the chosen runs were recorded with all of their content.
        self.is_complete = True
        self.has_left_out = False
        self._shown = 0
        # For each warning, the recordings that it is about.
        self._warnings: dict[str, dict[str, None]] = {}
        self._files = 0

    def rows(self, sources: Iterable[Source], follow: bool = False) -> Iterator[Row]:
        """In the order in which they began. With `follow`, each comes as soon as it has ended."""
        for source in sources:
            for file in () if self._files else source.passed_over:
                self.warn(f"{file} is a saved output of `gametrace show`, and was not read.")
            self._files += 1
            with source.named_in_errors():
                for row in _Pass(self, source, follow).rows():
                    self._shown += 1
                    yield row
        for remark in self._remarks():
            self.warn(remark)

    def warn(self, message: str, source: Source | None = None) -> None:
        if message not in self._warnings and self._on_warning is not None:
            self._on_warning(message)
        files = self._warnings.setdefault(message, {})
        if source is not None and source.name not in message:
            files[source.name] = None

    @property
    def lack(self) -> str:
        """What is the matter with the content that is not there. It can follow "content"."""
        gone = (f"is {how}" for how, warning in WHY_ABSENT.items() if warning in self._warnings)
        return next(gone, "was not captured")

    def conclusion(self, skipped: Skipped) -> Row:
        """The keys of the result beside its rows, once those have been read."""
        warnings = [
            f"{some_of(list(files))}: {message}" if files and self._files > 1 else message
            for message, files in self._warnings.items()
        ]
        is_complete = self.is_complete and not skipped.rows
        return skipped.noted_in({"complete": is_complete, "warnings": warnings})

    def _remarks(self) -> Iterator[str]:
        wanted = self.wanted
        for noun, name in (("actor", wanted.actor), ("session", wanted.session)):
            seen = self.names[noun]
            if not self._shown and name is not None and name not in seen:
                others = f" The {noun}s are: {some_of(list(seen))}." if seen else ""
                yield f"The {noun} '{name}' never occurs.{others}"
        if wanted.ticks is not None and not self.has_ticks:
            yield "Nothing here has a tick, so --tick leaves out everything."
        if wanted.pattern is not None and not self.is_complete:
            yield f"Content that {self.lack} could not be searched, and it may hold a match."
        if wanted.pattern is not None and self.has_left_out and not self._shown:
            yield "Only what was new in each prompt was searched. --full searches all of it."


class _Seen(Struct):
    """The places in the reading at which a part began and ended, and a model call's prompt."""

    start: int
    end: int
    prompt: Prompt | None = None


class Reading(Watcher):
    """Makes the rows of one recording, and gives them to `place`.

    Whoever feeds it calls `before`, adds the entry to a RunReader that has this as a watcher, and
    calls `after`. Requests must have been restored. With `is_eager`, a run that ended before one
    of its replies gets its row when that reply comes, and not at the end of the recording.
    """

    needs_measuring = False

    def __init__(self, wanted: Filter, is_eager: bool, store: Store | None = None) -> None:
        self._wanted, self._is_eager = wanted, is_eager
        self._world = _World(lambda it: self.warn(it, is_lack=False))
        self._conversations = Conversations(wanted.full, store)
        self._position, self._header = 0, Details()
        self._uncaptured = uncaptured(self._header)
        self._seen: dict[Part, _Seen] = {}
        # The runs that ended before a reply or an outcome of theirs came.
        self._unsettled: list[Run] = []

    def place(self, key: object, rows: list[Row]) -> None:
        """Takes the rows of a run, of a change outside any run, or of a loaded save."""

    def warn(self, message: str | None, is_lack: bool = True) -> None:
        """Takes a warning. If `is_lack`, the row that is being made lacks some content."""

    def step(self, part: Part, step: Row) -> Row:
        """May add to the step that tells of a call or a change."""
        return step

    def before(self, entry: Entry, steps: Iterable[Step]) -> None:
        """`steps` are what a replayer that compares states made of the entry."""
        self._position += 1
        if entry.kind in _HEADERS:
            self._header = entry.details()
            self._uncaptured = uncaptured(self._header)
        if steps and (load := self._world.take(steps)) is not None:
            self.place(object(), self._alone(_who(entry), load))

    def after(self, entry: Entry) -> None:
        if self._unsettled and entry.kind in (kinds.MESSAGE_ENDED, kinds.OUTCOME):
            for run in [each for each in self._unsettled if each.is_settled]:
                self._finish(run)

    def entry(self, entry: Entry, owner: Part | None) -> None:
        if owner is None:
            return
        if entry is owner.first:
            self._begin(owner)
        if type(owner) is ModelCall and entry.kind == kinds.MESSAGE_ENDED:
            self._end(owner)

    def _begin(self, part: Part) -> _Seen:
        seen = self._seen[part] = _Seen(self._position, self._position)
        if isinstance(part, ModelCall):
            seen.prompt = self._ask(part)
        return seen

    def _end(self, call: ModelCall) -> _Seen:
        seen = self._seen.get(call) or self._begin(call)
        seen.end = self._position
        seen.prompt = seen.prompt or self._ask(call)  # An instrumentor's comes with the reply.
        if seen.prompt is not None:
            seen.prompt.answer(replies_of(call) or [])
        return seen

    def _ask(self, call: ModelCall) -> Prompt | None:
        actor, session, first = self._wanted.actor, self._wanted.session, call.first
        is_wanted = actor in (None, first.actor_id) and session in (None, first.session_id)
        prompt = self._conversations.ask(call) if is_wanted else None
        if is_wanted and prompt is None:
            return None
        # A long run would otherwise hold its whole conversation once for each turn.
        for details in (call.opened, call.closed or {}):
            details.pop(REQUEST_CONTENT, None)
        return prompt

    def part(self, part: Part) -> None:
        if type(part) is Run:
            self._seen.setdefault(part, _Seen(self._position, self._position))
            if part.closed is not None and not part.is_settled and self._is_eager:
                self._unsettled.append(part)
        elif type(part) is WorldChange and not part.in_run:
            self._seen.pop(part, None)
            self.place(part, self._alone(_who(part.first), self._change(part)))

    def run(self, run: Run, figures: RunFigures) -> None:
        if run in self._seen or run.first.input_id is None:
            self._finish(run)

    def _finish(self, run: Run) -> None:
        if run in self._unsettled:
            self._unsettled.remove(run)
        who, wanted = _who(run.first), self._wanted
        changes = {each: self._change(each) for each in run.changes}
        ticks = {each.first.tick for each in (run, *run.model_calls, *run.tool_calls, *changes)}
        if any(wanted.admits(who | {"tick": tick}) for tick in ticks):
            row = self._row(run, changes)
            rows = [row] if wanted.finds(row) else []
        else:  # One of the chosen runs may still have made one of its changes.
            rows = [it for each in changes for it in self._alone(_who(each.first), changes[each])]
        self.place(run, rows)
        for part in (run, *run.model_calls, *run.tool_calls, *run.changes):
            self._seen.pop(part, None)

    def _alone(self, who: Row, change: Row) -> list[Row]:
        wanted = self._wanted
        possible = [who, *change.get(ALSO_POSSIBLE, ())]
        if wanted.ticks and may_precede(who | change, last := wanted.ticks[-1]):
            possible.append(who | {"tick": last})
        if any(map(wanted.admits, possible)) and wanted.finds(change):
            self.warn(BETWEEN_TICKS if EARLIEST_TICK in change else None, is_lack=False)
            return [who | change]
        return []

    def _row(self, run: Run, changes: dict[WorldChange, Row]) -> Row:
        placed: list[tuple[int, Row]] = []
        for call in run.model_calls:
            seen = self._seen.get(call) or self._end(call)  # It may be outside any run.
            placed.append((seen.start, self.step(call, self._prompt(call, seen.prompt))))
            placed.append((seen.end, self.step(call, self._reply(call))))
        tools = {call: self.step(call, self._tool(call)) for call in run.tool_calls}
        placed += ((self._start_of(call), step) for call, step in tools.items())
        # CoreAI logs a change before the tool call that made it, and names that call's span.
        by_span: dict[str | None, ToolCall] = {call.span_id: call for call in tools}
        for change, step in changes.items():
            if (maker := change.tool_call or by_span.get(change.parent_span_id)) in tools:
                tools[maker]["changes"].append(step)
            else:
                placed.append((self._start_of(change), step))
        if any(note.kind == kinds.UNREAD for note in run.notes):
            self.warn(None)
        steps = [step for _, step in sorted(placed, key=lambda pair: pair[0])]
        scores = [{"name": each.name, "value": each.value} for each in run.scores]
        fault = run.latest.get(kinds.RUN_FAULTED)
        ending = known(**fault.details() if fault else {}) | known(**run.closed or {})
        ending = (run.closed or {}) | ending if absence(ending) else ending
        return _who(run.first) | {
            "traceId": run.trace_id or None,
            "inputType": facts.text(run.opened.get("type")),
            "input": self._content(run.opened, "payload", INPUTS),
            **self._failure(run, ending, "message" if "message" in ending else "error"),
            **known(content=absence(run.opened) or absence(ending)),
            **known(labels=run.labels or None, scores=scores or None),
            "steps": steps,
        }

    def _start_of(self, part: Part) -> int:
        return self._seen[part].start if part in self._seen else self._position

    def _prompt(self, call: ModelCall, prompt: Prompt | None) -> Row:
        step = {"kind": "prompt", "sequence": call.first.sequence}
        gap = gap_in_prompt(call) if prompt is None else prompt.gap
        step |= known(gap=gap)
        if gap == "dropped":
            self.warn(_DROPPED)
        elif prompt is None:
            told = call.closed if absence(call.closed or {}, REQUEST_CONTENT) else None
            self._lack(told or call.opened, REQUEST_CONTENT, INPUTS)
            step |= known(content=absence(told or call.opened, REQUEST_CONTENT))
        if prompt is None:
            return step | {"messages": None, "messagesLeftOut": 0, "since": None}
        return step | prompt.to_json()

    def _reply(self, call: ModelCall) -> Row:
        closed = call.closed or {}
        messages = None if is_cut(closed.get("result")) else replies_of(call)
        if messages is None and not call.unfinished and not is_silent(call):
            self._lack(closed, "result", RESULTS)
        return {
            "kind": "reply",
            "provider": call.provider,
            "model": call.model,
            "messages": messages and [*map(without_blobs, messages)],
            "text": text_of(messages and messages[:1]),
            "requestedTools": requested_tools_of(call),
            "retries": call.retries,
            "leftEarly": closed.get("leftEarly") is True,
            **self._failure(call, closed),
            **known(content=absence(closed)),
        }

    def _tool(self, call: ToolCall) -> Row:
        closed = call.closed or {}
        return {
            "kind": "tool",
            "tool": call.tool,
            "toolCallId": call.call_id,
            "arguments": self._content(call.opened, "arguments", ARGUMENTS),
            "result": self._content(closed, "result", RESULTS),
            **self._failure(call, closed),
            **known(content=absence(call.opened) or absence(closed)),
            "changes": [],
        }

    def _change(self, change: WorldChange) -> Row:
        others = also_possible(change.opened)
        step = {"kind": "change", "sequence": change.first.sequence, "tick": change.first.tick}
        step |= {"type": change.fact("type"), "status": change.status}
        step |= earliest_tick(change.opened)
        step |= self._world.effect_of(change) | known(errorMessage=change.fact("error"))
        return self.step(change, step | ({ALSO_POSSIBLE: others} if others else {}))

    def _failure(self, part: Part, closed: Details, key: str = "error") -> Row:
        message = self._content(closed, key, EXCEPTIONS) if part.error else None
        return {"error": part.error, "errorMessage": message, "unfinished": part.unfinished}

    def _content(self, details: Details, key: str, content_class: str) -> Any:
        """A game need not give these. So their absence is a lack only if they were not let in."""
        value = details.get(key)
        is_withheld = value is None and content_class in self._uncaptured
        if is_cut(value) or is_withheld or absence(details, key):
            self._lack(details, key, content_class)
        return value

    def _lack(self, details: Details, key: str, content_class: str) -> None:
        lacking = self._uncaptured
        if details.get("truncated") is True or is_cut(details.get(key)):
            message = "Some content was too large to store, or was not JSON, and is missing."
        elif gone := why_absent(details, key):
            message = gone
        else:
            classes = lacking if content_class in lacking else [content_class]
            message = how_to_capture(self._header, *classes)
        self.warn(message)


class _Pass(Reading):
    """One pass of `show` over one recording."""

    def __init__(self, transcript: Transcript, source: Source, follow: bool) -> None:
        super().__init__(transcript.wanted, follow)
        self._transcript, self._source, self._follow = transcript, source, follow
        # The rows of each run or lone change, in order. A run that is still open has None.
        self._queue: OrderedDict[object, list[Row] | None] = OrderedDict()
        self._is_sealed = False

    def rows(self) -> Iterator[Row]:
        reader, selection = RunReader(watchers=[self]), self._transcript.selection
        replayer = Replayer(make_world(selection.world), start=selection.start, compare=True)
        try:
            for entry in restored(self._entries()):
                self._is_sealed = entry.kind == kinds.SEALED
                self.before(entry, replayer.play(entry))
                reader.add(entry)
                self.after(entry)
                yield from self._release()
        except KeyboardInterrupt:
            if not self._follow:  # A follower still shows the runs that were under way.
                raise
        reader.finish()
        yield from (row for rows in self._queue.values() for row in rows or ())
        self._pass_on_warnings()

    def _entries(self) -> Iterable[Entry]:
        source = self._source
        if self._follow:
            watch = FileWatch(source)

            def wait() -> bool:
                watch.check()
                self._pass_on_warnings()
                time.sleep(0 if self._is_sealed else _POLL_SECONDS)
                return not self._is_sealed

            return source.entries(wait)
        if type(source) is OpenGameAgentSource:  # It promises no order of lines.
            trial = RunReader()
            deque(map(trial.add, source.entries()), maxlen=0)
            if trial.scattered:
                header, *rest = source.entries()
                rest.sort(key=lambda it: (it.kind == kinds.SEALED, it.time_ns, it.source_sequence))
                return [header, *rest]
        return source.entries()

    def _pass_on_warnings(self) -> None:
        self._transcript.is_complete &= not self._source.integrity.has_holes
        for warning in self._source.integrity.warnings:
            self._transcript.warn(warning, self._source)

    def place(self, key: object, rows: list[Row]) -> None:
        if rows:
            self._queue[key] = [{"file": self._source.name} | row for row in rows]
        else:
            self._queue.pop(key, None)

    def _release(self) -> Iterator[Row]:
        queue = self._queue
        while queue and (next(iter(queue.values())) is not None or len(queue) > _MAX_WAITING):
            yield from queue.popitem(last=False)[1] or ()

    def entry(self, entry: Entry, owner: Part | None) -> None:
        self._transcript.has_ticks |= entry.tick is not None
        for noun, name in (("actor", entry.actor_id), ("session", entry.session_id)):
            seen = self._transcript.names[noun]
            is_wanted = name in (self._wanted.actor, self._wanted.session)
            if name is not None and (is_wanted or len(seen) < _MAX_NAMES):
                seen[name] = None
        if type(owner) is Run and entry is owner.first and not self._follow:
            self._queue[owner] = None
        super().entry(entry, owner)

    def warn(self, message: str | None, is_lack: bool = True) -> None:
        self._transcript.is_complete &= not is_lack
        if message is not None:
            self._transcript.warn(message, self._source)

    def step(self, part: Part, step: Row) -> Row:
        self._transcript.has_left_out |= step.get("since") is not None
        return step


class _World:
    """Follows a replay of the world, to give each mutation its old and new values."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        # By the identity of its entry, for each mutation that was applied and is not yet shown.
        self._effects: dict[int, Row] = {}
        # The causes of the gaps since the last snapshot, and of all so far.
        self._gaps: set[str] = set()
        self._reported: set[str] = set()

    def take(self, steps: Iterable[Step]) -> Row | None:
        """Returns the change if the steps are those of a snapshot that replaces the world."""
        load = None
        for step in steps:
            if isinstance(step, Gap):
                self._doubt(step.cause, step.message + ADVICE.get(step.cause, ""))
            elif isinstance(step, Checked):
                if not step.matches:
                    self._doubt("mismatch", mismatch_warning(step))
            elif isinstance(step, Applied):
                self._apply(step)
            else:
                load = self._restore(step)
        return load

    def effect_of(self, change: WorldChange) -> Row:
        """Where the world cannot be replayed, the mutation's payload stands for its effect."""
        unknown = {"fields": None, "payload": change.opened.get("payload")}
        return self._effects.pop(id(change.first), unknown)

    def _doubt(self, cause: str, message: str) -> None:
        self._gaps.add(cause)
        if cause not in self._reported:
            self._reported.add(cause)
            self._warn(message)

    def _apply(self, step: Applied) -> None:
        if "no snapshot" not in self._gaps:
            fields = [each.to_json() for each in step.changes or ()]
            self._effects[id(step.entry)] = {"fields": fields, "afterGap": bool(self._gaps)}

    def _restore(self, step: Restored) -> Row | None:
        if step.entry.kind != kinds.SNAPSHOT:
            return None
        self._gaps.clear()
        if not step.changes or step.is_first:
            return None
        fields = [each.to_json() for each in step.changes]
        return {"kind": "snapshot", "reason": step.reason, "fields": fields}


def _who(entry: Entry) -> Row:
    return {
        "sessionId": entry.session_id,
        "actorId": entry.actor_id,
        "inputId": entry.input_id,
        "tick": entry.tick,
        "timelineId": entry.timeline_id,
        "sequence": entry.sequence,
        "operationalTimestamp": entry.timestamp,
    }
