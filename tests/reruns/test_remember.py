"""`recorder.remember`, as it records and as it is rerun."""

import asyncio
import enum
import math
import random
import threading

import pytest

import otel_gametrace as gt
from tests.support.records import details_of


def never():
    raise AssertionError("a rerun has called the function")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


def remembered(path, function, capture="inputs", name="dice"):
    with gt.record(path, capture=capture) as recorder:
        return recorder.remember(name, function)


@pytest.mark.parametrize(
    "value",
    [None, 6, 0.1, 1.0, math.inf, "north", (3, 4), {"a/b": [(1, (2,)), []], "c": ()}, 2**70],
    ids=repr,
)
def test_a_value_comes_back_with_its_types(path, value):
    assert remembered(path, lambda: value) is value
    with gt.rerun(path) as rerun:
        again = remembered(path, never)
    assert repr(again) == repr(value)
    assert (rerun.result["passed"], rerun.result["answered"]) == (True, 1)


def test_without_inputs_only_the_name_is_kept_and_a_rerun_is_refused(path):
    remembered(path, lambda: ("my name is", "Zoë"), capture="results,arguments,exceptions")
    assert details_of(path, "value.remembered") == [{"name": "dice"}]
    with pytest.raises(gt.InvalidInputError, match=r"'dice' was not captured.*capture=\"inputs"):
        gt.rerun(path)


def test_an_emitted_value_follows_inputs_too(path):
    with gt.record(path) as recorder:
        recorder.processor.emit(gt.Event("value.remembered", {"name": "typed", "value": "Zoë"}))
    assert details_of(path, "value.remembered") == [{"name": "typed"}]


@pytest.mark.parametrize(
    ("value", "refusal"),
    [
        ("my key is sk-ant-api03-" + "a1B2" * 10, "was redacted"),
        (threading.Lock(), "could not be stored"),
        ("long " * 4_000_000, "could not be stored"),
    ],
    ids=["credential", "lock", "long"],
)
def test_a_value_that_was_not_kept_whole_is_refused(path, value, refusal):
    assert remembered(path, lambda: value) is value
    with pytest.raises(gt.InvalidInputError, match=f"'dice' {refusal}"):
        gt.rerun(path)


def test_a_value_of_the_games_own_type_is_named(path, caplog):
    Way = enum.Enum("Way", {"NORTH": "north"})
    remembered(path, lambda: [Way.NORTH])
    assert "'dice' holds a Way" in caplog.text
    with gt.rerun(path) as rerun:
        assert remembered(path, never) == ["north"]
    assert "'dice' held a Way, and was given as plain JSON." in rerun.result["warnings"][-1]


def test_an_error_is_raised_again(path):
    def hang_up():
        raise EOFError("the player left")

    with pytest.raises(EOFError):
        remembered(path, hang_up, capture="all")
    with gt.rerun(path), pytest.raises(EOFError, match="the player left"):
        remembered(path, never)


def test_a_value_that_is_not_in_the_record_stops_the_rerun(path):
    remembered(path, lambda: 6)
    with gt.rerun(path) as rerun:
        remembered(path, never, name="clock")
    assert rerun.result["problems"] == [
        "The rerun stopped, since the remembered value 'clock' is not in the record.\n"
        "If the game has only since begun to remember it, record the game again."
    ]


def test_appended_launches_are_named_in_the_place_of_their_differences(path):
    def launch():
        with gt.record(path, world=gt.watch(state := {}), capture="all", mode="append") as recorder:
            state["dice"] = recorder.remember("dice", random.random)

    launch()
    launch()
    with gt.rerun(path) as rerun:
        launch()
    (problem,) = rerun.result["problems"]
    assert problem.endswith("Record the game again, with a file for each launch.")
    assert (rerun.result["divergence"], problem in rerun.result["warnings"]) == (None, False)


def test_each_actor_gets_its_own_dice_whatever_the_threads_do(path):
    def play(roll):
        state = {name: [] for name in "abcd"}

        def npc(name):
            for tick in range(5):
                with recorder.run(session="s", actor=name, tick=tick):
                    state[name].append(recorder.remember("dice", roll))

        with gt.record(path, capture="inputs") as recorder:
            threads = [threading.Thread(target=npc, args=(name,)) for name in state]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        return state

    rolled = play(random.random)
    with gt.rerun(path) as rerun:
        assert play(never) == rolled
    assert rerun.result["passed"]


def test_an_async_model_in_the_same_process_is_answered_in_order_and_costs_nothing(path):
    def play(model):
        said = []

        async def npc(recorder, name, seconds):
            with recorder.run(session="s", actor=name) as run, run.model_call(model="m") as call:
                said.append(await recorder.remember("reply", lambda: model(name, seconds)))
                call.usage(input_tokens=3, output_tokens=1, cost=0.5)

        async def main(recorder):
            await asyncio.gather(npc(recorder, "ann", 0.02), npc(recorder, "bob", 0))

        with gt.record(path, capture="inputs") as recorder:
            asyncio.run(main(recorder))
        return said

    assert play(lambda name, seconds: asyncio.sleep(seconds, name)) == ["bob", "ann"]
    with gt.rerun(path) as rerun:
        assert play(None) == ["bob", "ann"]
    assert (rerun.result["passed"], rerun.result["answered"]) == (True, 2)
    assert [gt.perf(each)["totalCost"] for each in (path, rerun.path)] == [1, 0]


def test_a_value_that_the_game_stopped_waiting_for_times_out_again(path):
    async def play(function):
        with gt.record(path, capture="inputs") as recorder, pytest.raises(TimeoutError):
            await asyncio.wait_for(recorder.remember("typed", function), 0.05)

    asyncio.run(play(asyncio.Event().wait))
    with gt.rerun(path) as rerun:
        asyncio.run(play(never))
    assert rerun.result["passed"]


def test_from_the_live_tick_on_the_function_is_called(path):
    def play(value):
        with gt.record(path, capture="inputs") as recorder:
            for tick in range(4):
                recorder.observe(tick=tick)
                yield recorder.remember("dice", lambda: value)

    list(play("old"))
    with gt.rerun(path, live_from_tick=2) as rerun:
        assert list(play("new")) == ["old", "old", "new", "new"]
    assert (rerun.result["answered"], rerun.result["live"], rerun.result["unused"]) == (2, 2, 0)


def test_a_result_in_place_of_a_function_is_refused(path):
    with pytest.raises(TypeError, match="takes a function"):
        remembered(path, 6)
