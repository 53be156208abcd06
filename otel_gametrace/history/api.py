"""The commands about the world, as functions. Each gives what its command prints as JSON."""

import logging
from collections.abc import Iterator
from typing import Any, cast

from otel_gametrace.errors import explaining_file_errors
from otel_gametrace.formats import Paths, ReadOptions, Skipped, Source, open_source, open_sources
from otel_gametrace.history.blame import blame_source
from otel_gametrace.history.diff import diff_sources
from otel_gametrace.history.effects import effects_of
from otel_gametrace.history.filters import Filter, parse_pattern, parse_ticks
from otel_gametrace.history.playback import WorldChoice, select
from otel_gametrace.history.replay import replay_source, replay_twice
from otel_gametrace.history.transcript import Transcript
from otel_gametrace.journal.chain import key_bytes
from otel_gametrace.results import BlameResult, DiffResult, Effect, ReplayResult, ShowResult


@explaining_file_errors()
def replay(
    paths: Paths,
    *,
    world: WorldChoice = None,
    start: Any = None,
    timeline: str | None = None,
    tick: int | None = None,
    until_tick: int | None = None,
    play: int | None = None,
    twice: bool = False,
    allow_gaps: bool = False,
    key: str | bytes | None = None,
) -> ReplayResult:
    """Rebuild the world and compare its checkpoints. See `passed` in the result.

    Args:
        paths: One recording, as a file, a folder or a list of files.
        world: The game's own world, as an instance, a class or "module:Class". An instance is left
            in the replayed state.
        start: The state before a record that opens with no snapshot, or a JSON file that holds it.
        timeline: Replay only this timeline.
        tick: Stop at the end of this tick. `until_tick` is its older name.
        play: Stop in this play. The first is 1, and each load or restart begins the next.
        twice: Replay again in a new process, to show up a world that is not deterministic.
        allow_gaps: Go on past a change whose effect the record does not hold.
        key: The secret of a keyed record.
    """
    if None not in (tick, until_tick) and tick != until_tick:
        raise ValueError("until_tick is the older name of tick; give one of them")
    source = _open(paths, key)
    selection = select(world, start, timeline, until_tick if tick is None else tick, play)
    run = replay_twice if twice else replay_source
    return cast(ReplayResult, run(source, selection, allow_gaps=allow_gaps))


@explaining_file_errors()
def blame(
    paths: Paths,
    pointer: str,
    *,
    tick: int | None = None,
    play: int | None = None,
    world: WorldChoice = None,
    start: Any = None,
    timeline: str | None = None,
    key: str | bytes | None = None,
) -> BlameResult:
    """Each change to the value at a JSON `pointer`, with the decision behind it.

    The other arguments are as in `replay`.
    """
    source, selection = _open(paths, key), select(world, start, timeline, tick, play)
    return cast(BlameResult, blame_source(source, pointer, selection))


@explaining_file_errors()
def show(
    paths: Paths,
    *,
    actor: str | None = None,
    session: str | None = None,
    input_id: str | None = None,
    tick: int | str | None = None,
    grep: str | None = None,
    full: bool = False,
    world: WorldChoice = None,
    start: Any = None,
    key: str | bytes | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> ShowResult:
    """What each NPC was told, what it said and did, and what changed.

    Args:
        paths: A file, a folder, or several of them.
        actor: Only this actor's runs.
        session: Only the runs of this session.
        input_id: Only the runs for this input.
        tick: Only this tick, or a range such as "600..1200", which includes both ends.
        grep: Only what matches this regular expression, in any case.
        full: Give and search each prompt whole, and not only what was new in it.
        world: As in `replay`.
        start: As in `replay`.
        key: The secret of a keyed record.
        recursive: Also read the subfolders of a folder.
        skip_broken: Leave out a recording that cannot be read, and list it under `skipped`.
    """
    wanted = Filter(actor, session, input_id, parse_ticks(tick), parse_pattern(grep), full)
    transcript = Transcript(wanted, select(world, start, None))
    skipped, reading = Skipped(skip_broken), ReadOptions(key_bytes(key), with_content=True)
    rows = list(transcript.rows(skipped.sound(open_sources(paths, reading, recursive, skipped))))
    runs, others = [it for it in rows if "steps" in it], [it for it in rows if "steps" not in it]
    return cast(ShowResult, {"runs": runs, "otherChanges": others} | transcript.conclusion(skipped))


@explaining_file_errors()
def diff(
    a: Paths,
    b: Paths,
    *,
    world: WorldChoice = None,
    start: Any = None,
    timeline: str | None = None,
    allow_gaps: bool = False,
    key: str | bytes | None = None,
) -> DiffResult:
    """Where the worlds of the recordings `a` and `b` first part. See `same` in the result.

    The other arguments are as in `replay`.
    """
    selection = select(world, start, timeline)
    report = diff_sources(_open(a, key), _open(b, key), selection, allow_gaps=allow_gaps)
    return cast(DiffResult, report)


@explaining_file_errors()
def effects(
    paths: Paths,
    *,
    after: int = 0,
    follow: bool = False,
    allow_gaps: bool = False,
    key: str | bytes | None = None,
) -> Iterator[Effect]:
    """Snapshots, committed mutations and checkpoints whose `sequence` is above `after`.

    With `follow`, it waits for more until the record is sealed. A gap raises GapError or, with
    `allow_gaps`, is logged. `paths` and `key` are as in `replay`.
    """
    on_gap = logging.getLogger("otel_gametrace").warning if allow_gaps else None
    return _explained(effects_of(_open(paths, key), after=after, follow=follow, on_gap=on_gap))


def _explained(found: Iterator[dict[str, Any]]) -> Iterator[Effect]:
    with explaining_file_errors():
        yield from cast(Iterator[Effect], found)


def _open(paths: Paths, key: str | bytes | None) -> Source:
    return open_source(paths, ReadOptions(key_bytes(key)))
