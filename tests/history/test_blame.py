import random
from itertools import pairwise

import pytest

import otel_gametrace as gt
from otel_gametrace.world.changes import ABSENT, parse_pointer, value_at
from tests.history.games import Purse, committed, decide, gold_by_tick, paid, playing, put, written


def history(path, pointer, **options):
    return [(c["before"], c["after"]) for c in gt.blame(path, pointer, **options)["changes"]]


def test_each_change_leads_to_its_decision(path, gametrace):
    with playing(path, {"player": {"gold": 10, "hp": 5}}) as (recorder, _):
        sale = decide(recorder, 1200, put("/player/gold", 3))
        decide(recorder, 1250, put("/player/hp", 4))
        theft = decide(recorder, 1300, put("/player/gold", 0), "thief", "steal")
    result = gametrace("blame", path, "/player/gold")
    assert (result.code, result.json) == (0, gt.blame(path, "/player/gold"))
    first = result.json["changes"][0]
    expected = {"tick": 1200, "actorId": "smith", "inputId": "in-1200", "tool": "sell_item"}
    assert first.items() >= (expected | {"traceId": sale, "before": 10, "after": 3}).items()
    assert (first["modelCall"]["model"], first["modelCall"]["inputTokens"]) == ("gpt-5", 120)
    assert gametrace("blame", path, "/player/gold", "--format", "text").out.splitlines() == [
        "/player/gold is 0. It began as 10 and changed 2 times.",
        "",
        "tick  change        actor  input    tool       asked by  trace",
        f"1200  10 -> 3 (-7)  smith  in-1200  sell_item  gpt-5     {sale}",
        f"1300  3 -> 0 (-3)   thief  in-1300  steal      gpt-5     {theft}",
    ]
    assert history(path, "/player/gold", tick=1299) == [(10, 3)]


def test_the_model_call_is_the_one_that_came_before(path):
    with playing(path, {}) as (recorder, _), recorder.run(session="s", actor="a") as run:
        for model in ("planner", "doer", "narrator"):
            with run.model_call(provider="p", model=model):
                pass
            if model == "planner":
                run.mutate("json.merge", {"x": 1})
            elif model == "doer":
                with run.tool("t") as tool:
                    tool.mutate("json.merge", {"x": 2})
    assert [c["modelCall"]["model"] for c in gt.blame(path, "/x")["changes"]] == ["planner", "doer"]


def test_through_a_parent_a_child_and_a_shift(path):
    with playing(path, {"bag": [{"n": 1}, {"n": 2}]}) as (recorder, _):
        decide(recorder, 1, put("/bag/1/n", 3))
        decide(recorder, 2, put("/bag/0", {"n": 0}, "add"))
        decide(recorder, 3, put("/bag/-", {"n": 9}, "add"))
        decide(recorder, 4, put("/bag", [0, {"n": 1}]))
        decide(recorder, 5, put("/bag", []))
    changes = gt.blame(path, "/bag/1")["changes"]
    assert [(c["tick"], c["through"], c["before"], c["after"]) for c in changes] == [
        (1, "child", {"n": 2}, {"n": 3}),
        (2, "shift", {"n": 3}, {"n": 1}),
        (5, "parent", {"n": 1}, None),
    ]
    assert changes[-1]["fields"] == [{"pointer": "/bag/1", "before": {"n": 1}}]


def test_agrees_with_looking_at_the_whole_world_after_each_mutation(path):
    dice = random.Random(5)
    places = ["/a", "/a/0", "/a/1", "/a/2", "/a/1/0", "/a/1/k", "/b", "/b/k", "/b/0"]
    with playing(path, {"a": [1, [2], 3], "b": {}}) as (recorder, world):
        states = [world.snapshot()]
        for _ in range(600):
            name = dice.choice(["add", "add", "replace", "remove", "move", "copy"])
            value = dice.choice([dice.random(), [dice.random(), [0]], {"k": dice.random()}])
            step = {"op": name, "path": dice.choice(places), "from": dice.choice(places)}
            recorder.mutate("json.patch", [step | {"value": value}])
            states.append(world.snapshot())
    for pointer in places:
        values = [value_at(state, parse_pointer(pointer)) for state in states]
        values = [None if value is ABSENT else value for value in values]
        expected = [pair for pair in pairwise(values) if pair[0] != pair[1]]
        assert expected
        assert [pair for pair in history(path, pointer) if pair[0] != pair[1]] == expected


def test_changes_that_came_with_a_snapshot(path, gametrace):
    with playing(path, {"gold": 1}) as (recorder, _):
        recorder.load({"gold": 2}, tick=5)
    with playing(path, {"gold": 3}, mode="append"):
        pass
    changes = gt.blame(path, "/gold")["changes"]
    assert [(c["cause"], c["after"]) for c in changes] == [("load", 2), ("resume", 3)]
    assert "(a loaded save)" in gametrace("blame", path, "/gold", "--format=text").out


def test_a_bypass_is_not_left_out_in_silence(path):
    with playing(path, {"gold": 1}) as (recorder, _):
        recorder.checkpoint(tick=9, state={"gold": 500}, keep_state=True)
    report = gt.blame(path, "/gold")
    assert not report["complete"]
    assert "By tick 9, the game had changed /gold without recording it" in report["warnings"][0]


def test_a_large_value_is_not_repeated_with_each_change(path):
    with playing(path, {"mobs": [0] * 5000}) as (recorder, _):
        decide(recorder, 1, put("/mobs/7", 1))
    (change,) = gt.blame(path, "/mobs")["changes"]
    assert change["valuesOmitted"]
    assert change["fields"] == [{"pointer": "/mobs/7", "before": 0, "after": 1}]


def test_a_games_own_world(path):
    paid(path, [1], [2])
    assert history(path, "/coins", world=Purse) == [([], [1]), ([1], [1, 2])]
    with pytest.raises(gt.InvalidInputError, match="--world"):
        gt.blame(path, "/coins")


def test_the_first_mutation_after_a_given_start_counts(path):
    written(path, committed("x", {"gold": 3}))
    assert history(path, "/gold", start={"gold": 1}) == [(1, 3)]


def test_a_mistyped_pointer(path, gametrace):
    gold_by_tick(path, [(1, 1)])
    assert "never has a value at /glod. It has /gold." in gametrace("blame", path, "/glod").err
    refused = gametrace("blame", path, "gold")
    assert (refused.code, "such as '/player/gold'" in refused.err) == (1, True)


def test_recorded_text_cannot_steer_the_terminal(path, gametrace):
    with playing(path, {"sign": ""}) as (recorder, _):
        decide(recorder, 1, put("/sign", "\x9b2J\ud83d{}"), actor="\x1b[31m{evil}")
    shown = gametrace("blame", path, "/sign", "--format=text").out
    assert "\\x1b[31m{evil}" in shown
    assert not {"\x1b", "\x9b"} & set(shown)


def robbed(path, *patch):
    npcs = [{"name": "cat"}, {"name": "warden", "items": ["key", "torch", "bun"]}]
    with playing(path, {"npcs": npcs}) as (recorder, _):
        decide(recorder, 1, [{"op": "remove", "path": each} for each in patch])
    return path


@pytest.mark.parametrize(
    "patch", [["/npcs/1/items/0"], ["/npcs/1/items/0", "/npcs/0"], ["/npcs/0", "/npcs/0/items/0"]]
)
def test_a_removal_is_told_as_one_through_a_label_too(path, patch):
    report = gt.blame(robbed(path, *patch), pointer := "/npcs/[name=warden]/items")
    assert report["value"] == ["torch", "bun"]
    assert [it["fields"] for it in report["changes"]] == [
        [{"pointer": f"{pointer}/0", "before": "key"}]
    ]


@pytest.mark.parametrize("npc", ["1", "[name=warden]"])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_an_item_that_only_shifted_is_said_to(path, gametrace, npc, index):
    robbed(path, "/npcs/1/items/0")
    text = gametrace("blame", path, f"/npcs/{npc}/items/{index}", "--format=text").out
    assert '(only shifted: removed "key" at /npcs/1/items/0)' in text


def test_the_last_item_of_a_list_is_removed_and_not_shifted(path):
    (change,) = gt.blame(robbed(path, "/npcs/1/items/2"), "/npcs/1/items/2")["changes"]
    assert "shiftedBy" not in change


def test_a_name_in_the_place_of_an_index_leads_to_its_label(path):
    (warning,) = gt.blame(robbed(path, "/npcs/0"), "/npcs/warden/items")["warnings"]
    assert warning.endswith("It has /npcs/[name=warden]/items.")
    assert "It has" not in gt.blame(path, "/npcs/baker/items")["warnings"][0]
