"""The test program of the Python writer. Those of the C# and Godot clients do the same.

game PATH [MAX_FILE_BYTES]  Plays the scripted game, and closes the record.
values IN OUT               For each value in IN, writes its JSON, a tab and its world hash.
wait PATH                   Waits inside a tool call until PATH.go exists, and never closes.
calls PATH N                Prints the microseconds that it takes to record one tool call.

A client's program also has `mishaps PATH CAPTURE`, which plays broken streams, sentences as the
types of errors, and changes that are reported in threes while the record rotates.
"""

import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import otel_gametrace as gt
from otel_gametrace.journal.values import dump_value

ACTORS = ["smith", "bard", "guard"]


def game(path, max_file_bytes=2**28):
    """Twelve turns. A client's program keeps the state itself, and reports each change."""
    state = {
        "player": {"id": 76561198000000001, "name": 'Zoë "🐉"\n', "gold": 100, "bag": []},
        "smith": {"gold": 0, "mood": 0.0},
        "bard": {"gold": 0, "mood": 0.0},
        "guard": {"gold": 0, "mood": 0.0},
        "weather": "clear",
    }
    world = gt.JsonWorld(state)
    with gt.record(
        path,
        world=world,
        service="scripted-game",
        capture="all",
        labels={"player": "p-42", "seed": 7},
        max_file_bytes=int(max_file_bytes),
    ) as recorder:
        for number in range(12):
            turn(recorder, world, number)
            if number % 4 == 3:
                recorder.checkpoint(tick=100 + number)
        recorder.mutate("json.merge", {"weather": "rain"}, actor="sky", tick=112)
        recorder.score("gold_left", world.state["player"]["gold"], session="save-1", tick=112)
        recorder.checkpoint(tick=112, keep_state=True)


def turn(recorder, world, number):
    actor = ACTORS[number % 3]
    with recorder.run(
        session="save-1",
        actor=actor,
        input_id=f"in-{number}",
        tick=100 + number,
        labels={"prompt": "v2"},
    ) as run:
        messages = [{"role": "user", "content": f"Offer {number}?"}]
        with run.model_call(provider="openai", model="gpt-5", messages=messages) as call:
            if number == 5:
                call.fail("Timeout")
            else:
                call.first_token()
                call.usage(
                    input_tokens=100 + number, cache_read_tokens=64, output_tokens=20, cost=0.125
                )
                call.response(result=f"Deal {number}.", requested_tools=["sell"])
        if number == 5:
            run.fail("Timeout")
            return
        with run.tool("sell", call_id=f"call-{number}", arguments={"price": number}) as tool:
            if number == 7:
                tool.fail("RuleRejected")
            else:
                player, seller = world.state["player"], world.state[actor]
                patch = [
                    {"op": "replace", "path": "/player/gold", "value": player["gold"] - number},
                    {"op": "replace", "path": f"/{actor}/gold", "value": seller["gold"] + number},
                    {"op": "replace", "path": f"/{actor}/mood", "value": number / 7},
                    {"op": "add", "path": "/player/bag/-", "value": f"item-{number}"},
                ]
                tool.mutate("json.patch", patch, operation_id=f"sale-{number}")
                tool.result("sold")
        run.event("quest.offered", {"quest": number})
        run.score("polite", number % 2)


def values(source, target):
    with open(target, "wb") as out:
        for line in Path(source).read_text().splitlines():
            value = from_tokens(iter(line.split()))
            out.write(b"%b\t%b\n" % (dump_value(value), gt.world_hash(value).encode()))


def from_tokens(tokens):
    """Reads a value in prefix notation, which takes no JSON parser and loses no bit."""
    token = next(tokens)
    match token[0], token[1:]:
        case "i", digits:
            return int(digits)
        case "d", bits:
            return struct.unpack(">d", bytes.fromhex(bits))[0]
        case "s", points:
            return "".join(chr(int(point, 16)) for point in points.split(",") if point)
        case "l", count:
            return [from_tokens(tokens) for _ in range(int(count))]
        case "o", count:
            return {from_tokens(tokens): from_tokens(tokens) for _ in range(int(count))}
    return {"n": None, "t": True, "f": False}[token]


def to_tokens(value):
    match value:
        case None | bool():
            return {None: "n", True: "t", False: "f"}[value]
        case int():
            return f"i{value}"
        case float():
            return "d" + struct.pack(">d", value).hex()
        case str():
            return "s" + ",".join(f"{ord(character):x}" for character in value)
        case list():
            return " ".join([f"l{len(value)}", *map(to_tokens, value)])
    return " ".join([f"o{len(value)}", *(to_tokens(it) for pair in value.items() for it in pair)])


def wait(path):
    with suppress(gt.WriteError):  # Another writer has the record.
        recorder = gt.record(path, mode="append")
        with recorder.run(session="s", actor="bard"):
            pass
        with recorder.run(session="s", actor="smith") as run, run.tool("forge"):
            print("ready", flush=True)
            while not Path(f"{path}.go").exists():
                time.sleep(0.02)


def calls(path, count):
    with gt.record(path) as recorder, recorder.run(session="s", actor="smith") as run:
        for _ in range(2):  # The first round is the warm-up.
            began = time.perf_counter()
            for _ in range(int(count)):
                with run.tool("forge"):
                    pass
        print((time.perf_counter() - began) / int(count) * 1e6)


if __name__ == "__main__":
    {"game": game, "values": values, "wait": wait, "calls": calls}[sys.argv[1]](*sys.argv[2:])
