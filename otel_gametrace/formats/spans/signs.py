"""How a model's or a tool's work looks in a dialect that we do not know.

A sign never makes a call. Where no counted call accounts for it, it makes the totals unknown. Keys
that were withheld count too, so this works on spans that were stored without their content.
"""

import re
from functools import lru_cache

from otel_gametrace.otlp import dialects, foreign
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import MODEL_WORK, TOOL_WORK, UNSEEN_WORK, Details

# An operation that we have not met. It may be a model's work or a tool's.
ANY_WORK = "any"
Signs = dict[str, list[str]]

# These patterns are matched against words, in lower case and with one space on either side of each.
# Games have tokens, models and tools of their own, so no such word is a sign by itself.
_SIDE = "(?:in|out|input|output|prompt|completion|total|generated|cached?|reasoning|billed)"
_COUNT = re.compile(
    rf" {_SIDE} (?:\w+ )?tokens? | tokens? (?:count|usage|used|{_SIDE}) | (?:usage|num|n) tokens "
    r"| usage (?:details|metadata|prompt|completion|input|output) "
    r"| eval count | llm (?:\w+ )*tokens "
)
_MODEL_KEY = re.compile(
    r" (?:request|response|llm|ai|observation) model | finish reasons? "
    r"| (?:llm|gen ai) (?:input|output) |^ (?:llm|ai) (?:prompts?|response) "
    r"|^ llm \w+ (?:usage|choices) $"
    r"| gen ai (?:prompt|completion) (?:\d|$)"
)
_TOOL_KEY = re.compile(
    r" tool (?:call |use |definition |execution )?(?:name|id|input|output|arguments|args|result) "
    r"| tool (?:call|use|parameters) $| function (?:call|invocation) (?:name|id|arguments) "
)
# The tools that a model is offered, or has asked for, are not calls.
_NOT_A_CALL = re.compile(r" (?:choice|messages|tools|available|requested|baggage|association) ")
_MODEL_NAME = re.compile(
    r" (?:llm|openai|open ai|anthropic|gemini|ollama|bedrock|litellm|openrouter) "
    r"| (?:chat|text|create) completions? | generate (?:content|text) | v1 messages "
    r"|^ chat \S* ?\S*\d"
)
_TOOL_NAME = re.compile(
    r" (?:execute|call|run|running|invoke|function|dispatch|handle) tool "
    r"| tool (?:call|use|execution|invocation) |^ tool \w"
)
# Operations that group calls, or do other work than generating text.
_GROUPING = re.compile(r"agent|chain|task|step|cycle|turn|flow|framework|memory|plan|session", re.I)
_NOT_GENERATING = re.compile(r"embed|rerank|retriev", re.IGNORECASE)
_OPERATIONS = (dialects.OPERATION, "openinference.span.kind", "ai.operationId", "llm.request.type")
_KIND_OF_TOOL = re.compile(
    r"(?:^|[\s.:/])(?:(?:execute|function|call|run|invoke)_?)?(?:tool|function)s?(?:_?call|_?use)?"
    r"(?:[\s.:/]|$)",
    re.IGNORECASE,
)
# Words are looked for in this many characters of a text.
_READ = 200
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


def may_be_call(details: Details) -> bool:
    """False for an ignored span, and for embedding and retrieval, which are no model calls."""
    attributes = facts.section(details, "attributes")
    said = dialects.kind_of(attributes)
    said += "".join([str(attributes[key]) for key in _OPERATIONS if key in attributes])
    # An agent may well be called a retriever, so the name decides only if nothing else does.
    text = said or ("embed" if "embed" in str(details.get("name")).lower() else "")
    return not (dialects.is_ignored(attributes) or _NOT_GENERATING.search(text))


def of_span(details: Details, is_run: bool) -> Signs:
    """For a span that is no call. UNSEEN_WORK is a hint that is too weak to doubt counted calls."""
    attributes = facts.section(details, "attributes")
    operation, signs = attributes.get(dialects.OPERATION), Signs()
    # A run, a chain or a step may well name a model or hold a prompt.
    is_group = is_run or _GROUPING.search(str(operation)) is not None
    for key in _keys_of(details):
        if (work := _work_of(key)) and (not is_group or work == TOOL_WORK or _is_count(key)):
            signs.setdefault(work, []).append(key)
    if is_run:
        return signs
    if (work := attributes.get(dialects.LOOKS_LIKE)) in (MODEL_WORK, TOOL_WORK):
        signs.setdefault(work, [key for key in _keys_of(details) if dialects.is_telling(key)])
    name, server = str(details.get("name")), str(attributes.get("server.address", ""))
    names_tool, names_model = _named_work(name[:_READ], server[:_READ])
    if names_tool:
        signs.setdefault(TOOL_WORK, [])
    if names_model:
        signs[UNSEEN_WORK] = []
    if type(operation) is str and not is_group:
        signs[ANY_WORK] = [f"{dialects.OPERATION}={operation}"]
    return signs


def of_counts(details: Details) -> Signs:
    """For a model call whose counts we could not read, or could not make add up."""
    keys = [key for key in _keys_of(details) if _is_count(key)]
    return {MODEL_WORK: keys} if keys else {}


def hides_tool(details: Details) -> bool:
    """Whether a tool span's name may be other than its tool's, which an attribute seems to hold."""
    name = str(details.get("name"))
    is_label = _KIND_OF_TOOL.search(name) or (" " in name and " tool " in _words(name))
    is_label = (
        is_label or dialects.kind_of(facts.section(details, "attributes")) == "tool.execution"
    )
    return bool(is_label) or any(map(_is_tool_name, _keys_of(details)))


@lru_cache(maxsize=4096)
def is_odd_cache(key: str) -> bool:
    """Whether this is a count of cached tokens under a name that we do not read."""
    is_known = any(key in keys for keys in dialects.TOKENS.values())
    return not is_known and _is_count(key) and " cache" in _words(key)


def uncovered(signs: Signs, role: Role) -> Signs:
    """The signs that are left beside a call of this role."""
    covered = (TOOL_WORK,) if role is Role.TOOL else (MODEL_WORK, UNSEEN_WORK)
    return {work: keys for work, keys in signs.items() if work not in (*covered, ANY_WORK)}


def _keys_of(details: Details) -> list[str]:
    withheld = details.get("withheld")
    keys = {
        *facts.section(details, "attributes"),
        *map(str, withheld if type(withheld) is list else ()),
    }
    for event in foreign.items_of(details, "events"):
        keys.update(facts.section(event, "attributes"))
    return sorted(keys)


def _words(text: str) -> str:
    return f" {_BETWEEN_WORDS.sub(' ', text[:_READ]).lower().strip()} "


@lru_cache(maxsize=1024)
def _named_work(name: str, server: str) -> tuple[bool, bool]:
    """Whether a span's name suggests a tool, and whether it or its server suggests a model."""
    words = _words(name)
    return bool(_TOOL_NAME.search(words)), bool(_MODEL_NAME.search(words + _words(server)))


@lru_cache(maxsize=4096)
def _is_tool_name(key: str) -> bool:
    return _words(key).endswith(" tool name ")


@lru_cache(maxsize=4096)
def _is_count(key: str) -> bool:
    return _COUNT.search(words := _words(key)) is not None and " max " not in words


@lru_cache(maxsize=4096)
def _work_of(key: str) -> str | None:
    if _is_count(key) or _MODEL_KEY.search(words := _words(key)):
        return MODEL_WORK
    return TOOL_WORK if _TOOL_KEY.search(words) and not _NOT_A_CALL.search(words) else None
