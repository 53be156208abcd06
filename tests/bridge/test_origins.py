"""`serve --allow-origin`: which web pages may write to a bridge, and call through its gateway."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_gametrace.bridge.access import parse_origin
from tests.support.gateway import CHAT, Gateway
from tests.support.model_clients import Asking, chat_body
from tests.support.model_server import ModelServer, Reply

PAGE, TOKEN = "https://game.invalid", "plum-7c1e55d0"
ENV, BEARER = {"GAMETRACE_TOKEN": TOKEN}, {"Authorization": f"Bearer {TOKEN}"}
ALLOWED = "Access-Control-Allow-Origin"
FETCH = """async ([url, headers, body]) => {
    headers = {"Content-Type": "application/json", ...headers};
    try {
        const reply = await fetch(url, {method: "POST", headers, body: JSON.stringify(body)});
        return [reply.status, await reply.text()];
    } catch (error) {
        return [null, error.name];
    }
}"""


def batch(name):
    return {"batchId": name, "events": [{"custom": {"kind": f"page.{name}"}}]}


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    path = tmp_path_factory.mktemp("origins") / "b.jsonl"
    origins = ("--allow-origin", "http://127.0.0.1:8060", "--allow-origin", PAGE)
    own = Reply(headers=[(ALLOWED, "*"), ("Access-Control-Allow-Credentials", "true")])
    with ModelServer(own) as model, Gateway(path, model.url, *origins, env=ENV) as started:
        started.model = model
        yield started


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("HTTPS://Game.Example:443/", "https://game.example"),
        ("http://localhost:443", "http://localhost:443"),
        ("http://[::1]:8060", "http://[::1]:8060"),
        ("capacitor://localhost", "capacitor://localhost"),
    ],
)
def test_an_origin_is_spelled_as_browsers_do(given, sent):
    assert parse_origin(given) == sent


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        *(
            ([origin], TOKEN, "no path and no wildcard")
            for origin in ("*", "null", "game.invalid", "https://*.invalid", f"{PAGE}/play", "")
        ),
        ([PAGE], None, "--allow-origin needs a token"),
        ([PAGE, "--allow-unauthenticated"], None, "--allow-origin needs a token"),
    ],
)
def test_the_flag_is_refused_before_a_file_is_made(
    arguments, token, words, gametrace, monkeypatch, tmp_path
):
    monkeypatch.delenv("GAMETRACE_TOKEN", raising=False)
    if token:
        monkeypatch.setenv("GAMETRACE_TOKEN", token)
    path = tmp_path / "b.jsonl"
    result = gametrace("serve", path, "--http", "127.0.0.1:0", "--allow-origin", *arguments)
    assert (result.code, words in result.err, path.exists()) == (1, True, False)


def test_the_flag_is_refused_where_no_page_could_connect(gametrace, monkeypatch, tmp_path):
    monkeypatch.setenv("GAMETRACE_TOKEN", TOKEN)
    result = gametrace("serve", tmp_path / "b", "--grpc", "127.0.0.1:0", "--allow-origin", PAGE)
    assert (result.code, "needs --http or --gateway" in result.err) == (1, True)


def test_a_named_page_gets_consent_also_for_a_private_network(bridge):
    asked = {
        "Origin": PAGE,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
        "Access-Control-Request-Private-Network": "true",
    }
    for answer in (
        bridge.request("OPTIONS", "/v1/events", headers=asked),
        bridge.send("OPTIONS", CHAT, headers=asked),
    ):
        assert (answer.status_code, answer.headers[ALLOWED]) == (204, PAGE)
        assert answer.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
        assert answer.headers["Access-Control-Allow-Private-Network"] == "true"


@pytest.mark.parametrize(
    "origin", ["http://game.invalid", f"{PAGE}:8443", f"{PAGE}.invalid", "null", ""]
)
def test_any_other_origin_is_refused_even_with_the_token(bridge, origin):
    asked = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    for answer in (
        bridge.request("OPTIONS", "/v1/events", headers=asked),
        bridge.post("/v1/events", batch("other"), BEARER | {"Origin": origin}),
        bridge.chat(headers={"Origin": origin}, token=TOKEN),
    ):
        assert (answer.status_code, ALLOWED in answer.headers) == (403, False)
    assert bridge.entries("page.other") == []


def test_a_named_page_can_read_its_errors(bridge):
    answers = [
        bridge.post("/v1/events", batch("bare"), {"Origin": PAGE}),
        bridge.post("/v1/events", {"events": 1}, BEARER | {"Origin": PAGE}),
        bridge.chat(headers={"Origin": PAGE}),
    ]
    found = [(answer.status_code, answer.headers[ALLOWED]) for answer in answers]
    assert found == [(401, PAGE), (400, PAGE), (401, PAGE)]


def test_the_gateway_answers_for_origins_in_the_upstreams_place(bridge):
    answer = bridge.chat(headers={"Origin": PAGE, "Sec-Fetch-Site": "cross-site"}, token=TOKEN)
    assert (answer.status_code, answer.headers[ALLOWED]) == (200, PAGE)
    assert "Access-Control-Allow-Credentials" not in answer.headers
    assert "Origin" not in bridge.model.requests[-1].headers


class _EmptyPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<title>Game</title>")

    def log_message(self, *arguments):
        pass


@contextmanager
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), _EmptyPage) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@pytest.mark.peer
def test_in_chromium_only_the_named_page_with_the_token_records(tmp_path):
    from benchmarks.chromium import chromium

    with (
        site() as named,
        site() as other,
        ModelServer() as model,
        Gateway(tmp_path / "b.jsonl", model.url, "--allow-origin", named, env=ENV) as bridge,
        chromium() as browser,
    ):
        page, events, chat = browser.new_page(), bridge.http_url + "/v1/events", bridge.url + CHAT
        streamed, to_gateway = chat_body(Asking(True)), {"Gametrace-Token": TOKEN}
        page.goto(other)
        assert page.evaluate(FETCH, [events, BEARER, batch("other")]) == [None, "TypeError"]
        assert page.evaluate(FETCH, [chat, to_gateway, streamed]) == [None, "TypeError"]

        page.goto(named)
        for url, body in [(events, batch("bare")), (chat, streamed)]:
            status, text = page.evaluate(FETCH, [url, {}, body])
            assert (status, "send the bridge's token" in text) == (401, True)
        assert model.requests == []
        status, text = page.evaluate(FETCH, [events, BEARER, batch("named")])
        assert (status, bridge.recording_id in text) == (200, True)
        status, text = page.evaluate(FETCH, [chat, to_gateway, streamed])
        assert (status, text.split()[-1]) == (200, "[DONE]")
        bridge.new_calls(1)
        assert [entry["kind"] for entry in bridge.entries("page.")] == ["page.named"]
