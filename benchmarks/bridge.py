"""The bridge's spans a second, beside the real Collector writing the same spans to a file.

The bridge filters, chains, indexes and fsyncs before it acknowledges. The Collector does none of
that, so it is a ceiling and not a rival.
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.support.bridge import EXPORT, Bridge, spans_request
from tests.support.peers import CONFIGS, Collector, wait_until

_SPANS_PER_REQUEST = 512  # The SDK's default.
_SENDERS = 4


def spans_per_second(requests=100, rounds=9):
    """The medians of interleaved rounds, over gRPC. Needs `scripts/build-peers.sh otelcol`."""
    spans = requests * _SPANS_PER_REQUEST
    bodies = [
        spans_request(range(first, first + _SPANS_PER_REQUEST))
        for first in range(1, spans, _SPANS_PER_REQUEST)
    ]
    pairs = [(_to_bridge(bodies, spans), _to_collector(bodies)) for _ in range(rounds)]
    return {
        "bridge": spans / statistics.median(ours for ours, _ in pairs),
        "collector": spans / statistics.median(theirs for _, theirs in pairs),
        "ratio": statistics.median(theirs / ours for ours, theirs in pairs),
    }


def _to_bridge(bodies, spans):
    with tempfile.TemporaryDirectory() as folder, Bridge(Path(folder, "b.jsonl")) as bridge:
        seconds = _send(bridge.grpc_address, bodies)
        if (stored := bridge.health()["spans"]) != spans:
            raise AssertionError(f"the bridge stored {stored} of {spans} spans")
    return seconds


def _to_collector(bodies):
    with Collector(config=CONFIGS / "dump.yaml") as collector:
        seconds = _send(collector.grpc_address, bodies)
        wait_until(lambda: collector.dump.read_bytes().count(b"\n") == len(bodies), "the dump")
    return seconds


def _send(address, bodies):
    """Returns the seconds until the last request was acknowledged."""
    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(_SENDERS) as pool:
        export = channel.unary_unary(EXPORT)
        export(b"")  # Connects.
        started = time.perf_counter()
        list(pool.map(export, bodies))
        return time.perf_counter() - started


if __name__ == "__main__":
    print(spans_per_second())
