"""A complete dump gives the file back, a partial one says so, and an altered one is refused."""

import json
import math
import random
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import otel_gametrace as gt
from otel_gametrace.formats import ReadOptions, convert, open_source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.values import load_value
from otel_gametrace.journal.writer import JournalWriter
from otel_gametrace.otlp.requests import REQUEST_BYTES, requests_of
from tests.support.records import lines_of, python, record_sales, sell
from tests.support.spans import as_a_backend_might, attributes, dump_of, spans_in
from tests.support.strategies import json_values, names


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


@pytest.fixture
def spans_of(gametrace):
    return lambda *arguments: spans_in(gametrace("convert", *arguments, "--to", "otlp-json").stdout)


@pytest.fixture
def dumped(tmp_path):
    def write(spans):
        (tmp_path / "dump.json").write_bytes(dump_of(spans))
        return tmp_path / "dump.json"

    return write


AWKWARD = ["\u2028", "\x85", "\ud83d", math.nan, 10**29 + 1, "é🐉" * 170_000]


@pytest.mark.parametrize("to", ["otlp-json", "otlp-proto"])
def test_awkward_values_survive(path, to, gametrace, tmp_path):
    with (
        gt.record(path, world=gt.JsonWorld(), capture="all") as recorder,
        recorder.run(session="s\u2028", actor="half \ud83d", input=AWKWARD) as run,
        run.tool("\ud83d", arguments=AWKWARD) as tool,
    ):
        tool.mutate("json.merge", {"values": AWKWARD})
    gametrace("convert", path, "--to", to, "--out", tmp_path / "dump")
    back = gametrace("convert", tmp_path / "dump").stdout
    assert back == path.read_bytes()
    mutation = load_value(back.split(b"\n")[4])
    assert repr(mutation["details"]["payload"]["values"]) == repr(AWKWARD)
    assert gametrace("summarize", tmp_path / "dump").json["runs"][0]["actorId"] == "half \ud83d"


def test_a_run_of_10_000_entries_outgrows_no_request_and_no_trace(path, gametrace, tmp_path):
    with gt.record(path) as recorder, recorder.run(session="s", actor="a") as run:
        for _ in range(4000):
            with run.tool("dig"):
                pass
        for _ in range(2000):
            run.event("step", "x" * 500)
    trace_bytes = Counter()
    for request in requests_of(open_source(path, ReadOptions()).stored()):
        assert request.message.ByteSize() < 1_400_000
        for span in request.message.resource_spans[0].scope_spans[0].spans:
            trace_bytes[span.trace_id] += span.ByteSize()
    assert max(trace_bytes.values()) < 5_000_000 < trace_bytes.total()
    gametrace("convert", path, "--to", "otlp-proto", "--out", tmp_path / "dump")
    assert gametrace("convert", tmp_path / "dump").stdout == path.read_bytes()


_KINDS = [value for name, value in vars(kinds).items() if name.isupper() and type(value) is str]
_EVENTS = st.builds(
    gt.Event,
    kind=st.sampled_from([kind for kind in _KINDS if not kind.startswith(("recording.", "otel."))]),
    details=json_values
    | st.dictionaries(
        st.sampled_from(["toolCallId", "tool", "operationId", "status", "turn", "usage"]),
        st.sampled_from(["a", "b", 1]) | json_values,
    ),
    session_id=st.just("s"),
    actor_id=st.sampled_from(["a", "b"]) | names,
    input_id=st.sampled_from([None, "1", "2"]),
    trace_id=st.sampled_from([None, None, "1" * 32, "odd"]),
    span_id=st.sampled_from([None, None, "1" * 16, "2" * 16]),
    timestamp=st.sampled_from([None, "1901-01-01T00:00:00+05:00", "9000-01-01"]),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(events=st.lists(_EVENTS, max_size=25), dice=st.randoms(use_true_random=True))
def test_any_events_in_any_order_come_back(events, dice, path, gametrace, spans_of, dumped):
    writer = JournalWriter(path, mode="overwrite")
    for event in events:
        writer.append(event)
    writer.close()
    spans = spans_of(path)
    scores = sum(event.kind == kinds.SCORE for event in events)  # Each adds an evaluation event.
    assert sum(len(span.get("events", ())) for span in spans) == len(events) + 2 + scores
    # Backends merge spans that share their ids, and keep only one's lines.
    assert len({(span["traceId"], span["spanId"]) for span in spans}) == len(spans)
    assert gametrace("convert", dumped(as_a_backend_might(spans, dice))).stdout == path.read_bytes()
    assert gametrace("summarize", path).json["entries"] == len(events)


def test_runs_that_an_engine_gave_one_span_id_get_their_own(path, spans_of):
    with gt.record(path) as recorder:
        for input_id in "123":
            ids = {"trace_id": "1" * 32, "span_id": "1" * 16}
            recorder.processor.emit(gt.Event(kinds.INPUT_RECEIVED, None, "s", "a", input_id, **ids))
    runs = [span["spanId"] for span in spans_of(path) if span["traceId"] == "1" * 32]
    assert (runs[0], len(set(runs))) == ("1" * 16, 3)


def test_a_rotated_keyed_record_comes_back_as_the_same_files(tmp_path, gametrace, monkeypatch):
    monkeypatch.setenv("GAMETRACE_KEY", "secret")
    first = record_sales(tmp_path / "a" / "s.jsonl", 8, max_file_bytes=12_000, key="secret")
    gametrace("convert", first, "--to", "otlp-proto", "--out", tmp_path / "dump")
    gametrace("convert", tmp_path / "dump", "--out", tmp_path / "b" / "s.jsonl")
    before, after = ({f.name: f.read_bytes() for f in (tmp_path / x).iterdir()} for x in "ab")
    assert len(before) > 3
    assert after == before


@pytest.mark.parametrize("key", [None, "secret"])
def test_whichever_span_is_lost_the_result_never_passes(path, key, gametrace, spans_of, dumped):
    spans, copy = spans_of(record_sales(path, 2, key=key)), path.with_name("copy.jsonl")
    for index, lost in enumerate(spans[:-1]):
        result = gametrace("convert", dumped(spans[:index] + spans[index + 1 :]), "--out", copy)
        assert "lacked" in result.err
        assert ("no key was given" in result.err) == bool(key)
        header = lines_of(copy)[0]["details"]
        listed = {n for first, last in header["missing"] for n in range(first, last + 1)}
        assert listed == {int(attributes(e)["gametrace.entry.sequence"]) for e in lost["events"]}
        assert header["recordingId"] != header["derivedFrom"]
        assert gt.verify(copy)["verdict"] == "derived"
        assert not gt.verify(copy, allow_open=True)["passed"]
        assert not gt.evaluate(copy, {"maximumFailedRuns": 5})["passed"]
    assert gt.verify(dumped(spans[:-1]), key=key)["verdict"] == "unsealed"


@pytest.mark.parametrize("company", ["complete", "with a gap", "beside the true span"])
def test_an_altered_line_is_refused_by_its_number(path, company, gametrace, spans_of, dumped):
    spans = spans_of(record_sales(path))
    altered = json.loads(json.dumps(spans).replace('\\"value\\":1', '\\"value\\":9'))
    spans = {"complete": altered, "with a gap": altered[:1] + altered[2:]}.get(
        company, spans + altered
    )
    result = gametrace("convert", dumped(spans), "--out", path.with_name("copy.jsonl"))
    assert (result.code, "entry 8 was altered" in result.err) == (1, True)
    assert sorted(file.name for file in path.parent.iterdir()) == ["dump.json", "s.jsonl"]
    assert gametrace("verify", dumped(spans)).json["verdict"] == "broken"


def test_a_dump_of_two_recordings_asks_which(tmp_path, gametrace, spans_of, dumped):
    first, second = (record_sales(tmp_path / name) for name in "ab")
    dump, wanted = dumped(spans_of(first) + spans_of(second)), gt.verify(second)["recordingId"]
    assert wanted in gametrace("convert", dump).err
    assert gametrace("convert", dump, "--recording", wanted).stdout == second.read_bytes()


def test_an_import_that_was_exported_at_several_lengths(tmp_path, gametrace, spans_of, dumped):
    whole = gametrace("convert", record_sales(tmp_path / "s", 2), "--to", "opengameagent").stdout
    source, spans = tmp_path / "oga.jsonl", []
    for size in (len(whole) // 3, whole.index(b"\n", len(whole) // 2) + 1, len(whole)):
        source.write_bytes(whole[:size])
        spans += spans_of(source)
        assert gametrace("convert", dumped(spans)).stdout == gametrace("convert", source).stdout


def test_after_a_kill_the_open_run_and_call_are_marked_unfinished(path, spans_of):
    python(
        """
        recorder = gt.record(sys.argv[1])
        with recorder.run(session="s", actor="smith") as run, run.tool("forge"):
            os.kill(os.getpid(), 9)
        """,
        path,
    )
    assert [line["kind"] for line in lines_of(path)[1:]] == ["input.received", "kernel.toolstarted"]
    assert gt.summarize(path)["unfinishedRuns"] == 1
    _, tool, run = spans_of(path)
    assert (tool["name"], run["name"]) == ("execute_tool forge", "invoke_agent smith")
    assert all(attributes(span)["gametrace.unfinished"] is True for span in (tool, run))

    gt.record(path, mode="append").close()
    assert spans_of(path)[1:3] == [tool, run], "a span id must never have two contents"


def test_lean_spans_hold_no_line_and_no_payload(path, spans_of):
    spans = spans_of(record_sales(path), "--lean")
    assert len(spans) == 4
    assert not any("events" in span for span in spans)
    assert "/gold" not in json.dumps(spans)


def test_the_demo_survives_what_backends_do(tmp_path, gametrace, spans_of, dumped):
    assert gametrace("demo", "--out", tmp_path / "demo").code == 0
    path = tmp_path / "demo" / "market.jsonl"
    dump = dumped(as_a_backend_might(spans_of(path), random.Random(1)))
    assert gametrace("convert", dump).stdout == path.read_bytes()


@pytest.fixture
def busy_record(path):
    """It has open runs at a restart, and outcomes that come outside their mutations' runs."""
    with gt.record(path, world=gt.JsonWorld({"gold": 0})) as recorder:
        emit = recorder.processor.emit
        for number in range(12):
            sell(recorder, number)
            emit(gt.Event("input.received", None, "s", "a", f"open-{number}"))
            operation = {"operationId": f"late-{number}"}
            mutation = operation | {"type": "json.merge", "payload": {}}
            emit(gt.Event(kinds.MUTATION, mutation, "s", "a", f"open-{number}"))
            outcome = operation | {"status": "rejected"}
            emit(gt.Event(kinds.OUTCOME, outcome))
    gt.record(path, mode="append").close()
    return path


@pytest.mark.parametrize("lean", [[], ["--lean"]])
def test_partitions_give_the_same_spans(busy_record, lean, spans_of, monkeypatch):
    whole = spans_of(busy_record, *lean)
    monkeypatch.setattr(convert, "PARTITIONED_FROM_BYTES", 0)
    partitioned = spans_of(busy_record, *lean, "--workers", 1)
    assert partitioned != whole
    assert sorted(map(json.dumps, partitioned)) == sorted(map(json.dumps, whole))


@pytest.mark.parametrize("to", ["otlp-json", "otlp-proto"])
def test_the_output_is_the_same_bytes_on_any_number_of_cores(
    busy_record, to, gametrace, monkeypatch
):
    monkeypatch.setattr(convert, "PARTITIONED_FROM_BYTES", 0)
    with gt.record(busy_record, mode="append") as recorder:
        for number in range(40):  # Enough for several requests in each partition.
            with recorder.run(session="s", actor="a", input_id=f"big-{number}") as run:
                run.event("step", "x" * (REQUEST_BYTES // 5))
    done = [gametrace("convert", busy_record, "--to", to, "--workers", n) for n in (1, 2, 3)]
    assert len(done[0].stdout) > 8 * REQUEST_BYTES
    assert done[0].stdout == done[1].stdout == done[2].stdout


KEY = "sk-" + "a1" * 12


@pytest.mark.parametrize("wrong", ["SECRET\nwords", "SECRET " * 40, f"key {KEY}"])
def test_lean_spans_show_no_content_or_credential_that_was_stored_as_a_name(path, spans_of, wrong):
    writer = JournalWriter(path)
    who = dict.fromkeys(("session_id", "actor_id", "input_id", "timeline_id"), wrong)
    who["calendar_json"] = json.dumps({"day": 3, "note": KEY})
    attribute_names = ("gametrace.input.id", "gen_ai.agent.name", "gen_ai.conversation.id")
    for kind, details, ids in [
        (kinds.INPUT_RECEIVED, {"type": wrong}, {}),
        (kinds.MODEL_REQUESTED, {"modelRequest": {"model": wrong}, "provider": wrong}, {}),
        (kinds.TOOL_STARTED, {"tool": wrong, "toolCallId": wrong}, {}),
        (kinds.RUN_FAILED, {"exception": wrong, "responses": [{"stopReason": wrong}]}, {}),
        (
            kinds.SPAN,
            {"name": "step", "attributes": dict.fromkeys(attribute_names, wrong)},
            {"trace_id": "1" * 32, "span_id": "1" * 16},
        ),
    ]:
        writer.append(gt.Event(kind, details, **who, **ids))
    writer.close()
    spans = spans_of(path, "--lean")
    assert (len(spans), "SECRET" in json.dumps(spans), KEY in json.dumps(spans)) == (
        4,
        False,
        False,
    )
    assert len({attributes(span)["gametrace.input.id"] for span in spans[:3]}) == 1
    assert json.loads(attributes(spans[0])["gametrace.calendar"])["day"] == 3


@pytest.mark.parametrize("key", [None, "secret"])
@pytest.mark.parametrize("service", ["game", "long" * 1000], ids=["one piece", "several"])
def test_a_restored_record_has_branches_and_is_not_called_altered(
    path, key, service, spans_of, dumped
):
    backup, spans = record_sales(path, key=key).read_bytes(), []
    for _ in range(2):
        path.write_bytes(backup)
        spans += spans_of(record_sales(path, mode="append", key=key, service=service))
    found = gt.verify(dumped(spans), key=key)
    assert (found["verdict"], found["cause"]) == ("broken", "branched")
    assert f"2 branches after entry {len(backup.splitlines())}," in found["problems"][0]
    assert "--again" not in found["problems"][0]

    forged = json.loads(json.dumps(spans).replace("cleanClose", "cleanCloze", 1))
    assert gt.verify(dumped(forged), key=key)["cause"] == "edited"
