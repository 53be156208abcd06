"""A game whose model answers at once: `python game.py PATH TURNS`. It records all content.

Each turn is a run with a model call, and a tool call that changes the world.
"""

import sys

import httpx2

import otel_gametrace as gt

ENTRIES_IN_A_TURN = 8
_VILLAGERS = 40
_REMEMBERED_MESSAGES = 6


def _answer(request):
    reply = {"role": "assistant", "content": f"That will be {len(request.content) % 90} gold."}
    usage = {"prompt_tokens": len(request.content) // 4, "completion_tokens": 8}
    return httpx2.Response(200, json={"choices": [{"message": reply}], "usage": usage})


def play(path, turns):
    client = httpx2.Client(base_url="http://localhost/v1", transport=httpx2.MockTransport(_answer))
    memories = {f"villager-{number}": [] for number in range(_VILLAGERS)}
    world = gt.JsonWorld({"gold": dict.fromkeys(memories, 0)})
    options = {"mode": "overwrite", "capture": "all", "max_file_bytes": 2**32}
    with gt.record(path, world=world, **options) as recorder:
        recorder.instrument_models()
        for turn in range(turns):
            memory = memories[actor := f"villager-{turn % _VILLAGERS}"]
            with recorder.run(session="save-1", actor=actor, tick=turn) as run:
                memory.append({"role": "user", "content": f"On day {turn}, what is this worth?"})
                request = {"model": "npc-1", "messages": memory[-_REMEMBERED_MESSAGES:]}
                reply = client.post("/chat/completions", json=request).json()
                memory.append(reply["choices"][0]["message"])
                with run.tool("sell_item", arguments={"day": turn}) as tool:
                    tool.mutate("json.merge", {"gold": {actor: turn}})


if __name__ == "__main__":
    play(sys.argv[1], int(sys.argv[2]))
