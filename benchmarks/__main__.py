"""`make bench`, or `python -m benchmarks [--quick] [--only TEXT...]`."""

import argparse
import tempfile
from functools import cache, partial
from pathlib import Path

import pytest

from benchmarks import bridge, first_release, live, models, report, rows, stages, world
from benchmarks.chromium import require_chromium
from benchmarks.measuring import ratio
from tests.support.peers import Jaeger

_INSPECTED_ENTRIES = 176_000
_FOREIGN_SPANS = 40_000
_SMALL = 50_000


def tables(folder, files, options):
    """The title, the rows and the rounds of each table of ratios."""
    rounds, sizes = options.rounds or (2 if options.quick else 3), options.entries
    yield "In a game", [*rows.in_a_game(folder), *rows.starting()], 3 * rounds
    yield "Clients, against Python", rows.in_clients(folder), rounds + 1
    for entries in sizes or ([500_000] if options.quick else [_SMALL, 500_000]):
        yield f"Examining {entries:,} entries", rows.examining(files(entries)), rounds
    for entries in sizes or ([_SMALL] if options.quick else [_SMALL, 500_000]):
        yield f"Converting {entries:,} entries", rows.converting(files(entries)), rounds
    for entries in sizes or [_INSPECTED_ENTRIES]:
        yield f"Inspecting {entries:,} entries", rows.inspecting(files(entries)), rounds + 1
    yield f"{_FOREIGN_SPANS:,} foreign spans", rows.foreign_spans(folder, _FOREIGN_SPANS), rounds
    for entries in sizes or ([5_000, _SMALL] if options.quick else [20_000, 200_000]):
        yield f"Explaining {entries:,} entries", rows.explaining(files(entries)), rounds
    for entries in sizes or [_SMALL]:
        title = f"Against the first release, on {entries:,} entries"
        yield title, first_release.against_it(files(entries)), rounds + 1


def show_ratios(title, chosen, rounds):
    print(f"\n{title}\n\n| Work | Ratio | Range | Target | Time | MiB | Target | |")
    print("|---|---|---|---|---|---|---|---|")
    for name, prepare, target, most in chosen:
        try:
            work, baseline = prepare()
        except pytest.skip.Exception as reason:
            print(f"| {name} | skipped: {reason} |", flush=True)
            continue
        found, peak = ratio(work, baseline, rounds), most and round(work.peak_mib())
        holds = target and found.median <= target and (not most or peak <= most)
        took = f"{found.seconds:.2f} s" if found.seconds > 0.01 else f"{found.seconds * 1e6:.0f} µs"
        cells = [name, f"{found.median:.2f}", f"{found.lowest:.2f}-{found.highest:.2f}", target]
        cells += [took, peak, most, target and ("holds" if holds else "MISSED")]
        print("|", " | ".join(str(cell or "") for cell in cells), "|", flush=True)


def world_rows():
    yield "a mutation on 5,000 entities, against one on 5", f"{world.mutation_cost_ratio():.2f}"
    for kind in world.ENTITY_KINDS:
        name = f"a look at 5,000 unchanged {kind}, against encoding them"
        yield name, f"{world.look_cost_ratio(kind):.2f}"
    yield "replay, mutations a second", f"{world.replay_rate():,.0f}"


def signing_rows(folder):
    name = "a tool call in a signed record, against one in a plain record (target 1.02)"
    yield name, f"{live.signing_cost_ratio(folder):.3f}"


def frame_rows(folder):
    with Jaeger() as jaeger:
        for name, export in (("recording", None), ("recording and exporting", jaeger.grpc_url)):
            p99 = live.frame_p99(folder / "frames.jsonl", export)
            yield f"60 Hz loop, p99 while {name}", f"{p99 * 1000:.1f} ms"


def bridge_rows():
    rates = "{bridge:,.0f}; the Collector's file exporter {collector:,.0f}; ratio {ratio:.2f}"
    yield "bridge, spans a second (target 0.1)", rates.format_map(bridge.spans_per_second())


def report_rows(files):
    require_chromium()
    play = world.write_play(files.folder / "play.jsonl", files.entries)
    for name, path in {"OGA file": files.oga, "with a world": play}.items():
        page = report.measure_report(path)
        yield f"report of {page['entries']:,} entries, {name}", f"{page['bytes'] / 1e6:.1f} MB"
        seconds = "{writeSeconds:.1f}, {answerSeconds:.1f}, {searchSeconds:.1f}"
        yield "seconds to write it, until it answers, to search it", seconds.format_map(page)


def figures(folder, files, options):
    """By their title, the figures that have no target as a ratio, or a method of their own."""
    entries = max(options.entries or [_SMALL if options.quick else 500_000])
    return {
        "A world": world_rows(),
        "Signing": signing_rows(folder),
        "Model calls": models.rows(folder),
        "Frames": frame_rows(folder),
        "The bridge": bridge_rows(),
        "The page": report_rows(files(entries)),
    }


def show_figures(title, found):
    print(f"\n{title}\n\n| Figure | Value |\n|---|---|")
    try:
        for name, value in found:
            print(f"| {name} | {value} |", flush=True)
    except pytest.skip.Exception as reason:
        print(f"| skipped | {reason} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and sizes, no stages")
    parser.add_argument("--entries", type=int, nargs="+", help="the sizes of all recordings")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--only", nargs="+", default=[], help="parts of 'TITLE: ROW', all of them")
    options = parser.parse_args()

    def is_chosen(name):
        return all(part.lower() in name.lower() for part in options.only)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = cache(partial(rows.Files, folder))
        for title, found, rounds in tables(folder, files, options):
            if chosen := [row for row in found if is_chosen(f"{title}: {row.name}")]:
                show_ratios(title, chosen, rounds)
        for title, found in figures(folder, files, options).items():
            if is_chosen(title):
                show_figures(title, found)
        if is_chosen("stages") and not options.quick:
            stages.show_stages(folder)


if __name__ == "__main__":
    main()
