"""`erase`: removes the content of a session, or of what has a label, from a record's content files.

Each file is written anew beside the old one and then takes its place, so a kill leaves either of
them whole. The draft that it leaves holds none of what was being erased, and the next `erase`
deletes it.

In the result, `erased`, `alreadyErased` and `missing` count the entries that match. `leftovers` are
what a crash or a killed `erase` left, which always goes, and `bytes` is the size of all the lines
removed. `withoutSession` counts the entries whose content stays because they are in no session.
"""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.formats.native import NativeSource
from otel_gametrace.journal import content_file, fileset, kinds
from otel_gametrace.journal.content_file import ERASED, MISSING, ContentReader, Line
from otel_gametrace.journal.disk import (
    delete,
    lock,
    open_to_read,
    replacing,
    sync_file,
    sync_folder,
)
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.reader import JournalReader
from otel_gametrace.otlp import conventions, foreign
from otel_gametrace.otlp.separation import separated
from otel_gametrace.query.owners import Label, Owner, Owners, SpanKey
from otel_gametrace.runs.facts import Details, section, text

OUT_OF_REACH = (
    "ids and names, such as those of sessions, actors, inputs and tools",
    "labels",
    "world state, mutations, and the details of the game's own events",
    "reports, exports and copies, the records of reruns among them, and backups",
    "whatever a backend has been sent",
)
_COUNTS = ("erased", "bytes", "alreadyErased", "missing", "leftovers", "withoutSession")
_NO_SESSION = "--without-session"


class Wanted(NamedTuple):
    """What to erase: all that any of these matches."""

    sessions: Sequence[str] = ()
    labels: Sequence[tuple[str, str]] = ()
    without_session: bool = False

    def matching(self, owner: Owner) -> set[str]:
        """The options, as they are typed, that match this owner."""
        found = {_session_option(it) for it in owner.sessions if it in self.sessions}
        found |= {_label_option(it) for it in owner.labels if it in self.labels}
        return found | {_NO_SESSION} if self.without_session and not owner.sessions else found

    def options(self) -> list[str]:
        """Those that must match. --without-session cannot be mistyped, and counts only alone."""
        named = [*map(_session_option, self.sessions), *map(_label_option, self.labels)]
        return list(dict.fromkeys(named)) or [_NO_SESSION]


def _session_option(session: str) -> str:
    return f"--session {session}"


def _label_option(label: Label) -> str:
    return f"--label {label[0]}={label[1]}"


@dataclass
class _Matches:
    """What has matched in all of the records together, and what stays."""

    options: set[str] = field(default_factory=set)
    # The sessions in which a label has matched, by its key.
    sessions: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # How many entries keep their content, by record and owner.
    staying: dict[Path, Counter[Owner]] = field(default_factory=dict)

    def problems(self, wanted: Wanted) -> Iterator[str]:
        for option in wanted.options():
            if option not in self.options:
                yield f"Nothing matched {option}: it names no entry with content."
        doubted, count = set[str](), 0
        for owner, entries in chain.from_iterable(map(Counter.items, self.staying.values())):
            for key in dict(wanted.labels).keys() - dict(owner.labels).keys():
                sessions = (
                    owner.sessions if owner.is_cut_off else owner.sessions & self.sessions[key]
                )
                if sessions:
                    doubted, count = doubted | sessions, count + entries
                    break
        if doubted:
            options = " ".join(map(_session_option, sorted(doubted)))
            yield (
                "Entries with content that bear no such label but may be the same player's, and "
                f"stay: {count:,}. {options} erases them, with all else in those sessions."
            )


def erase_from(sources: Sequence[Source], wanted: Wanted, dry_run: bool) -> dict[str, Any]:
    """Raises InvalidInputError, before it changes any, if one of the records refuses."""
    records = {it.files[0]: it for it in map(_whole_set, filter(_is_record, sources))}
    others = [it.name for it in sources if not _is_record(it)]
    if not records:
        problem = "this is no record with erasable content. `gametrace convert --strip-content`"
        raise InvalidInputError(f"{problem} writes a copy without captured content.", others[0])
    matches = _Matches()
    reports = [_erase(record, wanted, matches, dry_run=True) for record in records.values()]
    if not dry_run:  # It looks again under the lock, since a game may have appended meanwhile.
        reports = [
            _erase(record, wanted, matches, dry_run=False) if report["files"] else report
            for record, report in zip(records.values(), reports, strict=True)
        ]
    totals = {key: sum(report[key] for report in reports) for key in _COUNTS}
    problems = [problem for report in reports for problem in report.pop("problems")]
    problems += matches.problems(wanted)
    warnings = [f"{name} is no record of ours, and was left as it is." for name in others]
    warnings += [warning for report in reports for warning in report.pop("warnings")]
    if totals["withoutSession"]:
        problems.append(
            "Entries with content that are in no session but may be the same player's, and stay: "
            f"{totals['withoutSession']:,}. {_NO_SESSION} erases them."
        )
    return {"dryRun": dry_run, **totals, "recordings": reports} | {
        "outOfReach": list(OUT_OF_REACH),
        "passed": not problems,
        "problems": problems,
        "warnings": warnings,
    }


def _is_record(source: Source) -> bool:
    return isinstance(source, NativeSource) and source.anchor is not None


def _whole_set(source: Source) -> Source:
    """Any file of a rotated record stands for all of them."""
    whole = source.growing()
    return whole if set(source.files) <= set(whole.files) else source


def _erase(source: Source, wanted: Wanted, matches: _Matches, dry_run: bool) -> dict[str, Any]:
    with _locked(source), source.named_in_errors():
        survey = _Survey(source, wanted, matches)
        counts = dict.fromkeys(_COUNTS, 0) | {"withoutSession": survey.without_session}
        changed, problems = [], []
        beside = {content_file.path_of(file): file for file in source.files}
        for path, file in (
            content_file.files_of(source.anchor or source.files[0]) | beside
        ).items():
            if path != content_file.path_of(file):
                counts["leftovers"] += 1
                changed.append(path)
                if not dry_run:
                    delete(path)
            elif not path.exists():
                continue
            elif file not in survey.files:
                problems.append(
                    f"{path} was not looked into, since its record's file is gone. Delete it, or "
                    "put it beside that file and erase there."
                )
            else:
                named = survey.files[file]
                _refuse_if_misplaced(file, named, survey.integrity.recording_id)
                if _sift(path, named, counts, problems, dry_run):
                    changed.append(path)
    matched = sum(len(each.doomed) for each in survey.files.values())
    counts[MISSING] = matched - counts["erased"] - counts["alreadyErased"]
    if counts[MISSING]:
        problems.append(
            f"{source.name}: entries whose content is missing here: {counts[MISSING]:,}. If its "
            ".content file is elsewhere, put it beside the record and erase again."
        )
    if survey.carries_content:
        problems.append(
            f"{source.name}: its chain has spans that carry another record with content. Those "
            "lines cannot be erased. Make that game's own capture erasable."
        )
    return {
        "file": source.name,
        "recordingId": survey.integrity.recording_id,
        **counts,
        "files": list(map(str, changed)),
        "problems": problems,
        "warnings": survey.integrity.warnings,
    }


def _refuse_if_misplaced(file: Path, named: "_Named", recording_id: str | None) -> None:
    path = content_file.path_of(file)
    with open_to_read(path) as stream:
        whole = (it for it in content_file.lines_in(stream) if it.key and not it.is_torn)
        numbers = (line.sequence for line in whole if not line.is_header())
        outside = next((it for it in numbers if it not in named.sequences), None)
    why = content_file.why_misplaced(file, recording_id)
    if why and (named.digests or outside is not None):
        problem = f"this {why}. Put it beside that file, and the right one here."
    elif outside is not None:
        problem = (
            f"this has the content of entry {outside}, which {file.name} lacks, so that may be an "
            "older copy. Put the whole file in its place. If a power cut has shortened it, let the "
            "game append to it once, which cuts such lines off."
        )
    else:
        return
    raise InvalidInputError(f"{problem} Nothing was erased.", str(path))


@contextmanager
def _locked(source: Source) -> Iterator[None]:
    """Holds the writer's locks, so that no game begins to append."""
    with ExitStack() as held:
        newest = source.files[-2:]
        streams = [held.enter_context(open_to_read(path)) for path in newest]
        is_ours = all(lock(stream.fileno()) for stream in streams)
        if not is_ours or not set(
            fileset.existing_files(source.anchor or newest[0]).values()
        ) <= set(source.files):
            problem = "the record is being written. Close the game or the bridge, and erase again."
            raise InvalidInputError(problem, source.name)
        yield


@dataclass
class _Named:
    """The digests that one of a record's files holds, by sequence, and those that are to go."""

    digests: dict[int, bytes] = field(default_factory=dict)
    doomed: set[int] = field(default_factory=set)
    # The sequences of its entries, and of the one that a crash may have kept from being written.
    sequences: range = range(0)


def _sift(
    path: Path, named: _Named, counts: dict[str, int], problems: list[str], dry_run: bool
) -> bool:
    """Adds to the `counts` what has to go from a content file. Returns whether anything has."""
    is_changed, strays = False, 0
    for line, fate in _fates(path, named):
        if fate == "stray":
            strays += 1
        elif fate is not None:
            counts[fate] += 1
            counts["bytes"] += len(line.text) * (fate != "alreadyErased")
            is_changed |= fate != "alreadyErased"
    if strays:
        problems.append(
            f"{path}: lines that no entry names and no crash explains, and stay: {strays:,}. They "
            "may be anybody's content. Put back the file as it was written, and erase again."
        )
    if is_changed and not dry_run:
        with replacing(path) as draft:
            shutil.copymode(path, draft.name)
            for line, fate in _fates(path, named):
                if fate != "leftovers":
                    is_gone = fate == "erased"
                    kept = content_file.erased_line(line.sequence) if is_gone else line.text
                    draft.write(kept + b"\n")
            draft.flush()
            sync_file(draft.fileno())
        sync_folder(path.resolve().parent)
    return is_changed


def _fates(path: Path, named: _Named) -> Iterator[tuple[Line, str | None]]:
    """Each line, with the key of the count that it adds to, or else None or "stray" if it stays.

    A crash or an interrupt leaves a torn last line, or one line whose entry was never written.
    That may be anybody's content, and no reader will ever ask for it. So it goes.
    """
    seen, follows_unnamed = 0, False
    with open_to_read(path) as stream:
        for line in content_file.lines_in(stream):
            digest = named.digests.get(line.sequence)
            if line.is_header():
                yield line, None
            elif digest is None or line.sequence <= seen or not line.answers(line.sequence, digest):
                is_unwritten = digest is None and line.sequence > seen and not follows_unnamed
                yield line, "leftovers" if line.is_torn or is_unwritten else "stray"
                follows_unnamed = True
                continue
            else:
                seen, fate = line.sequence, "alreadyErased" if line.key == b"erased" else "erased"
                yield line, fate if seen in named.doomed else None
            follows_unnamed = False


class _Survey:
    """Reads and checks a record, and finds the entries whose content is to go.

    Raises InvalidInputError if the content of one of them is in the chain.
    """

    def __init__(self, source: Source, wanted: Wanted, matches: _Matches) -> None:
        self.integrity = Integrity()
        self.files = {path: _Named() for path in source.files}
        self.without_session = 0
        self.carries_content = False
        self._wanted, self._matches = wanted, matches
        self._staying = matches.staying[source.files[0]] = Counter()
        owners = Owners(wanted.labels)
        for carried in source.carried_recordings() if wanted.labels else ():
            owners.add_carried(carried)
        # A span's owner may be stated by one that ends later.
        spans: list[tuple[Path, int, str, SpanKey, Owner]] = []
        reader = JournalReader(
            source.files, self.integrity, source.options.key, on_content=ContentReader.checked
        )
        erased = 0
        for entry in reader:
            details, named = entry.details(), self.files[reader.path]
            named.sequences = range(named.sequences.start or entry.sequence, entry.sequence + 2)
            owner = owners.add(entry, details, self.integrity.header)
            self._note_labels(owner)
            digest = content_file.digest_of(entry) if self.integrity.is_erasable else None
            if digest is not None:
                named.digests[entry.sequence] = digest
            if entry.kind == kinds.SPAN:
                self.carries_content |= _carries_content(details)
            if digest is None and not self._has_content(entry, details):
                continue
            before, erased = erased, self.integrity.content[ERASED]
            place = "chain" if digest is None else ERASED if erased > before else "beside"
            if entry.kind in kinds.FOREIGN:
                span = entry.trace_id, entry.span_id
                spans.append((reader.path, entry.sequence, place, span, owner))
            else:
                self._judge(reader.path, entry.sequence, place, owner)
        for path, sequence, place, span, owner in spans:
            self._note_labels(owner := owners.of_span(span, owner))
            self._judge(path, sequence, place, owner)

    def _note_labels(self, owner: Owner) -> None:
        for key, value in owner.labels:
            if value is not None:
                self._matches.sessions[key] |= owner.sessions

    def _has_content(self, entry: Entry, details: Details) -> bool:
        header = self.integrity.header
        may_have = header.get("capture") or header.get("keep") or "source" in header
        return bool(may_have and separated(entry.kind, details)[1])

    def _judge(self, path: Path, sequence: int, place: str, owner: Owner) -> None:
        wanted = self._wanted
        self._matches.options |= (options := wanted.matching(owner))
        if not options:
            if place != ERASED:
                self._staying[owner] += 1
                lacks_label = dict(wanted.labels).keys() - dict(owner.labels).keys()
                self.without_session += bool(wanted.sessions or lacks_label) and not owner.sessions
        elif place == "chain":
            raise InvalidInputError(
                f"the content of entry {sequence} is in the chain, where it cannot be erased. "
                "`gametrace convert --strip-content` writes a copy without captured content, to "
                "keep in this record's place. The world and the game's own events stay in it, "
                "with any dialogue that they hold. For new records, use "
                "capture=gt.Capture(..., erasable=True) or `serve --erasable`.",
                str(path),
            )
        else:
            self.files[path].doomed.add(sequence)


def _carries_content(span: Details) -> bool:
    """Whether a span carries the header of a record that keeps content in its chain."""
    for event in foreign.items_of(span, "events"):
        line = text(section(event, "attributes").get(conventions.LINE_TEXT)) or ""
        if '"kind":"recording.' in line[:60] and '"capture":["' in line:
            return '"erasable":true' not in line
    return False
