"""Warnings about names in a spec. A rule about a misspelt name would pass for ever."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.query.summary import TOOL_NAMES
from otel_gametrace.rules.findings import Evidence, Notes, RuleWatcher
from otel_gametrace.rules.spec import Spec
from otel_gametrace.runs.model import Part, WorldChange

KIND, TOOL, ACTOR, MUTATION = "event kind", "tool", "actor", "mutation type"

# Right as they stand, whether or not they occur: ours, and those that only OpenGameAgent writes.
_STANDARD = {
    KIND: {
        *(value for name, value in vars(kinds).items() if name.isupper() and type(value) is str),
        *("kernel.runstarted", "kernel.runended", "kernel.turnstarted", "kernel.turnended"),
        "images.projected",
    },
    MUTATION: {"json.patch", "json.merge"},
}
_SIMILARITY = 0.8
# A fuzzy search costs the product of the two lists' lengths. Past this, only case and
# punctuation are compared.
_MAX_COMPARISONS = 200_000


class NameWatcher(RuleWatcher):
    def __init__(self, notes: Notes, names: defaultdict[str, set[str]]) -> None:
        super().__init__(notes)
        self._actors, self._types = names[ACTOR], names[MUTATION]

    def entry(self, entry: Entry, owner: Part | None) -> None:
        if entry.actor_id is not None:
            self._actors.add(entry.actor_id)
        if entry.kind == kinds.MUTATION and isinstance(owner, WorldChange):
            self._types.update(filter(None, [owner.fact("type")]))


def warnings(spec: Spec, evidence: Evidence) -> Iterator[str]:
    summary, named = evidence.summary, _named_in(spec)
    seen = {KIND: summary.event_kinds, TOOL: summary.tools, **evidence.names}
    for noun, names in named.items():
        right = {*seen.get(noun, ()), *_STANDARD.get(noun, ())}
        unseen = [name for name in names if name not in right and "*" not in name]
        for name, meant in likely_meant(unseen, right):
            yield f"The {noun} '{name}' never occurs. Did you mean '{meant}'?"
    for name in named[KIND]:
        if name.startswith(kinds.BOOKKEEPING):
            yield f"Entries such as '{name}' count in no figure. `gametrace verify` checks them."
    for name in sorted({*(spec.required_tools or ())} & {*(spec.forbidden_tools or ())}):
        yield f"The tool '{name}' is both required and forbidden."
    nameless = summary.tool_calls - summary.tools.total()
    if spec.forbidden_tools and nameless and TOOL_NAMES not in summary.unknown:
        yield f"Tool calls without a name: {nameless}. forbiddenTools cannot see them."


def _named_in(spec: Spec) -> dict[str, dict[str, None]]:
    tools: list[str | None] = [*(spec.required_tools or ()), *(spec.forbidden_tools or ())]
    events: list[str | None] = [*(spec.required_event_kinds or ())]
    events += spec.forbidden_event_kinds or ()
    allowed = spec.allowed_mutation_types or {}
    actors: list[str | None] = [*allowed]
    types: list[str | None] = [each for listed in allowed.values() for each in listed]
    actors += (rule.actor for rule in spec.forbidden_text or ())
    for order in spec.tool_order or ():
        tools += order.tool, order.after
    for pattern in spec.event_patterns():
        tools.append(pattern.tool)
        events.append(pattern.kind)
        actors.append(pattern.actor)
        types.append(pattern.mutation)
    for invariant in spec.invariants or ():
        tools += invariant.except_tools or ()
        actors += invariant.except_actors or ()
    named = {KIND: events, TOOL: tools, ACTOR: actors, MUTATION: types}
    return {noun: dict.fromkeys(filter(None, names)) for noun, names in named.items()}


def likely_meant(unseen: list[str], right: Collection[str]) -> Iterator[tuple[str, str]]:
    by_normalized = {_normalize(name): name for name in sorted(right)}
    fuzzy = len(unseen) * len(right) <= _MAX_COMPARISONS
    for name in unseen:
        if (normalized := _normalize(name)) in by_normalized:
            yield name, by_normalized[normalized]
        elif fuzzy and (longer := sorted(each for each in right if _has_prefix(each, name))):
            yield name, longer[0]
        elif fuzzy:
            for close in difflib.get_close_matches(normalized, by_normalized, 1, _SIMILARITY):
                if _letters(close) != _letters(normalized):
                    yield name, by_normalized[close]


def _has_prefix(seen: str, name: str) -> bool:
    """Semantic Kernel and MCP clients put a plugin's or a server's name before a tool's."""
    return seen.endswith(name) and seen.removesuffix(name).endswith(("-", "__", "/"))


def _normalize(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def _letters(normalized: str) -> str:
    """guard7 is no slip for guard8."""
    return "".join(filter(str.isalpha, normalized))
