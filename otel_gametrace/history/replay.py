"""Replays a record, and reports where the replayed world first differs from the recorded one.

`replay_twice` also replays it in a fresh process, to expose a world that is not deterministic. Run
as a program, this module is that second process.

That process has another hash seed, which shows up a world that depends on the order of a set. A
very small set can still fall the same way twice.
"""

import os
import pickle
import secrets
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from otel_gametrace.errors import GameTraceError
from otel_gametrace.formats import Source, open_source
from otel_gametrace.formats.coreai.scene import Scene
from otel_gametrace.history.blame import Cause, cause_of, last_writers, trace_back
from otel_gametrace.history.playback import Playback, Selection
from otel_gametrace.history.replayer import Applied, Checked, Gap, Restored
from otel_gametrace.history.user_code import python_for
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Verdict
from otel_gametrace.world.base import as_read_back, world_hash
from otel_gametrace.world.changes import differences

# Of more than these, a report gives the count, the first fields and the latest mutations.
MAX_FIELDS = 100
MAX_MUTATIONS = 1000
_MAX_RESTARTS = 10
# Two replays are compared after each of this many mutations, and then at each doubling.
_HASHED_MUTATIONS = 32

# The world's hash after a mutation, and that mutation.
_Hashes = list[tuple[str, Cause]]


def replay_source(
    source: Source, selection: Selection, *, allow_gaps: bool = False
) -> dict[str, Any]:
    return _report(Playback(source, selection, track=False), allow_gaps)


def _report(
    playback: Playback, allow_gaps: bool, observe: Callable[[Applied], None] | None = None
) -> dict[str, Any]:
    """Play to the end, a mismatch or a gap. `observe` is called after each mutation."""
    # Where the world was known to be right, in stored order: (at which position, said by what).
    good: deque[tuple[int, Entry]] = deque(maxlen=1000)
    warnings: list[str] = []
    for step in playback:
        if isinstance(step, Applied):
            if observe is not None:
                observe(step)
        elif isinstance(step, Restored):
            if step.reason == "resume" and step.changes and good and len(warnings) < _MAX_RESTARTS:
                warnings.append(_restart_warning(step))
            good.append((playback.position, step.entry))
        elif isinstance(step, Checked) and step.matches:
            good.append((playback.position_of(step), step.entry))
        elif isinstance(step, Checked) or (isinstance(step, Gap) and not allow_gaps):
            playback.stop()
    report = _outcome(playback)
    problems = _problems(playback, allow_gaps)
    warnings = playback.warnings() + warnings + (playback.gap_messages() if allow_gaps else [])
    if (later := playback.unsure_until) is not None:
        warnings.append(
            f"This world is unsure: a change that was found at tick {later} may have been made "
            "already. `gametrace show` gives its range of ticks."
        )
    if playback.mismatch is not None:
        report["divergence"] = _divergence(playback, playback.mismatch, good)
    elif not problems and not playback.matched and report["inertActions"] is None:
        warnings.append("No checkpoint was compared, so nothing confirms this state.")
    passed = not problems and playback.mismatch is None
    return {"passed": passed} | report | {"problems": problems, "warnings": warnings}


def _outcome(playback: Playback) -> dict[str, Any]:
    replayer, last = playback.replayer, playback.last_timed
    state = as_read_back(replayer.state)
    return {
        "recordingId": playback.source.integrity.recording_id,
        "worldHash": None if replayer.world is None else world_hash(state),
        "sequence": playback.sequence,
        "tick": last and last.tick,
        "timelines": list(playback.timelines),
        "applied": playback.applied,
        "rejected": replayer.commits.rejected,
        "duplicates": replayer.commits.duplicates,
        "inertActions": dict(replayer.world.inert) if isinstance(replayer.world, Scene) else None,
        "checkpointsMatched": playback.matched,
        "gapCount": playback.gap_counts.total(),
        "gaps": [
            {"sequence": g.entry.sequence, "tick": g.entry.tick, "cause": g.cause}
            | {"message": g.message}
            for g in playback.gaps
        ],
        "divergence": None,
        "secondReplay": None,
        "state": state,
    }


def _problems(playback: Playback, allow_gaps: bool) -> list[str]:
    integrity = playback.source.integrity
    if playback.gaps and not allow_gaps:
        return [*playback.gap_messages(), "Replay stopped there. --allow-gaps goes on without it."]
    if (integrity.verdict is Verdict.DERIVED or integrity.has_holes) and not allow_gaps:
        return ["Entries of this record are missing. --allow-gaps replays what there is."]
    if playback.replayer.world is None:
        return ["There is nothing to replay: the record has no snapshot and no committed mutation."]
    if playback.all_unusable and not playback.matched:
        return ["None of the record's mutations could be replayed."]
    return []


def _restart_warning(step: Restored) -> str:
    first, more = step.changes[0].pointer or "its root", len(step.changes) - 1
    return (
        f"At entry {step.entry.sequence} the game restarted with another world than the record "
        f"had left, at {first}{f' and {more:,} more' if more else ''}. Replay went on from that."
    )


def _divergence(playback: Playback, bad: Checked, good: deque[tuple[int, Entry]]) -> dict[str, Any]:
    source, selection, until = playback.source, playback.selection, playback.position_of(bad)
    # A checkpoint that was slow to hash is stored after later ones.
    earlier = (mark for mark in reversed(good) if mark[0] <= until)
    since, last_good = max(earlier, key=lambda mark: mark[0], default=(0, None))
    count, mutations = _mutations_between(source, selection, since, until)
    fields = (bad.fields or [])[:MAX_FIELDS]
    writers = last_writers(source, selection, {it.pointer: it.before for it in fields}, until)
    trace_back(source, [*mutations, *writers.values()])
    return {
        "lastGoodTick": last_good and last_good.tick,
        "lastGoodSequence": last_good and last_good.sequence,
        "lastGoodIsSnapshot": last_good is None or last_good.kind != kinds.CHECKPOINT,
        "firstBadTick": bad.entry.tick,
        "firstBadSequence": bad.entry.sequence,
        "recordedHash": bad.recorded,
        "replayedHash": bad.replayed,
        "fieldCount": None if bad.fields is None else len(bad.fields),
        "fields": [
            each.to_json(("replayed", "recorded")) | {"lastSetBy": writers.get(each.pointer)}
            for each in fields
        ],
        "mutationCount": count,
        "mutations": mutations,
    }


def _mutations_between(
    source: Source, selection: Selection, since: int, until: int
) -> tuple[int, list[Cause]]:
    count, latest = 0, deque[Applied](maxlen=MAX_MUTATIONS)
    playback = Playback(source, replace(selection, until_position=until))
    for step in playback:
        if isinstance(step, Applied) and playback.position > since:
            count += 1
            latest.append(step)
    return count, [cause_of(step) | {"pointers": _pointers(step)} for step in latest]


def _pointers(step: Applied) -> list[str] | None:
    return None if step.changes is None else [each.pointer for each in step.changes]


def replay_twice(
    source: Source, selection: Selection, *, allow_gaps: bool = False
) -> dict[str, Any]:
    try:
        world = pickle.dumps(selection.world)  # Before the first replay has changed it.
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        problem = f"the world cannot be sent to a second process ({error}); pass its class"
        raise GameTraceError(problem) from None
    playback = Playback(source, selection, track=False)
    report, hashes = _report_with_hashes(playback, allow_gaps)
    if report["worldHash"] is None:
        return report
    # A record that is still being written must not be longer the second time.
    same_part = replace(selection, world=None, until_position=playback.position)
    job = (source.files, source.options, same_part, allow_gaps)
    seed, (second, second_hashes) = _in_fresh_process(world, job)
    pairs = zip(hashes, second_hashes, strict=False)
    differs_after = next((cause for (one, cause), (other, _) in pairs if one != other), None)
    same = differs_after is None and all(
        report[key] == second[key] for key in ("worldHash", "sequence")
    )
    trace_back(source, [differs_after])
    fields = list(differences(report["state"], second["state"]))
    report["secondReplay"] = {
        "same": same,
        "hashSeed": seed,
        "worldHash": second["worldHash"],
        "differsAfter": differs_after,
        "fieldCount": len(fields),
        "fields": [each.to_json(("first", "second")) for each in fields[:MAX_FIELDS]],
    }
    report["passed"] &= same
    return report


def _report_with_hashes(playback: Playback, allow_gaps: bool) -> tuple[dict[str, Any], _Hashes]:
    hashes: _Hashes = []

    def observe(step: Applied) -> None:
        if playback.applied <= _HASHED_MUTATIONS or playback.applied.bit_count() == 1:
            hashes.append((world_hash(playback.replayer.state), cause_of(step)))

    return _report(playback, allow_gaps, observe), hashes


def _in_fresh_process(world: bytes, job: object) -> tuple[int, Any]:
    seed = 1 + secrets.randbelow(2**32 - 1)
    with tempfile.TemporaryDirectory(prefix="gametrace-") as folder:
        answer = Path(folder, "answer")  # Not a pipe, into which the world might print.
        done = subprocess.run(
            [python_for("replaying twice"), "-m", __name__, str(answer)],
            input=pickle.dumps((sys.path, world, job)),  # It may hold a key, so not in a file.
            env=os.environ | {"PYTHONHASHSEED": str(seed)},
            capture_output=True,
        )
        if done.returncode or not answer.exists():
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise GameTraceError(f"the second replay failed: {said or done.returncode}")
        return seed, pickle.loads(answer.read_bytes())


def _serve(answer: Path) -> None:
    sys.path[:], pickled_world, job = pickle.load(sys.stdin.buffer)
    files, options, selection, allow_gaps = job
    try:
        world = pickle.loads(pickled_world)
    except AttributeError:
        sys.exit("the world's class must be in a module that can be imported, not in the script")
    try:
        source, selection = open_source(files, options), replace(selection, world=world)
        result = _report_with_hashes(Playback(source, selection, track=False), allow_gaps)
    except GameTraceError as error:
        sys.exit(str(error))
    answer.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
