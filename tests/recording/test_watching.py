"""A watched game: whose each change is, and what happens when looking is hard."""

import asyncio
import contextvars
import itertools
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio.to_thread
import pytest
from opentelemetry.sdk.trace import TracerProvider

import otel_gametrace as gt
from otel_gametrace.stacks import current_frames
from otel_gametrace.world.watching import patches
from tests.support.objects import Thing, change_at_random, exactly
from tests.support.records import details_of, kinds_of, python


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


@pytest.fixture
def game():
    return Thing(gold=0)


@contextmanager
def acting(recorder, actor, tool="act", tick=1):
    with recorder.run(session="s", actor=actor, tick=tick) as run, run.tool(tool) as call:
        yield call


def authors(path, pointer="/gold"):
    """For each change, all who could have made it, as "actor" or "actor.tool". "" is nobody."""
    return [
        [
            ".".join(filter(None, [each.get("actorId"), each.get("tool")]))
            for each in (change, *change.get("alsoPossible", ()))
        ]
        for change in gt.blame(path, pointer)["changes"]
    ]


def test_a_change_belongs_to_its_block(path, game):
    with gt.record(path, world=gt.watch(game)) as recorder:
        game.gold = 1
        with recorder.run(session="s", actor="smith", tick=5) as run:
            game.gold = 2
            with run.model_call(provider="p", model="m"):
                game.gold = 3
            with run.tool("sell"):
                game.gold = 4
                with acting(recorder, "helper", tick=6):
                    game.gold = 5
                game.gold = 6
        game.gold = 7
        recorder.observe(tick=7)
        game.gold = 8
        recorder.checkpoint(tick=8)
        game.gold = 9
    inside = [["smith"], ["smith"], ["smith.sell"], ["helper.act"], ["smith.sell"]]
    assert authors(path) == [[""], *inside, [""], [""], [""]]
    changes = gt.blame(path, "/gold")["changes"]
    assert [each["tick"] for each in changes] == [5, 5, 5, 5, 6, 5, 7, 8, 8]
    assert changes[3]["modelCall"]["model"] == "m"
    assert gt.replay(path)["state"] == {"gold": 9}


def test_a_tool_that_raises_keeps_its_change(path, game):
    def fail():
        with gt.record(path, world=gt.watch(game)) as recorder, acting(recorder, "smith"):
            game.gold = 1
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert authors(path) == [["smith.act"]]


def test_a_tool_that_never_awaited_is_in_no_doubt(path, game):
    async def npc(recorder, name):
        async with recorder.run(session="s", actor=name) as run:
            async with run.model_call():
                await asyncio.sleep(0)
            async with run.tool("act"):
                game.gold += 1

    async def play(recorder):
        await asyncio.gather(*(npc(recorder, name) for name in "abc"))

    with gt.record(path, world=gt.watch(game)) as recorder:
        asyncio.run(play(recorder))
    assert authors(path) == [["a.act"], ["b.act"], ["c.act"]]


def test_a_tool_that_awaited_alone_is_in_no_doubt(path, game):
    async def npc(recorder):
        with acting(recorder, "smith"):
            await asyncio.wait_for(asyncio.sleep(0), 5)
            game.gold += 1

    async def play(recorder):
        await asyncio.gather(npc(recorder))

    with gt.record(path, world=gt.watch(game)) as recorder:
        asyncio.run(play(recorder))
    assert authors(path) == [["smith.act"]]


@pytest.mark.parametrize("other", ["thief.act", ""])
def test_a_task_that_ran_during_an_await_is_named(path, game, other):
    over = asyncio.Event()

    async def steal():
        for _ in range(2):
            await asyncio.sleep(0)
            game.gold += 1
        await over.wait()

    async def thief(recorder):
        with acting(recorder, "thief"):
            await steal()

    async def smith(recorder):
        with acting(recorder, "smith"):
            for _ in range(4):
                await asyncio.sleep(0)
        over.set()

    async def play(recorder):
        await asyncio.gather(thief(recorder) if other else steal(), smith(recorder))

    with gt.record(path, world=gt.watch(game)) as recorder:
        asyncio.run(play(recorder))
    assert authors(path) == [["smith.act", other]]


def test_a_task_that_the_games_own_loop_advances_is_named(path, game):
    async def thief(recorder):
        with acting(recorder, "thief"):
            await go
            game.gold += 1
            await over

    loop = asyncio.new_event_loop()
    go, over = loop.create_future(), loop.create_future()
    with gt.record(path, world=gt.watch(game)) as recorder:
        task = loop.create_task(thief(recorder))
        loop.run_until_complete(asyncio.sleep(0))
        recorder.observe(tick=1)
        go.set_result(None)
        loop.run_until_complete(asyncio.sleep(0))
        recorder.observe(tick=2)
        over.set_result(None)
        loop.run_until_complete(task)
    loop.close()
    assert authors(path) == [["", "thief.act"]]


@pytest.mark.parametrize("other", ["thief.act", ""])
def test_a_thread_that_ran_is_named(path, game, other):
    meet = threading.Barrier(2, timeout=20)

    def steal():
        meet.wait()
        meet.wait()
        game.gold += 1
        meet.wait()
        meet.wait()

    def thief(recorder):
        with acting(recorder, "thief"):
            steal()

    with gt.record(path, world=gt.watch(game)) as recorder, ThreadPoolExecutor() as pool:
        job = pool.submit(thief, recorder) if other else pool.submit(steal)
        meet.wait()
        with acting(recorder, "smith"):
            meet.wait()
            meet.wait()
        meet.wait()
        job.result()
    assert authors(path) == [["smith.act", other]]


def test_a_thread_that_only_waited_is_not_named(path, game):
    def tool(run):
        time.sleep(0.2)  # By now the run's own thread is waiting for the result.
        with run.tool("act"):
            game.gold += 1

    with gt.record(path, world=gt.watch(game)) as recorder, ThreadPoolExecutor() as pool:
        with recorder.run(session="s", actor="smith") as run:
            pool.submit(tool, run).result()
        with acting(recorder, "guard"):  # The pool's thread is idle.
            game.gold += 1
    assert authors(path) == [["smith.act"], ["guard.act"]]


def test_an_event_loop_that_only_waited_for_a_thread_is_not_named(path, game):
    def tool(run):
        time.sleep(0.2)  # By now the loop is asleep.
        with run.tool("act"):
            game.gold += 1

    async def play(recorder):
        with recorder.run(session="s", actor="smith") as run:
            await asyncio.to_thread(tool, run)

    with gt.record(path, world=gt.watch(game)) as recorder:
        asyncio.run(play(recorder))
    assert authors(path) == [["smith.act"]]


@pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_a_task_whose_thread_worked_between_two_looks_is_named(path, game, to_thread):
    began, go, done = (threading.Event() for _ in range(3))

    def steal():
        began.set()
        go.wait(20)
        game.gold += 1
        done.set()

    async def ann(recorder):
        with recorder.run(session="s", actor="ann"):
            await to_thread(steal)

    async def bob(recorder):
        while not began.is_set():
            await asyncio.sleep(0)
        with recorder.run(session="s", actor="bob"):
            pass
        go.set()
        done.wait(20)
        with recorder.run(session="s", actor="bob"):
            pass

    async def play(recorder):
        await asyncio.gather(ann(recorder), bob(recorder))

    with gt.record(path, world=gt.watch(game)) as recorder:
        asyncio.run(play(recorder))
    assert authors(path) == [["ann", ""]]


def test_work_in_a_thread_is_never_blamed_wrongly(path):
    state = dict.fromkeys("abcd", 0)

    async def npc(recorder, name):
        for _ in range(40):
            with recorder.run(session="s", actor=name):
                await asyncio.to_thread(state.__setitem__, name, state[name] + 1)
            time.sleep(0)

    async def play(recorder):
        await asyncio.gather(*(npc(recorder, name) for name in state))

    with gt.record(path, world=gt.watch(state)) as recorder:
        asyncio.run(play(recorder))
    for name in state:
        assert [name in each for each in authors(path, f"/{name}")] == [True] * 40


def test_an_idle_executor_casts_no_doubt(path, game):
    async def npc(recorder, name):
        with recorder.run(session="s", actor=name) as run:
            await asyncio.sleep(0)
            with run.tool("act"):
                game.gold += 1

    async def play(recorder):
        worker = await asyncio.to_thread(threading.get_ident)
        while current_frames()[worker].f_code.co_name != "_worker":
            await asyncio.sleep(0.01)
        await asyncio.gather(npc(recorder, "a"), npc(recorder, "b"))

    with gt.record(path, world=gt.watch(game)) as recorder:
        asyncio.run(play(recorder))
    assert authors(path) == [["a.act"], ["b.act"]]


@pytest.mark.skipif(sys.platform == "win32", reason="the Windows tests have no agent framework")
def test_a_frameworks_tool_settles_whose_change_it_is(path, game):
    from pydantic_ai import Agent, InstrumentationSettings
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.test import TestModel

    async def npc(recorder, name):
        async def earn() -> None:
            setattr(game, name, 1)

        traced = Instrumentation(InstrumentationSettings(tracer_provider=provider))
        with recorder.run(session="s", actor=name):
            await Agent(TestModel(), tools=[earn], capabilities=[traced]).run("go")

    async def play(recorder):
        await asyncio.gather(*(npc(recorder, name) for name in "abc"))

    provider = TracerProvider()
    with gt.record(path, world=gt.watch(game), tracer_provider=provider) as recorder:
        asyncio.run(play(recorder))
    assert [authors(path, f"/{name}") for name in "abc"] == [[["a"]], [["b"]], [["c"]]]


@pytest.mark.parametrize("copies", [False, True])
def test_racing_threads_are_never_blamed_wrongly(path, copies):
    def npc(name):
        for number in range(25):
            with acting(recorder, name):
                state[name] += 1
                state["log"][f"{name}{number}"] = [number]
                time.sleep(0)

    state = dict.fromkeys("abcd", 0) | {"log": {}}
    world = gt.watch(state.copy if copies else state)
    with gt.record(path, world=world) as recorder, ThreadPoolExecutor() as pool:
        list(pool.map(npc, "abcd"))
    report = gt.replay(path)
    assert (report["passed"], report["state"]) == (True, state)
    for name in "abcd":
        assert all(f"{name}.act" in each for each in authors(path, f"/{name}"))
        values = [change["after"] for change in gt.blame(path, f"/{name}")["changes"]]
        assert values == sorted(values)


def test_objects_may_change_during_a_look(path):
    def physics():
        dice = random.Random(1)
        while not done.is_set():
            change_at_random(dice, game, share=True)

    game, done, interval = Thing(things=[]), threading.Event(), sys.getswitchinterval()
    world, thread = gt.watch(game), threading.Thread(target=physics)
    with gt.record(path, world=world) as recorder:
        sys.setswitchinterval(1e-5)
        thread.start()
        try:
            for tick in range(40):
                recorder.observe(tick=tick)
        finally:
            done.set()
            thread.join()
            sys.setswitchinterval(interval)
    report = gt.replay(path)
    assert (report["passed"], exactly(report["state"])) == (True, exactly(world.snapshot()))


def test_a_generator_and_its_reader_are_both_named(path, game):
    def speak(recorder):
        with recorder.run(session="s", actor="bard") as run:
            yield
            with run.tool("act"):
                game.gold += 1

    with gt.record(path, world=gt.watch(game)) as recorder:
        for _ in speak(recorder):
            game.gold += 1
    assert authors(path) == [["bard", ""], ["bard.act"]]


def test_blocks_that_take_turns_in_contexts_of_their_own_are_both_named(path, game):
    with gt.record(path, world=gt.watch(game)) as recorder:
        runs = [recorder.run(session="s", actor=name) for name in "ab"]
        contexts = [contextvars.Context() for _ in runs]
        for run, context in zip(runs, contexts, strict=True):
            context.run(run.__enter__)
        game.gold += 1
        for run, context in reversed(list(zip(runs, contexts, strict=True))):
            context.run(run.__exit__, None, None, None)
    assert authors(path) == [["b", "a"]]


def test_the_watched_function_may_take_a_lock_of_the_games(path, game):
    lock = threading.RLock()

    def state():
        with lock:
            return game

    def npc(name):
        for _ in range(20):
            with recorder.run(session="s", actor=name) as run, lock, run.tool("act"):
                game.gold += 1

    with gt.record(path, world=gt.watch(state)) as recorder:
        threads = [threading.Thread(target=npc, args=name, daemon=True) for name in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(20)
            assert not thread.is_alive()
    assert gt.replay(path)["state"] == {"gold": 60}


def test_a_failed_look_is_a_hole(path, game, caplog):
    with gt.record(path, world=gt.watch(lambda: {"gold": game.gold})) as recorder:
        with acting(recorder, "thief"):
            del game.gold
        recorder.checkpoint(tick=1)
        game.gold = 7
        with acting(recorder, "smith", tick=2):
            game.gold = 8
    assert "failed with AttributeError" in caplog.text
    assert "world.checkpoint" not in kinds_of(path)
    assert not gt.replay(path)["passed"]
    report = gt.blame(path, "/gold")
    assert (report["complete"], authors(path)) == (False, [[""], ["smith.act"]])


def test_the_objects_need_not_exist_when_the_record_opens(path):
    game = Thing()
    with gt.record(path, world=gt.watch(lambda: game.state)) as recorder:
        game.state = {"gold": 0}
        with acting(recorder, "smith"):
            game.state["gold"] = 1
    assert (gt.replay(path)["passed"], authors(path)) == (True, [["smith.act"]])


def test_what_cannot_be_stored_is_left_out_with_one_warning(path, caplog):
    game = Thing(npcs=[Thing(lock=threading.Lock(), hp=1) for _ in range(3)])
    with gt.record(path, world=gt.watch(game)) as recorder:
        game.recorder = recorder
        with acting(recorder, "smith") as game.call:
            game.npcs.append(Thing(lock=threading.Lock()))
    assert gt.replay(path)["state"] == {"npcs": [{"hp": 1}] * 3 + [{}]}
    (warning,) = caplog.messages
    assert "/npcs/0/lock (lock)" in warning
    assert "gt.watch(game, exclude=[...])" in warning


def test_an_applied_mutation_names_the_change_once(path):
    bag = []
    given = [{"op": "add", "path": "/-", "value": "sword"}]
    with gt.record(path, world=gt.watch(bag)) as recorder:
        with acting(recorder, "smith") as call:
            bag.append("sword")
            assert call.mutate("json.patch", given, operation_id="gift", applied=True).committed
            again = call.mutate("json.patch", given, operation_id="gift", applied=True)
            refused = call.mutate("json.patch", given)
        with acting(recorder, "guard"):
            bag.append("rust")
            recorder.mutate("weather", {}, actor="rain", applied=True)
    assert (again.status, refused.status, bag) == ("duplicate", "rejected", ["sword", "rust"])
    assert (gt.replay(path)["state"], gt.replay(path)["passed"]) == (bag, True)
    assert authors(path, "") == [["smith.act"], ["rain", "guard.act"]]
    assert gt.blame(path, "")["changes"][0]["operationId"] == "gift"


def test_loads_rotation_and_appending(path, game):
    for mode in ("create", "append"):
        with gt.record(path, world=gt.watch(game), mode=mode, max_file_bytes=4000) as recorder:
            for tick in range(6):
                with acting(recorder, "smith", tick=tick):
                    game.gold += 1
            game.gold = 100
            recorder.load(tick=0)
            recorder.checkpoint(tick=0, state=game)
    report = gt.replay(path)
    assert (report["passed"], report["applied"], report["state"]) == (True, 12, {"gold": 100})
    assert path.with_name("s.0003.jsonl").exists()
    causes = [change["cause"] for change in gt.blame(path, "/gold")["changes"]]
    assert causes == (["mutation"] * 6 + ["load"]) * 2


def test_a_checkpoint_of_another_state_can_fail(path, game):
    with gt.record(path, world=gt.watch(game)) as recorder:
        recorder.checkpoint(tick=1, state=Thing(gold=0))
        recorder.checkpoint(tick=2, state=Thing(gold=1))
    assert gt.replay(path)["divergence"]["firstBadTick"] == 2


def test_a_patch_too_large_for_a_line_goes_in_pieces(path, monkeypatch):
    monkeypatch.setattr(patches, "MAX_PATCH_BYTES", 300)
    state = {"from": [1] * 50, "to": None}
    with gt.record(path, world=gt.watch(state)) as recorder, acting(recorder, "smith"):
        state.update({"from": [], "to": {"rows": [[1] * 5 for _ in range(40)], "n": 50}})
    *pieces, last = details_of(path, "world.mutation")
    assert len(pieces) > 3
    assert (all(each["continues"] for each in pieces), "continues" in last) == (True, False)
    assert gt.replay(path)["state"] == state
    rule = {"name": "kept", "conserved": 'sum([length("from"), "to".n || `0`])'}
    assert gt.evaluate(path, {"invariants": [rule]})["passed"]


@pytest.mark.slow
def test_a_change_of_many_megabytes_replays(path):
    state = {}
    with gt.record(path, world=gt.watch(state)) as recorder:
        state["map"] = [[0.123456789] * 1000 for _ in range(1100)]
        recorder.checkpoint(tick=1)
    assert gt.replay(path)["checkpointsMatched"] == 1


def test_a_run_in_the_middle_of_a_look_is_not_lost(path, game, monkeypatch):
    """A signal handler may begin one there."""
    from otel_gametrace.recording import watching

    def interrupted(*arguments):
        if next(calls) == 0:
            with acting(recorder, "alarm"):
                game.gold += 1
        return patches.patch_between(*arguments)

    with gt.record(path, world=gt.watch(game)) as recorder:
        calls = itertools.count()
        monkeypatch.setattr(watching, "patch_between", interrupted)
        recorder.observe(tick=1)
    assert authors(path) == [["", "alarm", "alarm.act"]]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "recorder.close(); os._exit(0)"])
def test_a_signal_never_leaves_a_wrong_world(path, ending):
    done = python(
        f"""
        import signal
        def handle(*arguments):
            print(len(state), flush=True) if "close" in {ending!r} else None
            {ending}
        signal.signal(signal.SIGALRM, handle)
        state = []
        with gt.record(sys.argv[1], world=gt.watch(state)) as recorder:
            for number in range(40):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.002 + number / 1e5)
                    while True:
                        state.append([])
                        recorder.observe()
                except KeyboardInterrupt:
                    pass
        print(len(state))
        """,
        path,
    )
    assert gt.replay(path, allow_gaps=True)["state"] == [[]] * int(done.stdout), done.stderr


def test_a_game_that_never_closes_gets_its_last_look(path):
    python("state = [1]\ngt.record(sys.argv[1], world=gt.watch(state))\nstate.append(2)", path)
    assert gt.replay(path)["state"] == [1, 2]


@pytest.mark.parametrize("state", [sys, Thing, None, 5, (1, 2), threading.Lock(), random.Random()])
def test_a_root_that_cannot_be_recorded_is_refused_at_once(state):
    with pytest.raises(TypeError, match="or a function that returns one"):
        gt.watch(state)


@pytest.mark.parametrize("first", [sys, {"gold": 1}])
@pytest.mark.parametrize("later", [sys, None])
def test_a_functions_unreadable_result_is_not_passed_as_known(path, first, later, gametrace):
    game = Thing(state=first)
    world = gt.watch(lambda: game.state)
    with gt.record(path, world=world) as recorder, acting(recorder, "smith"):
        game.state = later
    with pytest.raises(TypeError, match="cannot follow"):
        world.snapshot()
    assert gametrace("replay", path).code != 0
    spec = {"invariants": [{"name": "x", "always": "`true`"}]}
    assert not gt.evaluate(path, spec)["passed"]


def test_a_function_may_return_plain_values(path, game):
    world = gt.watch(lambda: (game.gold, 0))
    with gt.record(path, world=world) as recorder, acting(recorder, "smith"):
        game.gold = 1
    assert (gt.replay(path)["state"], authors(path, "/0")) == ([1, 0], [["smith.act"]])


def test_threads_can_be_looked_at_while_they_end_and_finalizers_run():
    """Python 3.11 freezes or crashes if making another thread's frame begins a collection."""
    program = """
        import gc, threading, time
        from otel_gametrace.stacks import caller_of, current_frames

        class Litter:
            def __init__(self):
                self.cycle = self

            def __del__(self):
                time.sleep(0.001)

        def nap(depth=3):
            return nap(depth - 1) if depth else time.sleep(0.001)

        def litter():
            gc.collect(0)
            gc.disable()
            Litter()
            gc.enable()

        def start_threads():
            while True:
                thread = threading.Thread(target=nap)
                thread.start()
                thread.join()

        for _ in range(3):
            threading.Thread(target=start_threads, daemon=True).start()
        gc.set_threshold(1)
        for _ in range(100):
            litter()
            for frame in current_frames().values():
                litter()
                caller_of(frame)
            assert gc.isenabled()
        os._exit(0)
    """
    assert python(program).returncode == 0
