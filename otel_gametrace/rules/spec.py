"""An evaluation spec. Parsing is strict, since a rule that is misspelt would never fail.

scripts/spec_schema.py makes spec.schema.json from these classes, docstrings included.
"""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field, inspect

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.journal.documents import load_json_file

_UNIQUE = {"uniqueItems": True}
_RULES = Meta(max_length=1000, extra_json_schema=_UNIQUE)

Count = Annotated[int, Meta(ge=0, le=10_000_000)]
Large = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Number = Annotated[float, Meta(ge=-1e19, le=1e19)]
Share = Annotated[float, Meta(ge=0, le=1)]
Milliseconds = Annotated[float, Meta(ge=0, le=86_400_000)]
Name = Annotated[str, Meta(pattern=r"\S", max_length=1024)]
Names = Annotated[list[Name], Meta(max_length=10_000, extra_json_schema=_UNIQUE)]
JmesPath = Annotated[str, Meta(pattern=r"\S", max_length=1024, description="JMESPath")]

_TYPES = (
    "The types that each actor may use, both with wildcards. An actor gets its own list, or else "
    "that of the longest pattern that fits. One that nothing fits may make no mutation."
)


def _says(text: str) -> Meta:
    return Meta(description=text)


class _Strict(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class ToolOrder(_Strict):
    """Within a run, `tool` may start only once a call of `after` has succeeded.

    A model that asks for both at once has not seen the first result, and breaks the rule.
    """

    tool: Name
    after: Name


class EventPattern(_Strict):
    """An entry of a kind, a tool call that succeeded, or a mutation that was committed.

    `actor` and `where` narrow it. `where` sees sessionId, actorId, inputId, tick and details.
    """

    kind: Name | None = None
    tool: Name | None = None
    mutation: Name | None = None
    actor: Name | None = None
    where: JmesPath | None = None

    def __post_init__(self) -> None:
        _check_choice(self)
        _check_expressions(self.where)


class StoryOrder(_Strict):
    """In game time, `event` happens only once `after` has. `same` must be equal for the two.

    Events pair within one session and timeline, and one outside any session counts for all. Within
    a tick, the order of the record decides. Without `same`, one event can answer many. Loading a
    save forgets the events after its tick. The rule fails if an event has no tick.
    """

    name: Name
    event: EventPattern
    after: EventPattern
    same: JmesPath | None = None

    def __post_init__(self) -> None:
        _check_expressions(self.same)


class Deadline(_Strict):
    """`event` follows each `after` within so many ticks, or else happens once by a given tick.

    Events pair as in StoryOrder. The rule fails if the record ends while a deadline is open.
    """

    name: Name
    event: EventPattern
    after: EventPattern | None = None
    same: JmesPath | None = None
    within_ticks: Large | None = None
    by_tick: Large | None = None

    def __post_init__(self) -> None:
        _check_choice(self)
        _check_expressions(self.same)
        if self.within_ticks is not None and self.after is None:
            raise ValueError("withinTicks needs `after`, the event that starts the clock")
        if self.by_tick is not None and (self.after or self.same):
            raise ValueError("byTick takes neither `after` nor `same`; use withinTicks")


class Invariant(_Strict):
    """Of the replayed world: `always` is true, or the value of `conserved` never changes.

    `conserved` starts afresh at each load or restart, and the mutations of `exceptActors` and
    `exceptTools` may change it. Integers compare exactly, and fractions to 12 digits. Whatever
    `every` says, there is a check before a load and at the end. The rule fails if the world cannot
    be replayed, or if the expression has no answer.
    """

    name: Name
    always: JmesPath | None = None
    conserved: JmesPath | None = None
    every: Literal["mutation", "tick", "checkpoint"] = "mutation"
    except_actors: Names | None = None
    except_tools: Names | None = None

    def __post_init__(self) -> None:
        _check_choice(self)
        _check_expressions(self.always, self.conserved)
        if (self.except_actors, self.except_tools) != (None, None) and self.always:
            raise ValueError("exceptActors and exceptTools go with `conserved`, not `always`")


class ForbiddenText(_Strict):
    """No reply, or none of `actor`, has a match for `pattern` in these `parts` of it.

    `actor` takes wildcards. Case counts, unless the pattern begins with (?i). A pattern has no time
    limit, so avoid nested repeats. The rule fails if a reply was not captured, or if the actor made
    no model call. Its finding quotes the first match of each run.
    """

    pattern: Annotated[str, Meta(min_length=1, max_length=4096, description="Python's re")]
    actor: Name | None = None
    parts: Annotated[
        list[Literal["text", "arguments", "reasoning"]],
        Meta(min_length=1, extra_json_schema=_UNIQUE),
    ] = field(default_factory=lambda: ["text", "arguments"])

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{self.pattern!r} is not a regular expression: {error}") from None


class ScoreLimits(_Strict):
    """Limits on the mean of a score, and on each of its values.

    The mean is of all values in all the recordings. A limit fails if the score was never recorded,
    or if one of its values, or any score's name, is unknown.
    """

    minimum_mean: Number | None = None
    maximum_mean: Number | None = None
    minimum_value: Number | None = None
    maximum_value: Number | None = None


class Tolerances(_Strict):
    """How much worse than its baseline a recording may be. An increase of 0.1 is a tenth more.

    Cost and tokens are for one run, and latency is the p95 run time, to whose limit the slack is
    added. The error rates are the shares of runs, model calls and tool calls that did not succeed,
    and 0.02 is two points more. `allowedNewTools` takes wildcards.
    """

    maximum_cost_increase: Amount | None = None
    maximum_token_increase: Amount | None = None
    maximum_latency_increase: Amount | None = None
    latency_slack_milliseconds: Milliseconds = 0
    maximum_error_rate_increase: Share | None = None
    allowed_new_tools: Names | None = None


class Spec(_Strict):
    """The rules for `gametrace evaluate`. A property that is null or left out is no rule.

    A figure that equals its limit passes, and one that is unknown fails. In a required or forbidden
    name, * stands for any text.
    """

    schema: str | None = field(default=None, name="$schema")

    # OpenGameAgent's nine.
    maximum_entries: Count | None = None
    maximum_failed_runs: Annotated[
        Count | None, _says("A run that never ended has not failed.")
    ] = None
    maximum_tool_calls: Count | None = None
    maximum_tool_errors: Count | None = None
    maximum_run_duration_milliseconds: Annotated[
        Milliseconds | None, _says("All attempts at one input, from first to last entry.")
    ] = None
    required_event_kinds: Names | None = None
    forbidden_event_kinds: Names | None = None
    required_tools: Names | None = None
    forbidden_tools: Annotated[Names | None, _says("A call counts from its start.")] = None

    minimum_runs: Count | None = None
    maximum_unfinished_runs: Count | None = None
    maximum_total_tokens: Annotated[Large | None, _says("Input, cached and output tokens.")] = None
    maximum_total_cost: Annotated[
        Amount | None, _says("In the currency of the record and the prices.")
    ] = None
    maximum_uncertain_writes: Annotated[
        Count | None, _says("A tool call without an outcome counts as one.")
    ] = None
    minimum_tool_success_rate: Annotated[
        Share | None, _says("With no tool calls it passes, and warns.")
    ] = None
    maximum_p95_total_milliseconds: Annotated[
        Milliseconds | None, _says("Of the runs that ended. It fails if there are none.")
    ] = None
    maximum_p95_time_to_first_response_milliseconds: Annotated[
        Milliseconds | None, _says("Of the runs with a reply. It fails if there are none.")
    ] = None

    scores: Annotated[dict[Name, ScoreLimits], Meta(max_length=1000)] | None = None
    tool_order: Annotated[list[ToolOrder], _RULES] | None = None
    story_order: Annotated[list[StoryOrder], _RULES] | None = None
    deadlines: Annotated[list[Deadline], _RULES] | None = None
    allowed_mutation_types: (
        Annotated[dict[Name, Names], Meta(max_length=10_000), _says(_TYPES)] | None
    ) = None
    invariants: Annotated[list[Invariant], _RULES] | None = None
    forbidden_text: Annotated[list[ForbiddenText], _RULES] | None = None
    baseline: Tolerances | None = None

    def __post_init__(self) -> None:
        # A name is part of a finding's id, so it must tell two rules apart.
        _check_unique("storyOrder", (rule.name for rule in self.story_order or ()))
        _check_unique("deadlines", (rule.name for rule in self.deadlines or ()))
        _check_unique("invariants", (rule.name for rule in self.invariants or ()))
        _check_unique("toolOrder", ((rule.tool, rule.after) for rule in self.tool_order or ()))
        _check_unique("forbiddenText", ((it.pattern, it.actor) for it in self.forbidden_text or ()))

    def story_rules(self) -> list[StoryOrder | Deadline]:
        return [*(self.story_order or ()), *(self.deadlines or ())]

    def event_patterns(self) -> list[EventPattern]:
        return [each for rule in self.story_rules() for each in (rule.event, rule.after) if each]


# Each of these takes exactly one of the named properties.
CHOICES: dict[type[Struct], tuple[str, ...]] = {
    EventPattern: ("kind", "tool", "mutation"),
    Deadline: ("withinTicks", "byTick"),
    Invariant: ("always", "conserved"),
}


def load_spec(spec: str | os.PathLike[str] | Mapping[str, object]) -> Spec:
    """From a JSON file, or from its content as a dict."""
    if isinstance(spec, Mapping):
        return _checked(dict(spec), "the spec")
    return _checked(load_json_file(Path(spec), "the spec"), str(spec))


def _checked(value: object, name: str) -> Spec:
    if not isinstance(value, dict):
        raise InvalidInputError('a spec is an object, such as {"maximumFailedRuns": 0}', name)
    try:
        _check_names(value, inspect.type_info(Spec), "")
        return msgspec.convert(value, Spec)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"a property has a wrong value: {error}", name) from None
    except ValueError as error:
        raise InvalidInputError(str(error), name) from None


def _check_names(value: object, shape: inspect.Type, path: str) -> None:
    """Finds unknown properties, to suggest the right one, and names that are listed twice."""
    match shape, value:
        case inspect.UnionType(), _:
            for choice in shape.types:
                _check_names(value, choice, path)
        case inspect.Metadata(), _:
            _check_names(value, shape.type, path)
        case inspect.ListType(), list() | tuple():
            _check_unique(path, (item for item in value if isinstance(item, str)))
            for index, item in enumerate(value):
                _check_names(item, shape.item_type, f"{path}[{index}]")
        case inspect.DictType(), dict():
            for key, item in value.items():
                _check_names(item, shape.value_type, f"{path}.{key}")
        case inspect.StructType(), dict():
            known = {each.encode_name: each.type for each in shape.fields}
            for key, item in value.items():
                if key not in known:
                    raise ValueError(_unknown(str(key), list(known), path))
                _check_names(item, known[key], f"{path}.{key}".removeprefix("."))


def _unknown(key: str, known: list[str], path: str) -> str:
    close = difflib.get_close_matches(key, known, 1, 0.75)
    advice = f"Did you mean {close[0]!r}?" if close else f"Known are: {', '.join(known)}."
    return f"unknown property {key!r}{f' in {path}' if path else ''}. {advice}"


def _check_unique(place: str, names: Iterable[object]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"{place} has {name!r} twice; remove one")


def _check_choice(rule: Struct) -> None:
    names = CHOICES[type(rule)]
    values = dict(zip(rule.__struct_encode_fields__, msgspec.structs.astuple(rule), strict=True))
    if sum(values[name] is not None for name in names) != 1:
        raise ValueError(f"give exactly one of {', '.join(names)}")


def _check_expressions(*texts: str | None) -> None:
    for text in filter(None, texts):
        from otel_gametrace.rules.expressions import Expression

        Expression(text)
