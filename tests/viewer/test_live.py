"""`inspect --follow`: a game plays in this process, and a browser watches it."""

import http.client
import socket
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

import otel_gametrace as gt
from otel_gametrace.journal.writer import JournalWriter
from tests.support.plays import act, begun_elsewhere


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


@pytest.fixture
def follow(path):
    """Starts the command, and gives the address that it prints."""
    with ExitStack() as stack:

        def start(*options):
            command = [sys.executable, "-m", "otel_gametrace", "inspect", path, "--follow"]
            process = subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True)
            start.process = stack.enter_context(process)
            stack.callback(process.kill)
            return process.stdout.readline().strip()

        yield start


@pytest.fixture
def page(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page, errors = browser.new_page(viewport={"width": 1360, "height": 900}), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    yield page
    page.close()
    assert errors == []


def holds(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector).first).to_contain_text(text)


def request(address, target=None, method="GET", **headers):
    url = urlsplit(address)
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    try:
        connection.request(method, target or f"/?{url.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def test_only_the_printed_address_is_answered(follow, path):
    with gt.record(path, world=gt.JsonWorld({"gold": 1})):
        pass
    address, before = follow(), path.read_bytes()
    url = urlsplit(address)
    blocks = f"/blocks?{url.query}&after=0-0-0"
    assert url.hostname == "127.0.0.1"
    assert b'data-block="changes"' in request(address, blocks)[1]
    assert request(address, Host=f"localhost:{url.port}")[0] == 200
    refused = [
        request(address, "/"),
        request(address, "/blocks?after=0-0-0&token=%C3%A9"),
        request(address, blocks, Host=f"game.example:{url.port}"),
        request(address, blocks, Origin="http://game.example"),
        request(address, blocks, Origin="null"),
        request(address, blocks, "POST"),
        request(address, f"/s.jsonl?{url.query}"),
        request(address, f"/blocks?{url.query}&after=soon"),
    ]
    assert [status for status, _ in refused] == [403] * 5 + [501, 404, 400]
    assert not any(b"data-block" in body for _, body in refused)
    assert path.read_bytes() == before


def test_flags_that_do_not_go_together_and_a_taken_port_are_named(gametrace, path):
    assert "--out" in gametrace("inspect", path, "--follow", "--out", "r.html").err
    assert "--follow" in gametrace("inspect", path, "--port", 1).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = gametrace("inspect", path, "--follow", "--port", taken.getsockname()[1])
    assert (result.code, "choose another with --port" in result.err) == (1, True)


def speak(recorder, tick, words):
    with recorder.run(session="s", actor="smith", tick=tick) as run:
        with run.model_call(model="m", messages=[{"role": "user", "content": "Hello"}]) as call:
            call.response(result=words)
        with run.tool("walk") as call:
            call.mutate("json.merge", {"smith": {"x": tick}})


@pytest.mark.peer
def test_the_page_grows_with_the_game_across_rotation(follow, page, path, gametrace):
    page.goto(follow())
    holds(page, "#notice", "Waiting for the game")
    world = gt.JsonWorld({"smith": {"x": 0, "y": 0}})
    with gt.record(path, world=world, capture="all", max_file_bytes=8000) as recorder:
        for tick in range(1, 13):
            speak(recorder, tick, f"Line {tick}")
            if tick % 4 == 0:
                holds(page, "#show-runs", f"Runs ({tick})")
                holds(page, "#chat", f"Line {tick}")
                holds(page, "#map", f"Line {tick}")
                holds(page, '.value[value="/smith/x"] b', str(tick))
                holds(page, "#verdict", "live")
    holds(page, "#verdict", "The hash chain is whole, and was closed cleanly.")
    assert len(list(path.parent.glob("s*.jsonl"))) > 2
    totals = page.locator("#totals").text_content()
    report = path.with_suffix(".html")
    assert gametrace("inspect", path.parent, "--out", report).code == 0
    page.goto(report.as_uri())
    holds(page, "#totals", totals)


@pytest.mark.peer
def test_work_under_way_is_no_problem(follow, page, path):
    page.goto(follow())
    with gt.record(path) as recorder:
        finish = begun_elsewhere(recorder.run(session="s", actor="sage", tick=1))
        holds(page, "#list", "under way")
        holds(page, "#problem", "No problems")
        finish(lambda run: None)
        holds(page, "#list", "0 model calls")


@pytest.mark.peer
def test_work_that_a_dead_game_left_is_a_problem(follow, page, path):
    game = (
        "import os, sys, otel_gametrace as gt\n"
        "with gt.record(sys.argv[1]) as recorder, recorder.run(session='s', actor='sage'):\n"
        "    sys.stdin.read(), os._exit(1)"
    )
    page.goto(follow())
    with subprocess.Popen([sys.executable, "-c", game, path], stdin=subprocess.PIPE):
        holds(page, "#list", "under way")
    holds(page, "#problem", "Next problem (1)")
    holds(page, "#verdict", "unsealed")


@pytest.mark.peer
def test_the_work_of_a_writer_without_a_lock_is_not_taken_for_dead(follow, page, path):
    writer = JournalWriter(path, header={"lock": False})
    writer.append(gt.Event("input.received", session_id="s", actor_id="sage", input_id="in"))
    copy = path.read_bytes()
    writer.close()
    path.write_bytes(copy)
    page.goto(follow())
    holds(page, "#list", "under way")
    holds(page, "#problem", "No problems")


@pytest.mark.peer
def test_the_cursor_stays_where_it_is_put_until_follow_is_pressed(follow, page, path):
    page.goto(follow())
    with gt.record(path, world=gt.JsonWorld({"door": "shut"})) as recorder:
        act(recorder, "guard", 10, "open", {"door": "open"})
        holds(page, "#world-title", "tick 10")
        page.click('.value[value="/door"]')
        act(recorder, "wind", 20, "shut", {"door": "shut"})
        act(recorder, "burglar", 30, "open", {"door": "open"})
        recorder.load({"door": "open"}, tick=10)
        act(recorder, "miner", 15, "dig", {"hole": 1})
        holds(page, "#show-runs", "Runs (4)")
        holds(page, "#world-title", "tick 10")
        holds(page, "#run-heading", "guard")
        page.click("#follow")
        holds(page, "#world-title", "tick 15")
        page.click('.value[value="/door"]')
        holds(page, ".abandoned", "2 changes")
        page.fill("#search", "troll")
        holds(page, "#show-runs", "Runs (0)")
        act(recorder, "troll", 16, "dig", {"hole": 2})
        holds(page, "#show-runs", "Runs (1)")


@pytest.mark.peer
def test_news_that_comes_during_a_click_does_not_take_its_target_away(follow, page, path):
    page.goto(follow())
    with gt.record(path, world=gt.JsonWorld({"gold": 0, "hp": 1})) as recorder:
        act(recorder, "miner", 1, "dig", {"gold": 1})
        holds(page, "#world-title", "tick 1")
        page.hover('.value[value="/hp"]')
        page.mouse.down()
        with page.expect_response("**/blocks*", timeout=60_000):
            act(recorder, "miner", 2, "dig", {"gold": 2})
        page.wait_for_timeout(500)  # A page that did not hold back would be drawn anew by now.
        page.mouse.up()
        holds(page, "#why", "Why is /hp 1?")
        holds(page, "#show-runs", "Runs (2)")


@pytest.mark.peer
def test_a_new_recording_in_the_same_file_begins_the_page_anew(follow, page, path):
    page.goto(follow())
    for actor in ("first", "second"):
        with gt.record(path, world=gt.JsonWorld(), mode="overwrite") as recorder:
            act(recorder, actor, 1, "set", {actor: 1})
            holds(page, "#world", actor)
    holds(page, "#show-runs", "Runs (1)")
    follow.process.kill()
    holds(page, "#lost:visible", "no longer live")


@pytest.mark.peer
def test_rules_are_judged_when_the_record_is_sealed(follow, page, path):
    (spec := path.with_name("spec.json")).write_text('{"forbiddenTools": ["steal"]}')
    page.goto(follow("--spec", spec))
    with gt.record(path, world=gt.JsonWorld()) as recorder:
        act(recorder, "vera", 1, "steal", {"key": 1})
        holds(page, "#show-runs", "Runs (1)")
    holds(page, "#remarks", "failed")
