"""Labels and scores go out as span attributes, and come in as them, each once."""

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import otel_gametrace as gt
from tests.formats.spans.building import agent, chat, exporter_of, span, write_dump
from tests.formats.spans.test_following import Reading
from tests.support.erasable import ERASABLE, holders
from tests.support.peers import Jaeger, wait_until
from tests.support.spans import attributes, spans_in

LABEL, SCORE = "gametrace.label.", "gametrace.score."
OF_RUN = {"prompt": "new", "seed": 7, "hard": True}
SCORES = [
    ("insult", 0, OF_RUN),
    ("insult", 1, OF_RUN),
    ("judged", -0.25, OF_RUN),
    ("mood", None, OF_RUN),
    ("won", 1, {"prompt": "new", "seed": 1}),
]


def play(path, **options):
    with gt.record(path, labels={"prompt": "new", "seed": 1}, **options) as recorder:
        with recorder.run(session="s", actor="smith", labels={"seed": 7, "hard": True}) as run:
            run.score("insult", False)
            run.score("insult", True)
            run.score("mood", float("nan"))
        run.score("judged", -0.25)
        recorder.score("won", 1, session="s")
    return path


def scores_of(path):
    found = [(it.name, it.value, it.labels) for it in gt.read(path).scores]
    return sorted(found, key=lambda it: (it[0] or "", it[1]))


def check(path):
    (run,) = gt.read(path).runs()
    assert run.labels == OF_RUN
    assert sorted(it.name for it in run.scores) == ["insult", "insult", "mood"]
    assert scores_of(path) == SCORES


def test_the_runs_span_has_its_labels_and_scores(gametrace, tmp_path):
    path = play(tmp_path / "s.jsonl")
    dump = gametrace("convert", path, "--to", "otlp-json").stdout
    spans = spans_in(dump)

    (run,) = (it for it in spans if it["name"] == "invoke_agent smith")
    assert {key: it for key, it in attributes(run).items() if key.startswith((LABEL, SCORE))} == {
        LABEL + "prompt": "new",
        LABEL + "seed": "7",
        LABEL + "hard": True,
        SCORE + "insult": "0",
        SCORE + "mood": "unknown",
    }
    assert [attributes(it) for it in run["events"] if it["name"] == "gen_ai.evaluation.result"] == [
        {"gen_ai.evaluation.name": "insult", "gen_ai.evaluation.score.value": 0},
        {"gen_ai.evaluation.name": "mood", "error.type": "_OTHER"},
    ]
    parents = [it.get("parentSpanId") for it in spans if it["name"] == "score"]
    assert parents == [run["spanId"], None, None]
    (tmp_path / "dump.json").write_bytes(dump)
    assert gametrace("convert", tmp_path / "dump.json").stdout == path.read_bytes()
    check(tmp_path / "dump.json")


def test_lean_spans_give_the_same(gametrace, tmp_path):
    dump = gametrace("convert", play(tmp_path / "s.jsonl"), "--to", "otlp-json", "--lean").stdout
    (tmp_path / "dump.json").write_bytes(dump)
    check(tmp_path / "dump.json")


def test_the_games_own_exporter_gets_the_same(tmp_path):
    provider = TracerProvider(id_generator=gt.SystemIdGenerator(), shutdown_on_exit=False)
    save = exporter_of(provider)
    check(play(tmp_path / "s.jsonl", tracer_provider=provider))
    check(save(tmp_path / "dump.pb"))


def test_many_scores_cost_a_live_span_none_of_its_attributes(tmp_path):
    provider = TracerProvider(id_generator=gt.SystemIdGenerator(), shutdown_on_exit=False)
    save = exporter_of(provider)
    with (
        gt.record(tmp_path / "s.jsonl", tracer_provider=provider) as recorder,
        recorder.run(session="s", actor="smith") as run,
    ):
        for number in range(200):
            run.score(f"s{number}", number)
    (read,) = gt.read(save(tmp_path / "dump.pb")).runs()
    assert (read.actor_id, sorted(it.value for it in read.scores)) == ("smith", [*range(200)])


def provider_for(path, resource=None, **options):
    resource, ids = Resource(resource or {}), gt.SystemIdGenerator()
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    provider.add_span_processor(gt.GameTraceSpanProcessor(path, **options))
    return provider


def test_a_game_that_has_only_opentelemetry(tmp_path):
    path = tmp_path / "s.jsonl"
    provider = provider_for(path, {LABEL + "prompt": "new", LABEL + "seed": 0})
    save, start = exporter_of(provider), provider.get_tracer("game").start_as_current_span
    with start("game", attributes={LABEL + "seed": 1}) as game:
        with start("turn", attributes=agent() | {LABEL + "seed": 7, SCORE + "insult": 0}) as turn:
            with start("chat", attributes=chat() | {SCORE + "insult": True, LABEL + "hard": True}):
                pass
            with start("judge", attributes={SCORE + "judged": -0.25}):
                pass
            turn.set_attribute(SCORE + "mood", float("nan"))
        game.set_attribute(SCORE + "won", 1)
    provider.shutdown()

    for each in (path, save(tmp_path / "dump.pb")):
        (run,) = gt.read(each).runs()
        assert (run.labels, len(run.scores)) == (OF_RUN, 4)
        assert scores_of(each) == SCORES
    followed = [
        it.details() for it in Reading(path, polls=1).entries if it.kind == "score.recorded"
    ]
    assert sorted(it["name"] for it in followed) == [name for name, _, _ in SCORES]


def test_a_span_in_a_recorders_run_scores_that_run(tmp_path):
    provider = TracerProvider(id_generator=gt.SystemIdGenerator(), shutdown_on_exit=False)
    with gt.record(tmp_path / "s.jsonl", tracer_provider=provider) as recorder:
        for seed in (1, 2):
            with recorder.run(session="s", actor="smith", labels={"seed": seed}):
                provider.get_tracer("game").start_span(
                    "judge", attributes={SCORE + "a": seed}
                ).end()
    runs = gt.read(tmp_path / "s.jsonl").runs()
    assert [[(it.value, it.labels) for it in run.scores] for run in runs] == [
        [(1, {"seed": 1})],
        [(2, {"seed": 2})],
    ]


@pytest.mark.parametrize(
    ("given", "value"),
    [("-0.5", -0.5), ("True", 1), ("my name is Ada", None), ([1, 2], None), (None, None)],
)
def test_a_score_is_neither_content_nor_lost(gametrace, tmp_path, given, value):
    scored = span("turn", None, 0, 1, agent() | {SCORE + "password": given})
    dump = write_dump(tmp_path / "dump.json", [scored, scored])
    assert scores_of(dump) == [("password", value, {})]
    assert b"Ada" not in gametrace("convert", dump).stdout


def test_a_call_outside_any_run_has_its_spans_labels(tmp_path):
    dump = write_dump(tmp_path / "dump.json", [span("chat", None, 0, 1, chat() | {LABEL + "a": 1})])
    assert [run.labels for run in gt.read(dump).runs(stray_calls=True)] == [{"a": 1}]


@pytest.mark.parametrize("place", ["resource", "game", "turn", "chat"])
def test_erase_follows_a_label_or_says_what_stays(gametrace, tmp_path, place):
    for name in ("Zorblax", "Quimby"):
        on = {each: {} for each in ("resource", "game", "turn", "chat")}
        on[place] = {LABEL + "player": name[0]}
        options = {"capture": ERASABLE, "mode": "append"}
        provider = provider_for(tmp_path / "s.jsonl", on["resource"], **options)
        start, said = provider.get_tracer("game").start_as_current_span, {"input.value": name}
        with (
            start("game", attributes=on["game"] | {"gen_ai.conversation.id": f"save-{name[0]}"}),
            start("turn", attributes=agent() | said | on["turn"]),
            start("chat", attributes=chat() | said | on["chat"]),
        ):
            pass
        provider.shutdown()

    result = gametrace("erase", tmp_path, "--label", "player=Z")

    assert holders(tmp_path, "Quimby") == ["s.jsonl.content"]
    if place == "chat":
        assert result.code == 2
        assert "--session save-Z erases them" in result.json["problems"][0]
    else:
        assert (result.code, holders(tmp_path, "Zorblax")) == (0, [])


@pytest.mark.peer
def test_the_record_comes_back_from_jaeger_byte_for_byte(gametrace, tmp_path):
    path = play(tmp_path / "s.jsonl")
    with Jaeger() as jaeger:
        assert gametrace("export", path, "--endpoint", jaeger.grpc_url).code == 0
        fetch = ("fetch", "--jaeger", jaeger.query_url)
        wait_until(lambda: gametrace(*fetch).stdout == path.read_bytes(), "the whole record")
