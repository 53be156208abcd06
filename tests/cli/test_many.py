"""200 recordings give one result, wherever they are read."""

import json
import shutil

import duckdb
import pytest
from distributed import LocalCluster

import otel_gametrace as gt
from benchmarks.recordings import write_opengameagent
from otel_gametrace.cli import main
from tests.support.needs import under_wine
from tests.support.ports import free_addresses
from tests.support.records import record_sales


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    for number in range(100):
        record_sales(folder / f"host-{number}.jsonl", number % 5 + 1, max_file_bytes=12_000)
        write_opengameagent(folder / f"oga-{number}.jsonl", 250, seed=number)
    dump = ["convert", folder / "oga-0.jsonl", "--to", "otlp-json", "--out", folder / "dump.json"]
    main(list(map(str, dump)))
    (folder / "oga-0.jsonl").unlink()
    spec = {"maximumToolErrors": 0, "maximumP95TotalMilliseconds": 1, "minimumRuns": 200}
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder


@pytest.fixture(scope="module")
def cluster():
    if under_wine():
        pytest.skip("Dask waits for the clock to move in Windows's steps, and Wine's has none")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.mark.parametrize("command", ["verify", "summarize", "perf", "evaluate"])
def test_serial_processes_and_dask_agree(command, fleet, request, gametrace):
    arguments = [command, fleet, *["--spec", fleet / "spec.json"] * (command == "evaluate")]
    serial = gametrace(*arguments, "--workers", 1)
    assert (serial.code, len(serial.stdout) > 50_000) == (2 * (command[0] in "ve"), True)
    assert gametrace(*arguments, "--workers", 3) == serial
    cluster = request.getfixturevalue("cluster")  # Only now, since it may skip the rest.
    before = cluster.scheduler.n_tasks
    on_cluster = gametrace(*arguments, "--scheduler", cluster.scheduler_address)
    assert (on_cluster.code, on_cluster.stdout) == (serial.code, serial.stdout)
    assert cluster.scheduler.n_tasks - before >= 199


def test_query_gives_the_same_rows_anywhere(fleet, request, gametrace):
    arguments = ["query", "from calls", fleet, "--format", "csv"]
    serial = gametrace(*arguments, "--workers", 1)
    assert (serial.code, len(serial.stdout) > 50_000) == (0, True)
    assert gametrace(*arguments, "--workers", 3) == serial
    cluster = request.getfixturevalue("cluster")
    before = cluster.scheduler.n_tasks
    on_cluster = gametrace(*arguments, "--scheduler", cluster.scheduler_address)
    assert (on_cluster.code, on_cluster.stdout) == (0, serial.stdout)
    assert cluster.scheduler.n_tasks - before >= 199


def test_a_cluster_leaves_out_a_broken_recording(cluster, gametrace, tmp_path):
    record_sales(tmp_path / "a.jsonl", 2)
    bad = record_sales(tmp_path / "b.jsonl", 3)
    bad.write_bytes(bad.read_bytes().replace(b"sale-3", b"sale-4"))
    arguments = ["query", "select count(*) as n from runs", tmp_path]
    arguments += ["--scheduler", cluster.scheduler_address]
    assert gametrace(*arguments).code == 1
    result = gametrace(*arguments, "--skip-broken")
    assert (result.code, result.json, "b.jsonl, line" in result.err) == (2, [{"n": 2}], True)


def test_totals_are_the_sums_and_each_play_keeps_its_runs(fleet):
    whole = gt.summarize(fleet)
    parts = [gt.summarize(each["file"]) for each in gt.verify(fleet)["recordings"]]
    assert len(parts) == 200
    for key in (
        "entries",
        "toolCalls",
        "toolErrors",
        "modelCalls",
        "inputTokens",
        "unfinishedRuns",
    ):
        assert whole[key] == sum(part[key] for part in parts) > 0
    assert len(whole["runs"]) == sum(len(part["runs"]) for part in parts)


def test_duckdb_finds_the_same_totals_in_the_parquet_tables(fleet, gametrace, tmp_path):
    assert gametrace("convert", fleet, "--to", "parquet", "--out", tmp_path).code == 0
    summary, perf = gt.summarize(fleet), gt.perf(fleet)

    def ask(columns, table, where="true"):
        query = f"select {columns} from read_parquet(?) where {where}"
        return duckdb.execute(query, [str(tmp_path / f"{table}.parquet")]).fetchone()

    assert ask("count(*), sum(unfinished::int), count(distinct recording_id)", "runs") == (
        len(summary["runs"]),
        summary["unfinishedRuns"],
        200,
    )
    assert ask("count(*), sum(input_tokens), sum(output_tokens)", "calls", "kind = 'model'") == (
        summary["modelCalls"],
        summary["inputTokens"],
        summary["outputTokens"],
    )
    tools = ask("count(*), count(error)", "calls", "kind = 'tool'")
    assert tools == (summary["toolCalls"], summary["toolErrors"])
    mutations = ask("count(*), max((payload->0->'value')::int)", "mutations", "tool = 'sell_item'")
    assert mutations == (summary["eventKinds"]["world.mutation"], 5)
    assert ask("count(*)", "runs") == (perf["attempts"],)


def test_one_broken_recording_is_named(gametrace, tmp_path):
    for name in "abc":
        record_sales(tmp_path / f"{name}.jsonl")
    bad = tmp_path / "b.jsonl"
    bad.write_bytes(bad.read_bytes().replace(b"sale-1", b"sale-2"))
    report = gametrace("verify", tmp_path, "--workers", 2).json
    assert [each["verdict"] for each in report["recordings"]] == ["sealed", "broken", "sealed"]
    assert (report["verdict"], report["firstBadFile"]) == ("broken", str(bad))
    refused = gametrace("summarize", tmp_path, "--workers", 2)
    assert (refused.code, "b.jsonl, line 8" in refused.err) == (1, True)


def test_a_copy_counts_twice_and_is_pointed_out(tmp_path):
    shutil.copy(record_sales(tmp_path / "a.jsonl"), tmp_path / "b.jsonl")
    summary = gt.summarize(tmp_path)
    assert (summary["toolCalls"], "has the id of" in summary["warnings"][0]) == (2, True)


def test_a_scheduler_that_is_no_address(gametrace, tmp_path):
    (address,) = free_addresses(1)
    result = gametrace("summarize", record_sales(tmp_path / "s"), "--scheduler", f"odd://{address}")
    assert (result.code, "Dask scheduler" in result.err) == (1, True)


def test_compare_agrees_in_processes_and_on_dask(fleet, request, gametrace, tmp_path):
    for number in range(4):
        record_sales(tmp_path / f"{number}.jsonl", number + 1)
    (scorer := tmp_path / "length_of_play.py").write_text(
        "def length(recording):\n    return sum(1 for _ in recording.runs())\n"
    )
    arguments = ["compare", fleet, tmp_path, "--score", f"{scorer}:length"]
    serial = gametrace(*arguments, "--workers", 1)
    score, runs = serial.json["figures"][:2]
    assert (serial.json["a"]["count"], score["b"], score["a"]) == (200, 2.5, runs["a"])
    assert gametrace(*arguments, "--workers", 3) == serial
    cluster = request.getfixturevalue("cluster")
    before = cluster.scheduler.n_tasks
    assert gametrace(*arguments, "--scheduler", cluster.scheduler_address).json == serial.json
    assert cluster.scheduler.n_tasks - before >= 203
