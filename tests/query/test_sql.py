"""`query`: the right rows on recordings whose truth is known, and how they are printed."""

import csv
import io
import json
import re
import sys
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import otel_gametrace as gt
from otel_gametrace.cli import main
from otel_gametrace.query import tables
from tests.support.erasable import GONE, KEPT, record_players
from tests.support.first_release import first_release
from tests.support.needs import ROOT
from tests.support.records import rechained, record_sales
from tests.support.timed import model_call, write_events

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MINUTE = 60 * 10**9
# The player, the prompt, the minutes from the first turn to the last, and whether the game was won.
GAMES = [("ann", "old", 6, False), ("ann", "new", 18, True), ("bob", "new", 3, False)]
TURNS = [("A sword?", "Here is a sword."), ("A discount?", "Never, fool."), ("Bye", "Farewell.")]


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """Three games of three turns. Turn n costs n cents, and only the old prompt insults."""
    folder, now = tmp_path_factory.mktemp("day"), [1_780_000_000 * 10**9]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.time_ns", lambda: now[0])
        for number, (player, prompt, minutes, won) in enumerate(GAMES):
            labels, history = {"player": player, "prompt": prompt, "seed": number}, []
            options = {"world": gt.JsonWorld({"gold": 0}), "capture": "all", "labels": labels}
            with gt.record(folder / f"game-{number}.jsonl", **options) as recorder:
                for tick, (asked, said) in enumerate(TURNS, 1):
                    history.append({"role": "user", "content": asked})
                    said = "No." if (tick, prompt) == (2, "new") else said
                    who = {"session": "save", "actor": "smith", "tick": tick}
                    with recorder.run(**who, labels={"turn": tick}) as run:
                        with run.model_call(model="bard", messages=history) as call:
                            call.usage(input_tokens=100 * tick, output_tokens=10, cost=tick / 100)
                            call.response(result=said)
                        with run.tool("sell" if tick < 3 else "wave") as tool:
                            if (tick, player) == (2, "bob"):
                                tool.fail("no stock")
                            elif tick == 1:
                                tool.mutate("json.merge", {"gold": 5})
                                run.event("quest.offered", {"quest": f"{prompt} blade"})
                        run.score("insult", (tick, prompt) == (2, "old"))
                    history.append({"role": "assistant", "content": said})
                    now[0] += minutes * MINUTE // 2
                recorder.mutate("json.merge", {"rain": True})
                recorder.score("won", won)
    return folder


@pytest.fixture(scope="module")
def converted(day, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables") / "tick=5 [old]"  # DuckDB must read neither.
    assert main(["convert", str(day), "--to", "parquet", "--out", str(folder)]) == 0
    return folder


def ask(sql, paths, **options):
    return [tuple(row.values()) for row in gt.sql(sql, paths, **options)]


def questions():
    page = (ROOT / "docs/query.md").read_text(encoding="utf-8")
    return re.findall(r'gametrace query "\n(.*?)"', page, re.S)


def test_a_player_hour_has_no_long_pause_no_time_between_launches_and_none_twice(
    tmp_path, monkeypatch
):
    now = [1_780_000_000 * 10**9]
    monkeypatch.setattr("time.time_ns", lambda: now[0])
    for _ in range(2):  # Each launch is half an hour of play and a long pause, and costs a dollar.
        with gt.record(tmp_path / "s.jsonl", mode="append", labels={"player": "ann"}) as recorder:
            with recorder.run(session="save", actor="guard"):
                now[0] += 5 * MINUTE
                with recorder.run(session="save", actor="cook"):
                    now[0] += MINUTE
                now[0] += 19 * MINUTE
            now[0] += 4 * MINUTE
            with recorder.run(session="save", actor="smith") as run, run.model_call() as call:
                call.usage(input_tokens=1, output_tokens=1, cost=1)
                now[0] += MINUTE
            now[0] += 60 * MINUTE
            with recorder.run(session="save", actor="smith"):
                pass
        now[0] += 5 * MINUTE
    hour, cost = pytest.approx(1, abs=0.001), pytest.approx(2, abs=0.002)
    assert ask(questions()[0], tmp_path) == [("ann", hour, cost, 0)]
    assert ask("select launch from calls order by sequence", tmp_path) == [(1,), (2,)]


@pytest.mark.parametrize("where", ["day", "converted"])
def test_the_manuals_five_questions(where, request):
    cost, prompts, tools, said, quests = (
        ask(it, request.getfixturevalue(where)) for it in questions()
    )
    assert cost == [("ann", 0.4, pytest.approx(0.3), 0), ("bob", 0.05, pytest.approx(1.2), 0)]
    assert prompts == [
        *(("insult", "new", 0, 6), ("insult", "old", pytest.approx(1 / 3), 3)),
        *(("won", "new", 0.5, 2), ("won", "old", 0, 1)),
    ]
    assert [row[:3] for row in tools] == [("sell", 6, 1), ("wave", 3, 0)]
    assert [row[1:] for row in said] == [("smith", 2, "Never, fool.")]
    assert said[0][0].endswith("game-0.jsonl")
    assert quests == [("new blade", 2), ("old blade", 1)]


@pytest.mark.parametrize("table", tables.SCHEMAS)
def test_each_row_has_its_labels_and_the_folder_has_the_same_rows(table, day, converted):
    rows = gt.sql(f"from {table}", day)
    assert rows == gt.sql(f"from {table}", converted) != []
    for row in rows:
        player, prompt, *_ = GAMES[seed := int(row["file"][-7])]
        own = {"turn": str(row["tick"])} if row["input_id"] else {}
        assert row["labels"] == {"player": player, "prompt": prompt, "seed": str(seed)} | own
    in_runs = f"select count(*) from {table} join runs using (file, trace_id, input_id)"
    assert ask(in_runs, day) == [(sum(bool(row["input_id"]) for row in rows),)]


def test_each_launch_keeps_its_own_labels(tmp_path):
    for player in ("ann", "bob"):
        with gt.record(tmp_path / "s.jsonl", mode="append", labels={"player": player}) as recorder:
            recorder.mutate("rain", {}, applied=True)
            with recorder.run(session="s", actor="a", labels={"vip": True}) as run:
                pass
            run.score("late", 1)
    assert ask("select labels['player'] from mutations", tmp_path) == [("ann",), ("bob",)]
    late = ask("select labels.player, labels.vip from scores", tmp_path)
    assert late == [("ann", "true"), ("bob", "true")]


@pytest.mark.parametrize("as_one_text", [False, True])
def test_a_history_that_is_sent_again_is_listed_once(as_one_text, tmp_path):
    history = [{"role": "system", "content": "You are a smith. " * 20}]
    with gt.record(tmp_path / "s.jsonl", capture="all") as recorder:
        for turn in range(60):
            history.append({"role": "user", "content": "yes"})
            sent = "\n".join(it["content"] for it in history) if as_one_text else history
            with recorder.run(session="s", actor="a") as run, run.model_call(messages=sent) as call:
                call.response(result=f"Answer {turn}")
            history.append({"role": "assistant", "content": f"Answer {turn}"})
    ((rows, characters),) = ask("select count(*), sum(length(text)) from messages", tmp_path)
    assert (rows, characters < 2000) == (120 + (not as_one_text), True)
    assert ask("select count(*) from messages where text like '%yes'", tmp_path) == [(60,)]
    assert ask("select count(*) from events where details like '%smith%'", tmp_path) == [(0,)]


def test_what_is_unknown_is_null_and_is_warned_of(gametrace, tmp_path, day):
    path = record_sales(tmp_path / "s.jsonl", 2)
    with (
        gt.record(path, mode="append") as recorder,
        recorder.run(session="s", actor="a") as run,
        run.model_call(),
    ):
        run.score("odd", float("nan"))
    result = gametrace("query", "select sum(cost) as cost from calls", path)
    assert (result.code, result.json) == (0, [{"cost": None}])
    assert "3 of 3 model calls have no known cost" in result.err
    assert "tokens" not in result.err
    result = gametrace("query", "select sum(input_tokens) from calls", path)
    assert "1 of 3 model calls have no known tokens" in result.err
    assert gametrace("query", "select count(*) from runs, calls, scores", path).err == ""
    assert "3 of 3 runs have an unknown cost" in gametrace("query", "from runs", path).err
    assert "1 of 1 scores" in gametrace("query", "from scores", path).err
    result = gametrace("query", "select distinct text from messages", path)
    assert (result.json, "not captured" in result.err) == ([{"text": None}], True)
    assert gametrace("query", "select count(*) as calls from events -- runs", path).err == ""
    assert gametrace("query", "from runs, calls, messages, scores limit 1", day).err == ""
    with pytest.warns(UserWarning, match="no known cost"):
        gt.sql("from calls", path)


@pytest.mark.parametrize(
    "sql",
    [
        "select sum(COST) from runs",
        "select count(*) from runs where cost > 1",
        "select count(*) from (select distinct * from runs)",
        "select r::text from runs r",
        "select max(columns('co.t')) from runs",
        "select * exclude tick from runs;",
        "summarize runs",
    ],
)
def test_an_unknown_cost_is_warned_of_however_it_is_used(sql, gametrace, tmp_path):
    result = gametrace("query", sql, record_sales(tmp_path / "s.jsonl", 2))
    assert (result.code, "2 of 2 runs have an unknown cost" in result.err) == (0, True)


@pytest.mark.parametrize("form", ["labels.{}", "runs.labels['{}']", 'LABELS."{}"', "labels->>'{}'"])
def test_a_label_that_no_row_has_is_warned_of(form, gametrace, converted):
    sql = f"select {form}, 'labels.csv' from runs -- labels.old"
    assert gametrace("query", sql.format("seed"), converted).err == ""
    warning = (
        "No row has the label 'sede', so it is null. The labels are player, prompt, seed, turn."
    )
    assert gametrace("query", sql.format("sede"), converted).err.strip() == f"warning: {warning}"


def test_a_call_outside_any_run_is_warned_of(gametrace, tmp_path):
    path = write_events(tmp_path / "s.jsonl", model_call(0, 5))
    path.write_bytes(rechained(re.sub(rb'"inputId":"[^"]*",', b"", path.read_bytes())))
    result = gametrace("query", "select count(*) as n from runs", path)
    assert (result.json, "in no run" in result.err) == ([{"n": 0}], True)
    assert ask("select count(*) from calls", path) == [(1,)]


def test_prices_reach_the_tables_and_the_folder_remembers_them(gametrace, tmp_path):
    path, folder = record_sales(tmp_path / "s.jsonl", 2), tmp_path / "tables"
    sums = "select (select sum(cost) from runs) as runs, (select sum(cost) from calls) as calls"
    right = [dict.fromkeys(("runs", "calls"), gt.perf(path, prices="public")["totalCost"])]
    assert gt.sql(sums, path, prices="public") == right
    gametrace("convert", path, "--to", "parquet", "--out", folder, "--prices", "public")
    result = gametrace("query", sums, folder)
    assert (result.json, "priced by genai-prices" in result.err) == (right, True)
    refused = gametrace("query", sums, folder, "--prices", "public")
    assert (refused.code, "gametrace convert" in refused.err) == (1, True)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_broken_recording_is_in_no_table(workers, gametrace, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_IN_A_BATCH", 2)  # So its first rows have been written.
    day, folder = tmp_path / "day", tmp_path / "tables"
    (day / "eu").mkdir(parents=True)
    record_sales(day / "eu/a.jsonl", 2)
    bad = record_sales(day / "eu/b.jsonl", 9)
    bad.write_bytes(bad.read_bytes().replace(b"sale-9", b"sale-0"))
    sql, options = "select count(*) as n from calls", ["--recursive", "--workers", workers]
    refused = gametrace("query", sql, day, *options)
    assert (refused.code, refused.out, "b.jsonl, line" in refused.err) == (1, "", True)
    result = gametrace("query", sql, day, *options, "--skip-broken")
    assert (result.code, result.json, f"Left out {bad}" in result.err) == (2, [{"n": 4}], True)
    convert = ["convert", day, "--to", "parquet", "--out", folder, *options]
    assert (gametrace(*convert).code, list(folder.iterdir())) == (1, [])
    assert gametrace(*convert, "--skip-broken").code == 2
    result = gametrace("query", sql, folder)
    assert (result.code, result.json, f"Left out {bad}" in result.err) == (2, [{"n": 4}], True)


def test_erasable_content_can_be_asked_until_it_is_erased(gametrace, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    path = record_players(tmp_path / "s.jsonl")
    sql = "select distinct text from messages where kind = 'reply' order by all"
    assert ask(sql, path) == [(f"Hello, {KEPT}",), (f"Hello, {GONE}",)]
    gametrace("erase", path, "--session", "save-a")
    assert ask(sql, path) == [(f"Hello, {KEPT}",), (None,)]
    assert list(scratch.iterdir()) == []


def test_several_folders_and_recordings_are_one_table(day, converted, tmp_path):
    paths = [converted, converted, record_sales(tmp_path / "s.jsonl", 2)]
    assert ask("select count(*), count(labels.player) from runs", paths) == [(11, 9)]


def test_recordings_win_over_the_tables_beside_them(gametrace, tmp_path):
    record_sales(tmp_path / "a.jsonl")
    gametrace("convert", tmp_path, "--to", "parquet", "--out", tmp_path)
    record_sales(tmp_path / "b.jsonl")
    result = gametrace("query", "select count(*) as n from mutations", tmp_path)
    assert (result.json, "were not read" in result.err) == ([{"n": 2}], True)


@pytest.mark.peer
def test_the_first_releases_folder(gametrace, day, converted, tmp_path):
    old = tmp_path / "old"
    assert not first_release(tmp_path, "convert", day, "--to", "parquet", "--out", old).returncode
    for table in ("runs", "calls", "mutations"):
        shared = f"select * exclude (labels, rerun_of, launch) from {table}"
        assert gt.sql(f"from {table}", old) == gt.sql(shared, day)
    assert "written without rerun_of" in gametrace("query", "select rerun_of from runs", old).err
    assert "Both count" in gametrace("query", "select count(*) from runs", old, converted).err
    assert "no scores.parquet here" in gametrace("query", "from scores", old).err
    for sql in ("select labels.player from runs", "select labels['player'] from runs"):
        for paths in ([old], [converted, old]):
            result = gametrace("query", sql, *paths)
            assert (result.code, "written without labels" in result.err) == (1, True)


def test_a_folder_that_is_not_what_convert_wrote(gametrace, day, tmp_path):
    for name, given in (("a", day), ("b", day / "game-0.jsonl")):
        gametrace("convert", given, "--to", "parquet", "--out", tmp_path / name)
    folder, file = tmp_path / "a", tmp_path / "a/runs.parquet"

    def error(path=folder, *more):
        result = gametrace("query", "from runs", path, *more)
        assert (result.code, result.out) == (1, "")
        return result.err

    assert "name its folder" in error(file)
    assert "--out names an input" in error(folder, "--out", file)
    file.write_bytes((tmp_path / "b/runs.parquet").read_bytes())
    assert "not written together" in error()
    file.write_bytes(file.read_bytes()[:-20])
    assert f"{file}: this is no readable Parquet" in error()
    pq.write_table(pa.table({"tick": [1]}), file)
    assert f"{file}: this is no table of" in error()


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("select actor from runs", "runs has recording_id, file"),
        ("from turns", "The tables are runs, calls, mutations, events, scores, messages."),
        ("selec 1", "syntax error"),
        ("select actor_id::int from runs", "Could not convert string 'smith'"),
        *((each, "must be one SELECT") for each in ("", "select 1; select 2", "delete from runs")),
        *((each, "must be one SELECT") for each in ("install httpfs", "load httpfs; select 1")),
        ("set autoinstall_known_extensions = true; select 1", "must be one SELECT"),
        ("from 'http://127.0.0.1:9/x.csv'", "loads no extensions"),
        ("create table x as from runs", "must be one SELECT"),
        ("select '\udcff'", "not valid Unicode"),
    ],
)
def test_mistakes_in_the_sql(sql, said, gametrace, day):
    result = gametrace("query", sql, day)
    assert (result.code, result.out, said in result.err) == (1, "", True), result.err


def test_extensions_are_never_fetched(day):
    sql = "select value from duckdb_settings() where name like 'auto%_known_extensions'"
    assert ask(sql, day) == [("false",), ("false",)]


def test_only_the_tables_that_are_used_are_made(day, monkeypatch):
    made, make = [], tables._Table.__init__
    monkeypatch.setattr(tables._Table, "__init__", lambda *it: (made.append(it[1]), make(*it))[1])
    assert ask("select count(*) as calls from query_table('ru' || 'ns')", day) == [(9,)]
    assert made == ["runs"]
    assert ask("pivot calls on kind using count(*) group by actor_id", day) == [("smith", 9, 9)]
    assert ask("show tables", day) == [(name,) for name in sorted(tables.SCHEMAS)]


def test_every_type_prints(gametrace, day):
    sql = """select min(started_at) as t, 'infinity'::timestamp as never, 1.50 as d, 0/0 as nan,
        [-1/0] as list, '\\xff'::blob as blob, {'a': interval 1 day} as nested, true as yes,
        9223372036854775807::hugeint * 2 as big, null as nothing, 1 as n, 2 as n from runs"""
    assert json.loads(gametrace("query", sql, day).out, parse_constant=pytest.fail) == [
        {"t": "2026-05-28 20:26:40+00", "never": "infinity", "d": 1.5, "nan": "NaN"}
        | {"list": ["-Infinity"], "blob": "\\xFF", "nested": {"a": "1 day"}, "yes": True}
        | {"big": 2**64 - 2, "nothing": None, "n": 1, "n_1": 2}
    ]
    for style in ("text", "csv"):
        header, row = gametrace("query", sql, day, "--format", style).out.splitlines()
        assert (header[-3:], "NaN" in row, "1 day" in row) == ("n_1", True, True)
    assert gametrace("query", "from runs where false", day).json == []
    shown = gametrace("query", "from range(1200)", day, "--format", "text").out.splitlines()
    assert (len(shown), shown[-1][:12]) == (1002, "and 200 more")


def test_recorded_text_stays_text(gametrace, tmp_path):
    formulas = ["=1+1", "+1+1", "-1+A1", "@SUM(A1)", " =1", "\n=1"]
    plain = ["-5", "-0.5e3", 'a,"b"\nc', "a;=1", "épée ⚔"]
    odd = {"\x1b[2J": "\\x1b[2J", "\t=1": "\\t=1", "\r=1": "\\r=1", "half \ud83d": "half \ufffd"}
    with gt.record(tmp_path / "s.jsonl", capture="all") as recorder:
        for text in [*formulas, *plain, *odd]:
            with (
                recorder.run(session="s", actor="a") as run,
                run.model_call(messages="Hi") as call,
            ):
                call.response(result=text)
    sql = """select text as "=x", (parts->>'$[0].content') = text as same, -2.5 as n, null
        from messages where kind = 'reply' order by sequence"""
    out = gametrace("query", sql, tmp_path, "--format", "csv").out
    header, *rows = csv.reader(io.StringIO(out, newline=""))
    right = [*(f"'{each}" for each in formulas), *plain, *odd.values()]
    assert (header[0], rows) == ("'=x", [[each, "true", "-2.5", ""] for each in right])
    assert '"a;=1"' in out
    for style in ("json", "text"):
        assert "\x1b" not in gametrace("query", sql, tmp_path, "--format", style).out


def test_a_missing_extra(gametrace, day, monkeypatch):
    monkeypatch.delitem(sys.modules, "otel_gametrace.query.sql", raising=False)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    result = gametrace("query", "from runs", day)
    assert (result.code, "needs duckdb: install otel-gametrace[sql]" in result.err) == (1, True)
