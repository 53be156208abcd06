"""Every command that gives a figure gives the same one, however odd the record."""

import base64
import json
import re
import zlib
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider

import otel_gametrace as gt
from otel_gametrace.formats import ReadOptions, chunks, open_source
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.journal.writer import JournalWriter
from otel_gametrace.query.perf import perf_source
from otel_gametrace.query.recording import read
from otel_gametrace.query.summary import summarize_source
from otel_gametrace.viewer import render_report
from tests.support.needs import corpus, corpus_cases, corpus_names, missing

SPEC = {
    "maximumTotalTokens": 0,
    "maximumTotalCost": 0,
    "maximumUncertainWrites": 0,
    "maximumUnfinishedRuns": 0,
    "maximumToolErrors": 0,
}


def header_of(path):
    page = b"".join(render_report(open_source(path, ReadOptions())))
    packed = re.search(rb'data-block="about"[^>]*>([^<]*)<', page)[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))["totals"]


def tables_of(path, folder):
    try:
        from pyarrow import parquet

        from otel_gametrace.query.tables import write_tables
    except ImportError:
        missing("the tables need pyarrow")
    write_tables([open_source(path, ReadOptions())], folder)
    names = ("runs", "calls", "mutations", "events")
    return [parquet.read_table(folder / f"{name}.parquet").to_pylist() for name in names]


def check_agreement(path, folder):
    summary, perf, header = gt.summarize(path), gt.perf(path), header_of(path)
    runs, calls, mutations, events = tables_of(path, folder)
    assert len(events) == summary["entries"]
    models, objects = [each for each in calls if each["kind"] == "model"], [*read(path).runs()]
    observed = {
        each["ruleId"]: float(re.search(r"\d[\d.]*\d|\d", each["message"])[0])
        for each in gt.evaluate(path, SPEC)["findings"]
    }

    for key in ("totalTokens", "totalCost", "modelCalls", "modelErrors"):
        assert summary[key] == perf[key] == header[key], key
    assert summary["modelCalls"] == len(models)
    assert summary["modelErrors"] == sum(each["error"] is not None for each in models)
    for key, column in (("inputTokens", "input_tokens"), ("outputTokens", "output_tokens")):
        assert summary[key] in (None, sum(each[column] or 0 for each in models))
        assert summary[key] == header[key]
    assert perf["knownTokens"] == header["knownTokens"] == observed["tokens.maximum"]
    assert perf["knownCost"] == header["knownCost"] == pytest.approx(observed["cost.maximum"])
    assert perf["uncertainWrites"] == observed["writes.uncertain.maximum"]
    assert summary["toolErrors"] == header["toolErrors"] == observed["tools.errors.maximum"]

    assert perf["attempts"] == len(runs) == len(objects)
    assert perf["failedAttempts"] == sum(each.error is not None for each in objects)
    assert (
        summary["unfinishedRuns"]
        == perf["unfinishedAttempts"]
        == header["unfinishedRuns"]
        == observed["runs.unfinished.maximum"]
        == sum(each["unfinished"] for each in runs)
    )
    usage = sorted(map(repr, ((each.trace_id, each.tokens) for each in objects)))
    assert usage == sorted(repr((each["trace_id"], each["total_tokens"])) for each in runs)
    assert usage == sorted(
        repr((each["traceId"], each["totalTokens"] if each["tokensKnown"] else None))
        for each in perf["runs"]
    )
    return summary, perf, header, [each["status"] for each in mutations]


def usage_of(tokens, cost):
    known = {"known": True, "total": cost} if cost is not None else {"known": False}
    return {"inputTokens": tokens, "outputTokens": 1, "cost": known}


usages = st.builds(usage_of, st.integers(0, 99), st.sampled_from([0.1, 0.2, 0.7, 0.7, None]))
turns = st.fixed_dictionaries({"runId": st.just("r"), "turn": st.integers(1, 2)})
replies = st.fixed_dictionaries(
    {"streamEvent": st.sampled_from(["Completed", "Completed", "Failed"])},
    optional={"usage": usages},
)
operations = st.fixed_dictionaries({"operationId": st.integers(0, 30).map(str)})
statuses = st.fixed_dictionaries(
    {"status": st.sampled_from(["committed", "committed", "rejected", "failed", "uncertain"])}
)
CHANGE = {"type": "json.merge", "payload": {"gold": 1}}
TOOL = {"tool": "forge", "toolCallId": "c"}

# Each piece of work is a list of (kind, details).
work = st.one_of(
    st.builds(
        lambda turn, reply: [
            ("model.request.started", turn),
            ("kernel.messageended", turn | reply),
        ],
        turns,
        replies,
    ),
    st.booleans().map(
        lambda error: [
            ("kernel.toolstarted", TOOL),
            ("kernel.toolended", TOOL | {"toolError": error}),
        ]
    ),
    st.builds(lambda it, end: [("world.mutation", it | CHANGE | end)], operations, statuses),
    st.builds(
        lambda it, end: [("world.mutation", it | CHANGE), ("world.outcome", it | end)],
        operations,
        statuses,
    ),
    st.just([("policy.decision", {"reason": "duplicate"})]),
    st.just([("quest.offered", {})]),
)
endings = st.tuples(
    st.sampled_from(["run.completed", "run.completed", "run.failed"]),
    st.fixed_dictionaries({"succeeded": st.booleans()}, optional={"usage": usages}),
)


@st.composite
def records(draw):
    """Runs and loose work that overlap, with some entries lost and some late."""
    strands, is_rough = [], draw(st.booleans())
    for number in range(draw(st.integers(1, 7))):
        events = [event for piece in draw(st.lists(work, max_size=4)) for event in piece]
        who = {"session_id": "s", "actor_id": draw(st.sampled_from("ab"))}
        if draw(st.integers(0, 4)):
            who["input_id"] = f"in-{draw(st.integers(0, 2)) if is_rough else number}"
            who["trace_id"] = draw(st.sampled_from([None, f"{number + 1:032x}"]))
            place = draw(st.integers(0, len(events))) if is_rough else len(events)
            events.insert(place, draw(endings))
            events.insert(0, ("input.received", {}))
        kept = [each for each in events if not is_rough or draw(st.integers(0, 9))]
        strands.append([gt.Event(kind, details, **who) for kind, details in kept])
    strands.append([gt.Event("world.snapshot", {"reason": "load", "state": {}})])
    strands.append(["restart"] * draw(st.integers(0, 1)))
    order = []
    while strands := [each for each in strands if each]:
        order.append(strands[draw(st.integers(0, min(2, len(strands) - 1)))].pop(0))
        if not draw(st.integers(0, 15)):
            strands.reverse()
    return order


def write(path, events):
    writer = JournalWriter(path)
    writer.append(gt.Event("world.snapshot", {"reason": "start", "state": {}}))
    for number, event in enumerate(events):
        if event == "restart":
            writer.close()
            writer = JournalWriter(path, mode="append")
        else:
            event.timestamp = format_time(10**18 + number * 10**6)
            writer.append(event)
    writer.close()
    return path


@settings(max_examples=120)
@given(records())
def test_all_commands_agree(tmp_path_factory, events):
    folder = tmp_path_factory.mktemp("agreement")
    path = write(folder / "s.jsonl", events)
    summary, perf, header, statuses = check_agreement(path, folder)
    replay = gt.replay(path, allow_gaps=True)
    assert replay["applied"] == statuses.count("committed")
    assert replay["gapCount"] == statuses.count("uncertain") == perf["uncertainWrites"]
    rejected = statuses.count("rejected") + statuses.count("failed")
    assert replay["rejected"] == summary["rejectedMutations"] == rejected
    assert perf["repeatedMutations"] == header["repeatedMutations"] == statuses.count("duplicate")
    assert replay["duplicates"] == perf["repeatedMutations"] + perf["duplicateWritesPrevented"]
    assert perf["worldWrites"] == (
        replay["applied"] + rejected + replay["gapCount"] + perf["duplicateWritesPrevented"]
    )


@settings(max_examples=200)
@given(records(), st.integers(300, 3000))
def test_the_number_of_cores_changes_no_figure(tmp_path_factory, events, chunk_bytes):
    # The end of a file is always one chunk, so it is filled with entries that count for nothing.
    path = write(tmp_path_factory.mktemp("cores") / "s.jsonl", [*events, gt.Event("x", "x" * 9000)])

    def figures(workers):
        source = open_source(path, ReadOptions())
        summary = summarize_source(source, workers).to_json()
        return summary, perf_source(source, workers=workers).to_json()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
        patch.setattr(chunks, "parallel_map", lambda work, items, _: list(map(work, items)))
        assert figures(2) == figures(1)


@pytest.mark.parametrize(
    "name",
    corpus_cases(
        "{}",
        [
            f"{folder}/{name}"
            for folder, pattern in (("opengameagent", "*.jsonl"), ("frameworks", "*.*[bl]"))
            for name in corpus_names(folder, pattern)
        ],
    ),
)
def test_they_agree_on_real_files(name, tmp_path):
    check_agreement(corpus(name), tmp_path)


def test_an_operation_that_an_engine_sends_twice_is_one_write(tmp_path):
    sale = {"operationId": "sale", "status": "committed"} | CHANGE
    path = write(tmp_path / "s.jsonl", [gt.Event("world.mutation", sale) for _ in range(2)])
    perf = gt.perf(path)
    assert (perf["worldWrites"], perf["repeatedMutations"], gt.replay(path)["applied"]) == (1, 1, 1)


def test_booked_usage_is_in_every_total(tmp_path):
    with gt.record(path := tmp_path / "s.jsonl") as r, r.run(session="s", actor="a") as run:
        with run.model_call() as call:
            call.usage(input_tokens=10, output_tokens=1, cost=0.5)
        run.usage("Tool", input_tokens=100, output_tokens=0, cost=0.25)
    summary, *_ = check_agreement(path, tmp_path)
    assert [summary[key] for key in ("inputTokens", "totalTokens", "totalCost")] == [10, 111, 0.75]


@pytest.mark.parametrize(
    ("own_call", "booked", "expected"),
    [
        (None, {"input_tokens": 5000, "output_tokens": 0, "cost": 9}, (5110, 10)),
        (None, {"input_tokens": 5000, "output_tokens": 0}, (5110, None)),
        (None, {"input_tokens": 5000, "cost": 9}, (None, 10)),
        (None, {"cost": 9}, (110, 10)),
        ("beside the span", {"input_tokens": 5000, "output_tokens": 0, "cost": 9}, (5121, 10.5)),
        ("around the span", {"input_tokens": 5000, "output_tokens": 0, "cost": 9}, (5110, 10)),
        ("around the span", {"cost": 9}, (110, 10)),
    ],
)
def test_booked_usage_counts_beside_calls_that_only_spans_saw(own_call, booked, expected, tmp_path):
    provider, path = TracerProvider(), tmp_path / "s.jsonl"
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    attributes = {"gen_ai.operation.name": "chat", "gametrace.cost": 1.0} | usage
    with gt.record(path, tracer_provider=provider) as r, r.run(session="s", actor="a") as run:
        if own_call == "beside the span":
            with run.model_call() as call:
                call.usage(input_tokens=10, output_tokens=1, cost=0.5)
        with run.model_call() if own_call == "around the span" else nullcontext():
            provider.get_tracer("client").start_span("chat", attributes=attributes).end()
        run.usage("Embedding", **booked)
    summary, *_ = check_agreement(path, tmp_path)
    assert (summary["totalTokens"], summary["totalCost"]) == expected


@pytest.mark.parametrize("calls", [0, 1])
def test_a_booking_with_one_count_makes_the_tokens_unknown(calls, tmp_path):
    with gt.record(path := tmp_path / "s.jsonl") as r, r.run(session="s", actor="a") as run:
        for _ in range(calls):
            with run.model_call() as call:
                call.usage(input_tokens=100, output_tokens=10)
        run.usage("Embedding", input_tokens=5000)
    assert check_agreement(path, tmp_path)[0]["totalTokens"] is None
    assert not gt.evaluate(path, {"maximumTotalTokens": 1000})["passed"]


def test_a_booked_cost_is_added_to_priced_calls(tmp_path):
    with gt.record(path := tmp_path / "s.jsonl") as r, r.run(session="s", actor="a") as run:
        with run.model_call(model="bard") as call:
            call.usage(input_tokens=1_000_000, output_tokens=0)
        run.usage("Speech", cost=9)
    assert gt.perf(path, prices={"bard": {"input": 1, "output": 1}})["totalCost"] == 10


def test_a_run_that_is_failed_has_failed_whatever_the_name(tmp_path):
    with gt.record(path := tmp_path / "s.jsonl") as r, r.run(session="s", actor="a") as run:
        run.fail("Completed")
    assert check_agreement(path, tmp_path)[0]["failedRuns"] == 1


def test_a_tool_rule_warns_of_calls_whose_start_is_lost(tmp_path):
    ended = gt.Event("kernel.toolended", {"tool": "sell", "toolError": False}, "s", "a", "in-1")
    report = gt.evaluate(write(tmp_path / "s.jsonl", [ended]), {"forbiddenTools": ["sell"]})
    assert any("start was not recorded: at least 1" in each for each in report["warnings"])


def test_a_reply_that_comes_after_its_run_is_one_call_with_its_tokens(tmp_path):
    with gt.record(path := tmp_path / "s.jsonl") as recorder:
        with recorder.run(session="s", actor="a") as run:
            call = run.model_call().__enter__()
        call.usage(input_tokens=10, output_tokens=1, cost=0.5)
        call.__exit__(None, None, None)
    summary, *_ = check_agreement(path, tmp_path)
    assert [summary[key] for key in ("modelCalls", "inputTokens", "totalTokens")] == [1, 10, None]
