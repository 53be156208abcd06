"""The types of what `verify`, `summarize` and the other functions return. These names are public.

Each is the JSON that the command of the same name prints. None means unknown, and never zero.
"""

from typing import Any, NotRequired, TypedDict

# An object within a result.
Row = dict[str, Any]


class _Many(TypedDict):
    # With `skip_broken`: the `file` and the `problem` of each recording that was left out.
    skipped: NotRequired[list[Row]]
    # With public prices: their package and its version.
    pricedBy: NotRequired[str]


class _Checked(TypedDict):
    passed: bool
    problems: list[str]
    warnings: list[str]


class VerifyResult(_Checked, _Many):
    """For several recordings it has the worst verdict, and `recordings` has each one's own.

    Of a broken record, `entries` and `head` describe the sound part, and `cause` what follows.
    With a public key, `signedThrough` is the last entry up to which it vouches for all, and
    `unsigned` has the others as [first, last] pairs.
    """

    verdict: str
    recordingId: str | None
    entries: int
    head: str | None
    firstBadLine: int | None
    firstBadFile: str | None
    cause: str | None
    against: NotRequired[dict[str, list[list[int]]]]
    # In an erasable record: how many entries' content is "present", "erased" and "missing".
    content: NotRequired[dict[str, int]]
    # These three are there only if a public key was given.
    signed: NotRequired[bool]
    signedThrough: NotRequired[int | None]
    unsigned: NotRequired[list[list[int]]]
    recordings: NotRequired[list["VerifyResult"]]
    file: NotRequired[str]


class _Counts(_Many):
    modelCalls: int
    modelErrors: int
    toolCalls: int
    totalTokens: int | None
    totalCost: float | None
    runs: list[Row]
    warnings: list[str]


class SummaryResult(_Counts):
    """`inputTokens` and `outputTokens` are the model calls'. The totals also have booked usage.

    Here a run is all attempts at one input. `modelCallsWithoutUsage` counts the calls that did not
    fail and have no counts, by which the sums are too low.
    """

    entries: int
    sessions: int
    actors: int
    failedRuns: int
    unfinishedRuns: int
    toolErrors: int
    startedAt: str | None
    endedAt: str | None
    duration: str
    eventKinds: dict[str, int]
    tools: dict[str, int]
    modelCallsWithoutUsage: int
    inputTokens: int | None
    outputTokens: int | None
    rejectedMutations: int
    spans: int
    # By name, if there are any: `count`, `mean`, `minimum`, `maximum` and `unknown`.
    scores: NotRequired[dict[str, Row]]


class PerfResult(_Counts):
    """`runs` has each attempt at an input, and `toolCalls` counts the calls that ended.

    In a run's `latency`, `total` is its time in the queue and its `execution`.
    `timeToFirstResponse` goes from its start to the first token, or to the end of a reply that
    reports none. `modelRequest` and `toolExecution` are sums, which overlapping calls can take past
    `execution`. `frameworkOverhead` is the time that no call or approval covers. A write is
    uncertain if it has no outcome, or if its tool said so. `repeatedMutations` were sent again
    under an id that had taken effect, and are no further write.
    """

    attempts: int
    failedAttempts: int
    unfinishedAttempts: int
    tokensKnown: bool
    knownTokens: int
    costKnown: bool
    knownCost: float
    successfulTools: int
    toolSuccessRate: float
    retryableToolFailures: int
    retryableToolFailureRate: float
    ruleToolFailures: int
    ruleToolFailureRate: float
    timedOutTools: int
    toolTimeoutRate: float
    cancelledTools: int
    toolCancellationRate: float
    worldWrites: int
    uncertainWrites: int
    uncertainWriteRate: float
    duplicateWritesPrevented: int
    repeatedMutations: int
    recoveries: int
    replans: int
    providerRetries: int
    providerFallbacks: int
    routeClassificationFailures: int
    routeFallbacks: int
    exactToolRepeatAdvisories: int
    exactToolRepeatTerminations: int
    failureCategories: dict[str, int]
    percentiles: dict[str, Row | None]
    toolAggregates: list[Row]
    actors: list[Row]
    models: list[Row]
    realtime: list[Row]
    media: list[Row]


class Finding(TypedDict):
    """What one rule found. `runs` has the first of the `runCount` runs that broke it."""

    ruleId: str
    passed: bool
    message: str
    severity: int
    runCount: int
    runs: list[Row]


class EvaluateResult(_Many):
    passed: bool
    findings: list[Finding]
    summary: SummaryResult
    warnings: list[str]


class Figure(TypedDict):
    """`a` and `b` are means over plays. `low` and `high` bound `b - a`, with that `confidence`.

    `verdict` is "higher", "lower" or "unclear". `note` says why it is unclear, if not by chance.
    """

    name: str
    a: float | None
    b: float | None
    low: float | None
    high: float | None
    verdict: str
    confidence: float
    countA: int
    countB: int
    note: str | None


class CompareResult(_Checked, _Many):
    """`a` and `b` each have the `unit` of their plays, and their `count`."""

    a: Row
    b: Row
    pairedBy: str | None
    figures: list[Figure]


class ReplayResult(_Checked):
    """`divergence` is set if a checkpoint did not match, and `secondReplay` with `twice`."""

    recordingId: str | None
    state: Any
    worldHash: str | None
    sequence: int
    tick: int | None
    timelines: list[str]
    applied: int
    rejected: int
    duplicates: int
    inertActions: dict[str, int] | None
    checkpointsMatched: int
    gapCount: int
    gaps: list[Row]
    divergence: Row | None
    secondReplay: Row | None


class BlameResult(TypedDict):
    """`initial` and `value` are left out if the pointer had no value at the start or the end.

    A change has its `tick`, `actorId`, `tool` and `modelCall`, and the values `before` and `after`.
    `complete` is false after a gap. A change has `alsoPossible` if other runs or tool calls than
    its own could have made it. It has `reply` if the model's reply was captured; where one was not,
    `captureAdvice` says what to set. `storedElsewhere` has the pointers of objects that the value
    has held by reference. The changes within those are not listed. A change that a later load undid
    is `abandoned`. A load has `save`: the `sequence` after which the world was as it was loaded,
    and whether that is `certain`. A change with `earliestTick` was made between that and its
    `tick`. If that leaves the value unsure, `unsureWithin` has the range, such as "1..2".
    """

    pointer: str
    tick: int | None
    initial: NotRequired[Any]
    value: NotRequired[Any]
    complete: bool
    changes: list[Row]
    unsureWithin: NotRequired[str]
    storedElsewhere: NotRequired[list[str]]
    captureAdvice: NotRequired[str]
    warnings: list[str]


class ShowResult(_Many):
    """`complete` is false if content of the chosen runs is missing, and so was not searched.

    Each run has `steps`, whose `kind` is prompt, reply, tool or change. `otherChanges` has those
    outside any run, and those of other runs that a chosen actor may have made.
    """

    runs: list[Row]
    otherChanges: list[Row]
    complete: bool
    warnings: list[str]


class DiffResult(_Checked):
    """Worlds are compared at the end of each tick. `divergence` has the first that differs."""

    same: bool
    divergence: Row | None
    a: Row
    b: Row


class RerunResult(_Checked):
    """`answered`, `live` and `unused` count model calls and remembered values.

    `miss` is the changed request that stopped the game, and `drift` has those that were answered
    anyway. `pastEnd` says that the game used every answer and played on, where the recorded one had
    crashed or was cut off. In `divergence`, `a` is the original.
    """

    path: str | None
    answered: int
    live: int
    drift: list[Row]
    unused: int
    stopped: bool
    pastEnd: bool
    miss: Row | None
    divergence: Row | None


class Effect(TypedDict):
    """By its `kind`: a snapshot has a state, a checkpoint a hash, and a mutation the rest."""

    sequence: int
    kind: str
    timelineId: str
    tick: int | None
    reason: NotRequired[str]
    state: NotRequired[Any]
    hash: NotRequired[str]
    actorId: NotRequired[str | None]
    operationId: NotRequired[str]
    type: NotRequired[str]
    payload: NotRequired[Any]
    alsoPossible: NotRequired[list[Row]]
