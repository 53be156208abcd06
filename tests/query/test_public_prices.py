"""`--prices public`. The rates here are those that the providers had published on these dates."""

import json
import socket
import sys
from datetime import UTC, datetime
from importlib.metadata import version

import openai
import pytest
from genai_prices.data import providers
from opentelemetry.sdk.trace import TracerProvider

import otel_gametrace as gt
from otel_gametrace.runs import public_prices
from otel_gametrace.runs.prices import Prices
from tests.support.model_server import ModelServer, Reply
from tests.support.records import record_sales

PLAIN = {"input_tokens": 1000, "output_tokens": 100}
NAME = f"genai-prices {version('genai-prices')}"


@pytest.fixture
def cost(tmp_path, monkeypatch):
    """What one call costs on a day, with every connection refused."""

    def of(provider, model, day="2025-10-01", answered_by=None, **usage):
        path, now = tmp_path / "s.jsonl", datetime.fromisoformat(day).replace(tzinfo=UTC)
        usage = PLAIN | usage
        with monkeypatch.context() as patch:
            patch.setattr("time.time_ns", lambda: int(now.timestamp()) * 10**9)
            with (
                gt.record(path, mode="overwrite") as recorder,
                recorder.run(session="save", actor="smith") as run,
                run.model_call(provider=provider, model=model) as call,
            ):
                call.usage(**usage)
                if answered_by:
                    call.response(model=answered_by)
            patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
            return gt.perf(path, prices="public")["totalCost"]

    return of


def test_cached_tokens_have_their_own_rate_and_reasoning_is_part_of_the_output(cost):
    assert cost("openai", "gpt-5") == pytest.approx((1000 * 1.25 + 100 * 10) / 1e6)
    assert cost("openai", "gpt-5", cache_read_tokens=600, reasoning_tokens=80) == pytest.approx(
        (400 * 1.25 + 600 * 0.125 + 100 * 10) / 1e6
    )
    cached = {
        "cache_read_tokens": 600,
        "cache_write_tokens": 300,
        "cache_write_one_hour_tokens": 50,
    }
    assert cost("anthropic", "claude-sonnet-4-5", **cached) == pytest.approx(
        (100 * 3 + 600 * 0.3 + 250 * 3.75 + 50 * 6 + 100 * 15) / 1e6
    )


def test_a_call_is_priced_at_its_own_date(cost):
    assert cost("openai", "o3", "2025-05-01") == pytest.approx((1000 * 10 + 100 * 40) / 1e6)
    assert cost("openai", "o3", "2025-07-01") == pytest.approx((1000 * 2 + 100 * 8) / 1e6)


def test_the_conventions_names_for_providers(cost):
    assert cost("gcp.gemini", "gemini-2.5-flash") == pytest.approx((1000 * 0.3 + 100 * 2.5) / 1e6)
    assert cost("azure.ai.openai", "gpt-5") == cost("openai", "gpt-5")
    ids = {each.id for each in providers}
    assert set(public_prices._PROVIDERS.values()) <= ids


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        *(("openai", "npc-1"), ("openai", "gpt-oss-20b"), ("openai", "text-embedding-3-small")),
        *(("ollama", "deepseek-r1"), ("llama.cpp", "gpt-5"), ("openai-compatible", "gpt-5")),
        (None, "gpt-5"),
    ],
)
def test_what_is_not_known_to_be_hosted_stays_unknown(cost, provider, model):
    assert cost(provider, model) is None


def test_only_the_model_that_answered_counts_and_a_recorded_cost_stays(cost):
    assert cost("openai", "gpt-5", answered_by="qwen3-8b.gguf") is None
    assert cost("openai", "gpt-5", cost=7) == 7
    assert cost("openai", "gpt-5", input_tokens=0, output_tokens=0) is None


@pytest.mark.parametrize(("host", "is_priced"), [("api.openai.com", True), ("localhost", False)])
def test_a_span_that_names_its_server(host, is_priced, gametrace, tmp_path):
    provider = TracerProvider()
    provider.add_span_processor(gt.GameTraceSpanProcessor(path := tmp_path / "s.jsonl"))
    said = {"operation.name": "chat", "provider.name": "openai", "request.model": "gpt-5"}
    said |= {"usage.input_tokens": 10, "usage.output_tokens": 5}
    attributes = {f"gen_ai.{key}": it for key, it in said.items()} | {"server.address": host}
    provider.get_tracer("game").start_span("chat", attributes=attributes).end()
    provider.shutdown()
    assert gt.perf(path, prices="public")["costKnown"] is is_priced
    spec = tmp_path / "spec.json"
    spec.write_text('{"maximumTotalCost": 1}')
    for command in (["perf"], ["evaluate", "--spec", spec], ["query", "select cost from calls"]):
        said = gametrace(*command, path, "--prices", "public").err
        assert ("Calls to gpt-5 went to a host other than" in said) is not is_priced
        assert "a price for gpt-5" not in said
    said = gametrace("perf", path).err
    assert ("a price for gpt-5" in said, "host" in said) == (True, False)


def test_a_local_server_that_answers_under_a_hosted_name(gametrace, tmp_path):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "Hi"},
        "finish_reason": "stop",
    }
    body = json.dumps({"model": "gpt-5", "choices": [choice], "usage": usage}).encode()
    with (
        ModelServer(Reply(body=body)) as server,
        gt.record(path := tmp_path / "s.jsonl") as recorder,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
    ):
        recorder.instrument_models()
        asked = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
        client.chat.completions.create(**asked)
        with recorder.run(session="s", actor="a") as run, run.model_call(provider="openai"):
            client.chat.completions.create(**asked)
    report = gt.perf(path, prices="public")
    assert (report["totalTokens"], report["totalCost"], report["knownCost"]) == (30, None, 0)
    assert "a host other than" in gt.compare(path, path, prices="public")["warnings"][0]
    assert gt.perf(path, prices={"gpt-5": {"input": 0, "output": 0}})["totalCost"] == 0
    gametrace("convert", path, "--to", "otlp-json", "--lean", "--out", tmp_path / "lean.json")
    assert gt.perf(tmp_path / "lean.json", prices="public")["knownCost"] == 0


def test_the_output_names_the_version_and_the_default_is_unknown(gametrace, tmp_path):
    for name in "ab":
        record_sales(tmp_path / f"{name}.jsonl")
    report = gametrace("perf", tmp_path, "--prices", "public", "--workers", 2).json
    assert (report["pricedBy"], report["totalCost"] > 0) == (NAME, True)
    assert NAME in gametrace("perf", tmp_path, "--prices", "public", "--format", "text").out
    (spec := tmp_path / "spec.json").write_text('{"maximumTotalCost": 1}')
    result = gametrace("evaluate", tmp_path, "--spec", spec, "--prices", "public")
    assert (result.code, result.json["pricedBy"], NAME in result.err) == (0, NAME, True)
    report = gametrace("perf", tmp_path).json
    assert (report["totalCost"], "pricedBy" in report) == (None, False)
    assert any(it.endswith("or try `--prices public`.") for it in report["warnings"])


def test_a_file_that_is_named_public(gametrace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "public").write_text('{"gpt-5": {"input": 1e6, "output": 0}}')
    path = record_sales(tmp_path / "s.jsonl")
    assert gametrace("perf", path, "--prices", "./public").json["totalCost"] == 120
    assert gametrace("perf", path, "--prices", "public").json["pricedBy"] == NAME


def test_a_missing_extra(gametrace, tmp_path, monkeypatch):
    public_prices.version.cache_clear()
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    result = gametrace("perf", record_sales(tmp_path / "s.jsonl"), "--prices", "public")
    assert (result.code, "install otel-gametrace[prices]" in result.err) == (1, True)
    assert result.err.rstrip().endswith("To use a file named public, write ./public.")


def test_a_worker_with_another_version_refuses(tmp_path):
    recording = gt.read(record_sales(tmp_path / "s.jsonl"))
    recording._prices = Prices({}, "0.0.1")
    with pytest.raises(gt.GameTraceError, match=r"install 0\.0\.1"):
        list(recording.runs())
