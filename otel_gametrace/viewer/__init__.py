"""`inspect`: one HTML file that plays a recording back."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from otel_gametrace.formats import Source
from otel_gametrace.history.playback import Selection
from otel_gametrace.journal.values import dump_value
from otel_gametrace.rules.evaluation import evaluate_source
from otel_gametrace.rules.spec import Spec
from otel_gametrace.viewer.contents import Contents
from otel_gametrace.viewer.page import Emit, block, shell
from otel_gametrace.viewer.positions import Placing

_BATCH = 500
_MAX_WAITING_BLOCKS = 8
PLACEHOLDER = "{traceId}"


@dataclass(frozen=True)
class Settings:
    """What the user has chosen. `trace_url` is what `trace_template` gave."""

    title: str | None = None
    spec: Spec | None = None
    trace_url: str | None = None
    details: bool = True
    selection: Selection = field(default_factory=Selection)
    placing: Placing = field(default_factory=Placing)


def render_report(source: Source, settings: Settings | None = None) -> Iterator[bytes]:
    """The page, piece by piece. A thread compresses its blocks, which zlib does without the GIL."""
    before, after = shell()
    with ThreadPoolExecutor(1) as thread:
        pieces: deque[Future[bytes]] = deque([thread.submit(bytes, before)])
        report = Report(
            settings or Settings(), lambda *it: pieces.append(thread.submit(block, *it))
        )
        judged, entries = report.judge(source), source.entries()
        while batch := list(islice(entries, _BATCH)):
            report.contents.add(batch)
            while len(pieces) > _MAX_WAITING_BLOCKS:
                yield pieces.popleft().result()
        about = report.about(source, report.contents.finish(source), judged)
        yield from (*(piece.result() for piece in pieces), about, after)


class Report:
    """The data of one page. Give its entries to `contents`, whose blocks go to `emit`."""

    def __init__(self, settings: Settings, emit: Emit) -> None:
        self._settings = settings
        self.contents = Contents(emit, settings.details, settings.selection, settings.placing)

    def judge(self, source: Source) -> dict[str, Any] | None:
        spec, selection = self._settings.spec, self._settings.selection
        world = selection.world if isinstance(selection.world, str) else None
        return None if spec is None else evaluate_source(source, spec, world, selection.start)

    def draft(self, source: Source, is_running: bool, is_sealed: bool) -> bytes:
        """For a recording that is being followed, the blocks that the next draft will replace."""
        blocks: list[bytes] = []
        about = self.contents.draft(source, is_running, lambda *it: blocks.append(block(*it)))
        if not is_running:  # Only a reading that ends comes to a verdict.
            about["verdict"] = source.growing().verify().verdict.value
        judged = self.judge(source.growing()) if is_sealed else None
        return b"".join([*blocks, self.about(source, about, judged)])

    def about(self, source: Source, about: dict[str, Any], judged: dict[str, Any] | None) -> bytes:
        settings = self._settings
        warnings = [*about["warnings"], *(judged["warnings"] if judged else ())]
        about |= {
            "title": Path(source.name).name if settings.title is None else settings.title,
            "traceUrl": settings.trace_url,
            "details": settings.details,
            "findings": judged and [_shown(each, settings.details) for each in judged["findings"]],
            "warnings": list(dict.fromkeys(_without_folders(each, source) for each in warnings)),
        }
        return block("about", dump_value(about))


def _shown(finding: dict[str, Any], details: bool) -> dict[str, Any]:
    """The reason for which a run is blamed may quote its details, or the world."""
    keys = ("sequence", "checkedAfter", *["reason"] * details)
    return finding | {"runs": [{key: run.get(key) for key in keys} for run in finding["runs"]]}


def _without_folders(warning: str, source: Source) -> str:
    """A report gets passed on, and a folder's path may give away the name of a user."""
    for file in source.files:
        warning = warning.replace(str(file), file.name)
    return warning


def trace_template(url: str) -> str:
    """An address that holds the placeholder; one without it is taken as Jaeger's front page.

    Raises ValueError, which does not quote the address, since that may hold a password.
    """
    parts = urlsplit(url)
    if not re.match("https?://", url, re.IGNORECASE) or not parts.hostname:
        raise ValueError("it takes an http:// or https:// address such as http://localhost:16686")
    if "@" in parts.netloc:
        raise ValueError("leave out the user and password: whoever gets the report could read them")
    url = re.sub("%7BtraceId%7D", PLACEHOLDER, url, flags=re.IGNORECASE)
    if PLACEHOLDER in url:
        return url
    if parts.query or parts.fragment:
        raise ValueError(f"write {PLACEHOLDER} where the trace id belongs in this address")
    front = re.sub("(/search|/trace)?/*$", "", parts.path)
    return f"{parts.scheme}://{parts.netloc}{front}/trace/{PLACEHOLDER}"
