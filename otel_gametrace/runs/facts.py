"""What the details of lifecycle entries mean. Anything missing or mistyped is unknown."""

import math
import re
from typing import Any

from msgspec import Struct

from otel_gametrace.journal import kinds

Details = dict[str, Any]

# Sources with ways of their own. CoreAI stamps an entry when it flushes it, so the gap between two
# entries says nothing about the work.
COREAI = "coreai"
OPENGAMEAGENT = "opengameagent"

# A run's ledger lacks the calls that only spans saw. Its reader then replaces it with this key,
# which holds the tokens and cost that the game booked beside its calls.
BESIDE_CALLS = "usageBesideCalls"

# The cost of a call that a rerun has answered from a record.
ANSWERED_COST = {"known": True, "total": 0, "answered": True}

# The `work` of an `otel.unread` entry: what spans show, and no counted call accounts for. UNSEEN is
# an agent's work of which there is no model's span at all.
MODEL_WORK, TOOL_WORK, UNSEEN_WORK = "model", "tool", "unseen"

_TOOL_STOP = re.compile(r"(?:tool|function).?(?:calls?|use)", re.IGNORECASE)


class Usage(Struct, gc=False):
    """Counted as the GenAI conventions do: `input_tokens` includes the cached ones."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None


def text(value: object) -> str | None:
    return value if type(value) is str else None


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def number(value: object) -> float | None:
    if type(value) is int:
        return value if abs(value) < 2**63 else None
    return value if type(value) is float and math.isfinite(value) else None


def amount(value: object) -> float | None:
    """A duration or a cost: not below 0, and not so large that a sum of them could overflow."""
    return value if (type(value) is float or type(value) is int) and 0 <= value < 2**63 else None


def score(value: object) -> float | None:
    """A truth value as 1 or 0, or a number that is not so large that a sum could overflow."""
    if type(value) is bool:
        return int(value)
    return value if (type(value) is float or type(value) is int) and abs(value) < 2**63 else None


def labels_in(details: Details) -> Details:
    """The labels in a header or in a run's first entry: text, numbers and truth values."""
    stored = section(details, "labels")
    return {key: it for key, it in stored.items() if type(it) in (str, int, float, bool)}


def section(details: Details, *path: str) -> Details:
    """A nested object, or an empty one."""
    for key in path:
        inner = details.get(key)
        details = inner if type(inner) is dict else {}
    return details


def objects_in(value: object) -> list[Details]:
    """The items of a list that are objects. Any other value has none."""
    return [each for each in value if type(each) is dict] if type(value) is list else []


def usage_of(details: Details) -> Usage:
    if type(stored := details.get("usage")) is not dict:
        return Usage()
    fresh, output = count(stored.get("inputTokens")), count(stored.get("outputTokens"))
    read, written = count(stored.get("cacheReadTokens")), count(stored.get("cacheWriteTokens"))
    reasoning = count(stored.get("reasoningTokens"))
    if fresh is not None:
        fresh += (read or 0) + (written or 0)
    return Usage(fresh, output, read, written, reasoning, cost_in(stored))


def cost_in(usage: Details) -> float | None:
    cost = usage.get("cost")
    return amount(cost.get("total")) if type(cost) is dict and cost.get("known") is True else None


def is_reply(details: Details) -> bool:
    """Message entries also stand for the user's words and for tool results; only replies stream."""
    return details.get("streamEvent") is not None


def requested_tools(reply: Details) -> list[str | None]:
    """The tools that a reply asks for. None stands for those that it does not name."""
    if type(names := reply.get("requestedTools")) is list:
        return list(map(text, names))
    reason = reply.get("stopReason")
    return [None] if type(reason) is str and _TOOL_STOP.fullmatch(reason) else []


def model_error(details: Details) -> str | None:
    """The kind of failure that a reply's end reports."""
    if details.get("streamEvent") != "Failed":
        return None
    return text(details.get("errorType")) or "ProviderError"


def tool_error(details: Details) -> str | None:
    if details.get("toolError") is not True:
        return None
    return text(details.get("errorType")) or text(details.get("failureCategory")) or "Unspecified"


def run_error(kind: str, details: Details) -> str | None:
    """The failure that one entry of a run reports."""
    if kind == kinds.RUN_FAILED:
        return text(details.get("exception")) or "Failed"
    if kind == kinds.RUN_FAULTED or (
        kind == kinds.RUN_COMPLETED and details.get("succeeded") is not True
    ):
        return text(details.get("status")) or "Unknown"
    return None
