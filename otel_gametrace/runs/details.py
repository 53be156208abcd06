"""Builds the details of lifecycle entries, for the Recorder, the bridge and the importers.

`facts.py` reads what this module writes, and docs/format.md defines the keys. An argument that is
None is left out. The order of the keys is fixed, since an imported log must keep its hashes.
"""

from collections.abc import Mapping

from otel_gametrace.runs.facts import ANSWERED_COST, Details

# The `type` of the input of a run that stands for one hooked call, made outside any run.
LONE_CALL = "model.call"
# The `outcome` in the link that a rerun's record has for each call and remembered value.
ANSWERED, DRIFT, MISS = "answered", "drift", "miss"


def known(**values: object) -> Details:
    """The values that are not None."""
    return {key: value for key, value in values.items() if value is not None}


def without(details: Details, *keys: str) -> Details:
    return {key: value for key, value in details.items() if key not in keys}


def run_started(
    type: str | None = None,
    payload: object = None,
    *,
    payload_omitted: bool = False,
    queue_ms: float | None = None,
    preparation_ms: float | None = None,
    session_load_ms: float | None = None,
    labels: Details | None = None,
) -> Details:
    return known(
        type=type,
        payload=payload,
        payloadOmitted=payload_omitted or None,
        queueMilliseconds=queue_ms,
        inputPreparationMilliseconds=preparation_ms,
        sessionLoadMilliseconds=session_load_ms,
        labels=labels,
    )


def run_completed(status: str = "Completed", **more: object) -> Details:
    """For a run that returned, whether or not it succeeded. `more` has stored names."""
    return known(status=status, succeeded=status == "Completed", **more)


def run_failed(exception: str | None, message: object = None, **more: object) -> Details:
    """For a run that an exception ended. `more` has stored names."""
    return known(exception=exception, message=message, **more)


def turn_of(run_id: str | None, turn: int | None) -> Details:
    """What every entry of a model call or a tool call begins with."""
    return known(runId=run_id, turn=turn)


def model_requested(turn: Details, provider: str | None, request: Details | None = None) -> Details:
    return turn | known(provider=provider, modelRequest=request)


def first_token(turn: Details) -> Details:
    return turn | {"streamEvent": "Started"}


def model_ended(
    turn: Details,
    *,
    failed: bool = False,
    provider: str | None = None,
    requested_model: str | None = None,
    response_model: str | None = None,
    response_id: str | None = None,
    stop_reason: str | None = None,
    usage: Details | None = None,
    attempts: Details | None = None,
    result: object = None,
    error_type: str | None = None,
    error: object = None,
    requested_tools: list[str] | None = None,
    response: Details | None = None,
    left_early: bool = False,
    other_host: bool = False,
) -> Details:
    return turn | known(
        provider=provider,
        requestedModel=requested_model,
        responseModel=response_model,
        responseId=response_id,
        stopReason=stop_reason,
        usage=usage,
        providerAttempts=attempts,
        streamEvent="Failed" if failed else "Completed",
        requestedTools=requested_tools,
        result=result,
        response=response,
        errorType=error_type,
        error=error,
        leftEarly=left_early or None,
        otherHost=other_host or None,
    )


def in_a_rerun(reply: Details, link: Details) -> Details:
    """The details of `model_ended` for a call that was given a recorded answer, or found none."""
    is_billed = "usage" in reply or "errorType" not in reply
    usage = reply.get("usage", {}) | {"cost": ANSWERED_COST} if is_billed else None
    return reply | known(usage=usage, rerun=link)


def usage(counts: Mapping[str, int], cost: float | Mapping[str, float] | None = None) -> Details:
    """`counts` has the stored names, but its `inputTokens` still includes the cached tokens.

    Entries count those apart. An input count that is smaller than they are did so already.
    """
    stored: Details = dict(counts)
    if "inputTokens" in stored:
        cached = stored.get("cacheReadTokens", 0) + stored.get("cacheWriteTokens", 0)
        if cached <= stored["inputTokens"]:
            stored["inputTokens"] -= cached
        if "outputTokens" in stored:
            stored["totalTokens"] = stored["inputTokens"] + cached + stored["outputTokens"]
    amounts = (
        {"total": sum(cost.values()), **cost} if isinstance(cost, Mapping) else {"total": cost}
    )
    return stored | {"cost": known(known=cost is not None, **amounts)}


def tool_name(tool: str | None, call_id: str | None) -> Details:
    """What names a tool call, in its own entries and in its mutations."""
    return known(tool=tool, toolCallId=call_id)


def tool_started(call: Details, arguments: object = None) -> Details:
    """`call` has the keys of `turn_of` and `tool_name`."""
    return call | known(arguments=arguments)


def tool_ended(
    call: Details,
    *,
    failed: bool = False,
    category: str | None = None,
    uncertain: bool | None = None,
    result: object = None,
    error_type: str | None = None,
    error: object = None,
    duration_ms: float | None = None,
    action: Details | None = None,
) -> Details:
    return call | known(
        result=result,
        errorType=error_type,
        error=error,
        toolError=failed,
        failureCategory=category,
        outcomeUncertain=uncertain,
        durationMilliseconds=duration_ms,
        action=action,
    )


def mutation(
    operation_id: str, type: str | None, payload: object, status: str | None = None
) -> Details:
    """With a `status`, no outcome follows. The payload is kept even if it is None."""
    return known(operationId=operation_id, status=status, type=type) | {"payload": payload}


def outcome(
    operation_id: str, status: str, error_type: str | None = None, error: object = None
) -> Details:
    return known(operationId=operation_id, status=status, errorType=error_type, error=error)


def duplicate(operation_id: str) -> Details:
    """The policy decision that stands for a mutation whose operation had taken effect before."""
    return {"decision": "suppressed", "reason": "duplicate", "operationId": operation_id}
