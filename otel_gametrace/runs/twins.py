"""Counts a model call once though both the gateway and the engine, or its spans, have reported it.

The two share no id, and an engine's times may be only those at which its events arrived. So the
calls of one run are paired in order, first by their token counts. Those that are left are
paired if one of them has no counts, unless they name different models.

This is done only on reading. `export` sends both reports as spans, so a backend counts both.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from otel_gametrace.runs import facts
from otel_gametrace.runs.model import ModelCall, Run

# The `runId` of a call that the gateway has recorded begins with this.
GATEWAY_RUN_ID = "gateway-"

# An engine may count cached tokens in another way, so equal output is enough at the second try.
_COUNTS: tuple[Callable[[facts.Usage], Hashable], ...] = (
    lambda usage: (usage.input_tokens, usage.output_tokens),
    lambda usage: usage.output_tokens,
)


def merge_twins(run: Run) -> None:
    """Keeps the gateway's call of each pair, with what only the engine knew, such as its cost."""
    if len(run.model_calls) < 2 or not (seen := list(filter(_is_gateways, run.model_calls))):
        return
    left = dict.fromkeys(seen)
    reported = [call for call in run.model_calls if call not in left]
    twins: dict[ModelCall | None, ModelCall] = {}
    for counts_of in _COUNTS:
        alike: defaultdict[Hashable, deque[ModelCall]] = defaultdict(deque)
        for call in filter(_has_counts, left):
            alike[counts_of(call.usage)].append(call)
        for call in reported:
            if call not in twins and (same := alike.get(counts_of(call.usage))):
                twins[call] = same.popleft()
                del left[twins[call]]
    # An engine reports the outcome of its last try, while the gateway sees every try.
    for same_outcome in (True, False):
        for call in [call for call in reported if call not in twins]:
            if twin := next((it for it in left if _may_be(call, it, same_outcome)), None):
                twins[call] = twin
                del left[twin]
    for call in filter(twins.__contains__, reported):
        _complete(twins[call], call)
    run.model_calls = [call for call in run.model_calls if call not in twins]
    for tool in run.tool_calls:
        tool.requested_by = twins.get(tool.requested_by, tool.requested_by)


def _is_gateways(call: ModelCall) -> bool:
    run_id = (call.closed or call.first.details()).get("runId")
    return type(run_id) is str and run_id.startswith(GATEWAY_RUN_ID)


def _has_counts(call: ModelCall) -> bool:
    return bool(call.usage.output_tokens)


def _may_be(reported: ModelCall, seen: ModelCall, same_outcome: bool) -> bool:
    # The gateway's call has no usage at all, not even an unknown one, if it was refused.
    was_refused = seen.closed is not None and "usage" not in seen.closed
    if _has_counts(reported) and (_has_counts(seen) or was_refused):
        return False
    if same_outcome and (reported.error is None) != (seen.error is None):
        return False
    shorter, longer = sorted(map(_model_of, (reported, seen)), key=len)
    return shorter in longer


def _model_of(call: ModelCall) -> str:
    """It is read from the entry, since a reader that only adds up usage keeps no names."""
    request = facts.section(call.first.details(), "modelRequest")
    return (facts.text(request.get("model")) or "").lower()


def _complete(call: ModelCall, twin: ModelCall) -> None:
    call.opened = twin.opened | call.opened
    if call.closed is None or twin.closed is None:  # The gateway's reply may yet come.
        return
    ours, theirs = facts.section(call.closed, "usage"), facts.section(twin.closed, "usage")
    usage = dict(ours if _has_counts(call) else theirs or ours)
    if facts.cost_in(theirs) is not None:
        usage["cost"] = theirs["cost"]
    call.closed = twin.closed | call.closed | ({"usage": usage} if usage else {})
