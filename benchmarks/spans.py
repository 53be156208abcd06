"""Seeded dumps of other people's spans, made of what real frameworks wrote, content and all."""

import random
import re
from itertools import islice
from pathlib import Path

import orjson
from google.protobuf.json_format import MessageToDict

from otel_gametrace.formats.dumps import read_dump
from otel_gametrace.formats.dumps.json_spans import bytes_of

_CORPUS = Path(__file__).parents[1] / "tests" / "corpus" / "frameworks"
# The first has few spans with much on them. Half of the second's spans are nearly empty.
SHAPES = {
    "Pydantic AI": _CORPUS / "pydantic-ai.otlp.jsonl",
    "OpenInference": _CORPUS / "openai-agents-openinference.binpb",
}
_SPANS_PER_LINE = 512  # The SDK's default.
_TIME_DIGITS = 19
_IDS = ("traceId", "spanId", "parentSpanId")
# What changes from one game to the next: times, names, ids, and a number in each piece of content.
_VARYING = re.compile(
    r'((?<=UnixNano":")\d+|blacksmith|save-slot-1|(?<=[A-Z]-)7731|(?<=["_-])[\da-f]{12,32}(?=["\\]))'
)


def write_dump(path, shape, spans, seed=1):
    """OTLP JSON, as the Collector writes it: the framework's game, played again and again."""
    with SHAPES[shape].open("rb") as stream:
        found = read_dump(stream, stream.name, print)
        batches = [MessageToDict(batch, use_integers_for_enums=True) for batch in found]
    game = [span for batch in batches for group in batch["scopeSpans"] for span in group["spans"]]
    for span in game:
        span |= {key: bytes_of(span[key]).hex() for key in _IDS if key in span}
    dice, parts = random.Random(seed), _VARYING.split(orjson.dumps(game).decode())
    played = (span for number in range(spans // len(game)) for span in _again(parts, number, dice))
    with path.open("wb") as stream:
        while some := list(islice(played, _SPANS_PER_LINE)):
            batch = batches[0] | {"scopeSpans": [batches[0]["scopeSpans"][0] | {"spans": some}]}
            stream.write(orjson.dumps({"resourceSpans": [batch]}) + b"\n")
    return path


def _again(parts, number, dice):
    """The game's spans, a little later. Every second one of the `parts` is replaced."""
    new = {"blacksmith": f"villager{dice.randrange(40)}", "save-slot-1": f"save{dice.randrange(4)}"}
    for old in parts[1::2]:
        if old not in new:
            later = len(old) == _TIME_DIGITS and str(int(old) + number * 250_000_000)
            new[old] = later or dice.randbytes(len(old) // 2).hex()
    return orjson.loads("".join(new.get(part, part) for part in parts))
