"""A change that several blocks could have made is never shown as the work of one."""

import otel_gametrace as gt
from tests.history.games import put

THIEF = {"sessionId": "s", "actorId": "thief", "inputId": "t-1", "tick": 2, "tool": "steal"}


def doubted(path, gold=3, others=(THIEF, {})):
    """The smith sets the gold for certain, and then perhaps sets it again."""
    with gt.record(path, world=gt.JsonWorld({"gold": 10})) as recorder:
        for tick, value, more in ((1, 9, {}), (2, gold, {"alsoPossible": list(others)})):
            details = {"operationId": f"op-{tick}", "type": "json.patch", "status": "committed"}
            details |= {"payload": put("/gold", value), "tool": "sell"} | more
            event = gt.Event("world.mutation", details, "s", "smith", f"in-{tick}", "main", tick)
            recorder.processor.emit(event)
    return path


def test_blame_names_the_others(path, gametrace):
    certain, doubtful = gt.blame(doubted(path), "/gold")["changes"]
    assert "alsoPossible" not in certain
    assert (doubtful["actorId"], doubtful["alsoPossible"]) == ("smith", [THIEF, {}])
    lines = gametrace("blame", path, "/gold", "--format", "text").out.splitlines()
    assert [" ".join(line.split()) for line in lines[5:7]] == [
        "or thief t-1 steal",
        "or the game outside any run - -",
    ]
    assert "any of them may have made it" in lines[-1]


def test_blame_keeps_only_what_can_name_a_block(path):
    doubted(path, others=[{"actorId": "thief", "tick": "late", "x": 1}, 5])
    assert gt.blame(path, "/gold")["changes"][1]["alsoPossible"] == [{"actorId": "thief"}]


def test_diff_names_the_others(tmp_path, gametrace):
    a, b = doubted(tmp_path / "a.jsonl"), doubted(tmp_path / "b.jsonl", gold=4)
    assert gt.diff(a, b)["divergence"]["fields"][0]["aSetBy"]["alsoPossible"] == [THIEF, {}]
    text = gametrace("diff", a, b, "--format", "text").out
    assert "by smith with sell, or by thief with steal or the game outside any run" in text


def test_effects_name_the_others(path):
    *_, certain, doubtful = gt.effects(doubted(path))
    assert ("alsoPossible" in certain, doubtful["alsoPossible"]) == (False, [THIEF, {}])


def test_an_invariant_names_the_others_and_exempts_only_all_of_them(path):
    doubted(path, others=[THIEF])
    spec = {"invariants": [{"name": "rich", "always": "gold > `5`"}]}
    (finding,) = gt.evaluate(path, spec)["findings"]
    reason = "gold > `5` became false; thief with steal could also have done it"
    assert [run["reason"] for run in finding["runs"]] == [reason]
    conserved = {"name": "kept", "conserved": "gold"}
    for tools, passed in ((["sell"], False), (["sell", "steal"], True)):
        spec = {"invariants": [conserved | {"exceptTools": tools}]}
        assert gt.evaluate(path, spec)["passed"] is passed


def taxed(path, observing=False):
    """The game takes 100 gold after the runs of ticks 1 and 4."""
    state = {"gold": 20, "hp": 5}
    with gt.record(path, world=gt.watch(state)) as recorder:
        for tick in (1, 4, 5):
            with recorder.run(session="s", actor="smith", tick=tick):
                pass
            if tick < 5:
                state["gold"] -= 100
            if observing:
                recorder.observe(tick=tick)
    return path


def test_a_change_between_two_runs_has_the_range_of_their_ticks(path, gametrace):
    changes = gt.blame(taxed(path), "/gold")["changes"]
    assert [(it["earliestTick"], it["tick"]) for it in changes] == [(1, 4), (4, 5)]
    text = gametrace("blame", path, "/gold", "--format=text").out
    assert ("\n1..4  20 -> -80" in text, text.count("recorder.observe(tick=)")) == (True, 1)
    shown = gametrace("show", path, "--format=text")
    assert "tick 1..4  (outside any run)" in shown.out
    assert shown.err.count("recorder.observe(tick=)") == 1
    for tick, found in ((0, []), (2, [4]), (4, [4, 5]), (6, [])):
        assert [it["tick"] for it in gt.show(path, tick=tick)["otherChanges"]] == found


def test_within_that_range_the_value_is_unsure(path, gametrace):
    taxed(path)
    ranges = [gt.blame(path, "/gold", tick=tick).get("unsureWithin") for tick in range(6)]
    assert ranges == [None, "1..4", "1..4", "1..4", "4..5", None]
    assert "unsureWithin" not in gt.blame(path, "/hp", tick=1)
    text = gametrace("blame", path, "/gold", "--tick=1", "--format=text").out
    assert text.startswith("/gold is unsure at tick 1. It was 20 until a change somewhere in")
    assert "This world is unsure" in gametrace("replay", path, "--tick=1").err
    assert "unsure" not in gametrace("replay", path, "--tick=5").err


def test_an_observed_change_has_its_one_tick(path):
    report = gt.blame(taxed(path, observing=True), "/gold", tick=1)
    assert (report["value"], "unsureWithin" in report) == (-80, False)
    assert not any("earliestTick" in it for it in gt.blame(path, "/gold")["changes"])
