"""A run as a chat: what the report stores of it, and what Chromium shows."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from playwright.sync_api import expect

import otel_gametrace as gt
from otel_gametrace.viewer import page as blocks
from tests.formats.spans.building import agent, chat, span, write_dump
from tests.support.model_server import ModelServer, Reply
from tests.viewer.test_command import unpacked
from tests.viewer.test_safety import MARKUP

RULES = "You are Brenna, the smith of Oakvale. Never sell the moonblade. Keep your answers short."
QUESTIONS = ("Good morning!", "What does a sword cost?", "I will take it.", "And the moonblade?")


def record_smithy(path, capture="all"):
    """Four turns through a hooked OpenAI client, which streams. The third sells a sword."""
    replies = (
        Reply(["Morning, ", "traveller."]),
        Reply(["Three ", "gold ⚔"]),
        Reply(["One moment."], tools=[("sell", {"item": "sword"})]),
        Reply(["Use it ", "well."]),
        Reply(["That one is ", "not for sale."]),
    )
    world = gt.JsonWorld({"player": {"gold": 10, "bag": []}})
    history = [{"role": "system", "content": RULES * 8}]
    with ModelServer(*replies) as server, gt.record(path, world=world, capture=capture) as recorder:
        recorder.instrument_models()
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:

            def ask():
                with client.chat.completions.stream(model="npc-1", messages=history) as stream:
                    message = stream.get_final_completion().choices[0].message
                history.append(message.model_dump(include={"role", "content", "tool_calls"}))
                return message.tool_calls

            for turn, question in enumerate(QUESTIONS, 1):
                who = {"session": "s", "actor": "smith", "input_id": f"turn-{turn}"}
                with recorder.run(**who, tick=turn * 10, input=question) as run:
                    history.append({"role": "user", "content": question})
                    for call in ask() or ():
                        with run.tool("sell", arguments=json.loads(call.function.arguments)) as it:
                            it.mutate("json.merge", {"player": {"gold": 7, "bag": ["sword"]}})
                            it.result("sold")
                        history.append({"role": "tool", "tool_call_id": call.id, "content": "sold"})
                        ask()
    return path


def record_talk(path, turns, as_log=False):
    """Two actors take turns. Returns the last prompt. `as_log` sends all of it as one message."""
    dice, histories = random.Random(1), {"ann": [], "bob": []}
    with gt.record(path, capture="all") as recorder:
        for turn in range(turns):
            for actor, history in histories.items():
                told, said = (f"{turn} 🗡 {dice.randbytes(40).hex()}" for _ in range(2))
                history.append({"role": "user", "content": told})
                log = [{"role": "user", "content": "\n".join(it["content"] for it in history)}]
                prompt = [{"role": "system", "content": f"{RULES} 🌙 It is hour {turn}. {RULES}"}]
                prompt += log if as_log else history
                with (
                    recorder.run(session="s", actor=actor, input_id=f"t{turn}", tick=turn) as run,
                    run.model_call(model="m", messages=prompt) as call,
                ):
                    call.response(result=said)
                history.append({"role": "assistant", "content": said})
    return prompt


def open_run(page, name):
    page.get_by_role("option").filter(has_text=name).click()


@pytest.mark.parametrize("as_log", [False, True])
def test_ten_times_the_turns_store_about_ten_times_as_much(gametrace, tmp_path, as_log):
    def size(turns):
        record_talk(path := tmp_path / f"{turns}.jsonl", turns, as_log)
        page = gametrace("inspect", path).stdout
        return len(unpacked(page)) - len(page)

    assert size(200) < 11 * size(20)


def test_no_details_leaves_the_conversation_out(gametrace, tmp_path):
    record = record_smithy(tmp_path / "r.jsonl")
    full = unpacked(gametrace("inspect", record).stdout)
    bare = unpacked(gametrace("inspect", record, "--no-details").stdout)
    for word in (b"Oakvale", b"traveller", b"Good morning", b"sword", b'data-block="chats"'):
        assert word in full
        assert word not in bare


def test_a_dumps_dialogue_needs_capture(gametrace, tmp_path):
    words = [{"role": "assistant", "parts": [{"type": "text", "content": "hush-reply"}]}]
    call = span("call", "run", 1, 2, chat() | {"gen_ai.output.messages": json.dumps(words)})
    dump = write_dump(tmp_path / "d.jsonl", [call, span("run", None, 0, 3, agent())])
    assert b"hush" not in unpacked(gametrace("inspect", dump).stdout)
    captured = unpacked(gametrace("inspect", dump, "--capture", "all").stdout)
    assert b'"text":"hush-reply"' in captured


@pytest.mark.peer
def test_a_run_opens_as_a_chat_and_raw_is_the_second_view(opened, tmp_path):
    page = opened(record_smithy(tmp_path / "r.jsonl"))
    open_run(page, "turn-3")
    expect(page.locator(".message")).to_have_text(
        ["userI will take it.", "smithOne moment.", "smithUse it well."]
    )
    expect(page.locator(".aside")).to_have_text("5 earlier messages left out, as at tick 20")
    expect(page.locator(".tool-card .deed")).to_have_text(
        [
            'toolsell {"item": "sword"}',
            "changed/player/gold 10 → 7",
            'changed/player/bag [] → ["sword"]',
            "resultsold",
        ]
    )
    expect(page.locator(".step").first).to_be_in_viewport()
    expect(page.locator("#inspector")).to_be_hidden()
    page.click("#show-raw")
    expect(page.locator("#inspector pre")).to_be_visible()
    expect(page.locator("#chat")).to_be_hidden()


@pytest.mark.peer
def test_the_chat_says_that_content_was_erased(opened, gametrace, tmp_path):
    record = record_smithy(tmp_path / "r.jsonl", gt.Capture("all", erasable=True))
    assert gametrace("erase", record, "--session", "s").code == 0
    page = opened(record)
    open_run(page, "turn-3")
    page.click("#show-chat")
    for words in ("Input: erased", "from npc-1-0613, erased", "Some content was erased."):
        expect(page.locator("#chat")).to_contain_text(words)
    expect(page.locator("#chat")).not_to_contain_text("capture")
    expect(page.locator(".change").first).to_contain_text("/player/gold 10 → 7")


@pytest.mark.peer
def test_a_change_in_the_chat_leads_to_why(opened, tmp_path):
    page = opened(record_smithy(tmp_path / "r.jsonl"))
    open_run(page, "turn-3")
    page.locator(".change", has_text="/player/gold").click()
    expect(page.locator("#why h3")).to_contain_text("/player/gold")
    expect(page.locator(".cause").first).to_contain_text("by smith, with sell")


@pytest.mark.peer
def test_an_actors_runs_read_as_one_conversation_in_the_words_of_show(opened, tmp_path):
    record_talk(path := tmp_path / "r.jsonl", 14)
    page = opened(path, view="actor=bob")
    page.get_by_role("button", name="13 later runs of bob").click()
    expect(page.locator(".turn")).to_have_count(11)
    page.get_by_role("button", name="3 later runs of bob", exact=True).click()
    steps = [step for run in gt.show(path, actor="bob")["runs"] for step in run["steps"]]
    said = [part["content"] for step in steps for it in step["messages"] for part in it["parts"]]
    expect(page.locator(".message p")).to_have_text(said)
    page.get_by_role("button", name="tick 12 · t12").click()
    expect(page.locator("#run-heading h2")).to_have_text("bob · t12")
    expect(page.locator(".turn")).to_have_count(14)

    page = opened(path, view="actor=bob")
    page.keyboard.press("End")
    page.get_by_role("button", name="13 earlier runs of bob").click()
    expect(page.locator(".turn-heading")).to_have_text([f"tick {n} · t{n}" for n in range(3, 14)])


@pytest.mark.peer
@pytest.mark.parametrize("as_log", [False, True])
def test_the_whole_prompt_is_one_click_away(opened, tmp_path, monkeypatch, as_log):
    monkeypatch.setattr(blocks, "_TEXT_BYTES", 1000)
    prompt = record_talk(path := tmp_path / "r.jsonl", 25, as_log)
    page = opened(path)
    page.keyboard.press("End")
    expect(page.locator("#chat")).to_contain_text("24 earlier runs of bob")
    page.get_by_role("button", name="Whole prompt").click()
    expect(page.locator(".whole-prompt > div")).to_have_text(
        [message["role"] + message["content"] for message in prompt]
    )


@pytest.mark.peer
def test_what_was_not_captured_says_so_as_show_does(opened, tmp_path):
    page = opened(record := record_smithy(tmp_path / "r.jsonl", capture="inputs"))
    expect(page.locator(".aside")).to_contain_text("not captured")
    (advice,) = gt.show(record)["warnings"]
    assert "GAMETRACE_CAPTURE" in advice
    expect(page.locator(".lack")).to_contain_text(advice)


@pytest.mark.peer
def test_a_change_whose_author_is_in_doubt_names_the_other(opened, tmp_path):
    state = {"gold": 0}

    async def play(recorder):
        changed = asyncio.Event()

        async def act(actor):
            with recorder.run(session="s", actor=actor, input="go") as run, run.tool("dig"):
                if actor == "ann":
                    await changed.wait()
                else:
                    await asyncio.sleep(0)
                    state["gold"] = 1
                    changed.set()

        await asyncio.gather(act("ann"), act("bob"))

    with (
        gt.record(path := tmp_path / "r.jsonl", capture="all", world=gt.watch(state)) as recorder,
        ThreadPoolExecutor(1) as pool,  # Playwright's event loop has this thread.
    ):
        pool.submit(asyncio.run, play(recorder)).result()
    page = opened(path, view="actor=bob")
    expect(page.locator(".tool-card .trouble")).to_contain_text("or by ann with dig")


@pytest.mark.peer
def test_markup_in_dialogue_stays_text(opened, tmp_path):
    with (
        gt.record(path := tmp_path / "r.jsonl", capture="all") as recorder,
        recorder.run(session="s", actor="a") as run,
        run.model_call(messages=[{"role": MARKUP, "content": MARKUP}]) as call,
    ):
        call.response(result=MARKUP)
    page = opened(path)
    page.get_by_role("button", name="Whole prompt").click()
    expect(page.locator(".message p, .whole-prompt p")).to_contain_text([MARKUP] * 3)
    assert page.locator("img, u").count() == 0


@pytest.mark.peer
def test_a_runs_chat_ends_with_its_scores_and_labels(opened, tmp_path):
    with (
        gt.record(tmp_path / "r.jsonl", labels={"prompt": "<b>new"}) as recorder,
        recorder.run(session="s", actor="smith", input_id="turn-1") as run,
    ):
        run.score("insult", True)
    page = opened(tmp_path / "r.jsonl")
    open_run(page, "turn-1")
    page.get_by_text("Chat", exact=True).click()
    expect(page.locator(".deed")).to_have_text(["scoreinsult 1", "labelsprompt=<b>new"])
