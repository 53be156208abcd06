"""Keeps an export slow enough for the backends that drop spans after acknowledging them.

The pace holds for one export, whereas Tempo counts all senders of a tenant together, and a
Collector sends its queue at full speed. Tempo counts what it has dropped in the metric
`tempo_discarded_spans_total`. Its limits are taken from its documentation and source.
"""

import time

# A Collector's `batch` processor merges a faster export past the 4 MiB that Jaeger takes.
DEFAULT_RATE = 8_000_000
# Tempo drops a new trace while 10,000 are live, and a trace is live for up to 10 s after its
# latest span. Both figures leave a margin.
MAX_LIVE_TRACES = 9_000
LIVE_SECONDS = 12.0


class Pacer:
    """`rate` is in bytes a second. With 0 there is no limit, on traces either."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._next_send = 0.0
        # When each trace stops being live.
        self._live_until: dict[str, float] = {}

    def due(self, traces: set[str]) -> float:
        """The time, by `time.monotonic`, from which a request with these traces may be sent."""
        if len(self._live_until) + len(traces) <= MAX_LIVE_TRACES:
            return self._next_send
        others = sorted(end for trace, end in self._live_until.items() if trace not in traces)
        excess = max(0, len(others) + len(traces) - MAX_LIVE_TRACES)
        return max([self._next_send, *others[:excess]])

    def note(self, size: int, traces: set[str], sent_at: float) -> None:
        """Count a request of `size` bytes that has just been answered."""
        if self._rate:
            now = time.monotonic()
            self._next_send = sent_at + size / self._rate
            self._live_until = {trace: end for trace, end in self._live_until.items() if end > now}
            self._live_until |= dict.fromkeys(traces, now + LIVE_SECONDS)
