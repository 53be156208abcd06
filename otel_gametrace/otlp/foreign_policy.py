"""What is stored of other people's spans: numbers and booleans, and text by an allow-list.

A list of what to leave out would not do. Content also hides in status messages, exception events
and request parameters, under names that change with each release.

Beside attributes, `keep` takes "status.message", "span.name", and "event.name" for the names of
events that are free text.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from otel_gametrace.content.capture import ARGUMENTS, EXCEPTIONS, INPUTS, RESULTS, CapturePolicy
from otel_gametrace.content.redaction import is_secret_name
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.journal.values import dump_value, load_value
from otel_gametrace.otlp import conventions, dialects

STATUS_MESSAGE = "status.message"
EVENT_NAME = "event.name"
SPAN_NAME = "span.name"
MAX_NAME_CHARACTERS = 1024
# A credential may reach past the end of what is kept, so more of a name than that is searched.
_SEARCHED = 2 * MAX_NAME_CHARACTERS
# A position or a colour is a fact. A longer list of numbers may be an embedding, or token ids.
MAX_NUMBERS = 16
_LISTED_KEYS = 50

_ALLOWED = (
    *dialects.ROLES,
    *dialects.SESSION,
    *dialects.AGENT,
    *dialects.PROVIDER,
    *dialects.REQUESTED_MODEL,
    *dialects.RESPONSE_MODEL,
    *dialects.RESPONSE_ID,
    *dialects.STOP_REASON,
    *dialects.TOOL,
    *dialects.TOOL_CALL_ID,
    *dialects.FAILED,
    *"""gametrace.* error.type exception.type exception.escaped
    gen_ai.agent.id gen_ai.workflow.name gen_ai.tool.type gen_ai.tool.status gen_ai.output.type
    service.name service.namespace service.version service.instance.id telemetry.*
    deployment.environment deployment.environment.name server.address
    http.request.method http.method http.route url.scheme rpc.system rpc.service rpc.method
    db.system db.system.name db.operation.name messaging.system""".split(),  # noqa: SIM905
)
# These are the record itself, or a mutation's effect: not a byte of them may change.
_VERBATIM = (conventions.MUTATION_PAYLOAD, conventions.LINE_TEXT)
# Counts that some exporters write as text.
_NUMERIC = frozenset().union(dialects.COST, dialects.TOTAL_TOKENS, *dialects.TOKENS.values())

# An event's attribute is also looked up as "event name/key".
_CONTENT = {
    INPUTS: """gametrace.input.payload gen_ai.input.messages gen_ai.system_instructions
        gen_ai.prompt gen_ai.prompt.* gen_ai.task.input gen_ai.tool.definitions gen_ai.*.message/*
        input.value llm.input_messages.* llm.prompts* llm.prompt_template.* llm.tools.*
        llm.request.functions.* llm.invocation_parameters ai.prompt ai.prompt.*
        traceloop.entity.input model_request_parameters pydantic_ai.all_messages
        pydantic_ai.instructions gcp.vertex.agent.llm_request gametrace.request
        langfuse.observation.input mlflow.spanInputs lk.chat_ctx lk.user_input user_prompt""",
    ARGUMENTS: """gen_ai.tool.call.arguments ai.toolCall.args tool_arguments
        gcp.vertex.agent.tool_call_args lk.function_tool.arguments spring.ai.tool.call.arguments""",
    RESULTS: """gametrace.reply gen_ai.output.messages gen_ai.tool.call.result gen_ai.completion
        gen_ai.completion.* gen_ai.task.output gen_ai.choice/* output.value llm.output_messages.*
        ai.response.text ai.response.object ai.response.toolCalls ai.toolCall.result
        traceloop.entity.output final_result tool_response gcp.vertex.agent.llm_response
        gcp.vertex.agent.tool_response langfuse.observation.output mlflow.spanOutputs
        lk.response.text lk.function_tool.output spring.ai.tool.call.result""",
    EXCEPTIONS: f"{STATUS_MESSAGE} exception.message exception.stacktrace error.message",
}

_NUMBER_TYPES = {int, float, bool}
_NUMBER_TEXT = re.compile(r"\d{1,18}(?:\.\d{1,18})?", re.ASCII)
_SCORE_TEXT = re.compile(
    rf"true|false|-?{_NUMBER_TEXT.pattern}(?:e-\d+)?", re.ASCII | re.IGNORECASE
)
_INDEX = re.compile(r"(?<=\.)\d+(?:\..*)?$")
# Logging bridges put the whole message in an event's name.
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.]{0,99}", re.ASCII)
_WORD = re.compile(r"""['"(]?[^\W\d_]+(?:'[a-z]+)?['")]?[.,:;!?]*(?:\.task)?""")
# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef]")

# Gives a value as it may be stored, or None. Where there is no rule, nothing is stored.
_Rule = Callable[[Any], Any] | None


class SpanPolicy:
    """`capture` names classes of content. `keep` names attributes, and may use * and commas.

    With `redact=False`, credentials are left in what is stored.
    """

    def __init__(
        self,
        capture: str | Iterable[str] | None = None,
        keep: str | Iterable[str] | None = None,
        redact: bool = True,
    ) -> None:
        self.capture = CapturePolicy(capture, redact)
        self._shortened = lru_cache(maxsize=1024)(self._shorten)
        items = [keep] if isinstance(keep, str) else keep or ()
        self.keep = tuple(sorted({n.strip() for item in items for n in item.split(",")} - {""}))
        self._is_kept = _matcher(*self.keep)
        self._keeps_span_names = INPUTS in self.capture.classes or self._is_kept(SPAN_NAME)
        self._rule_for = lru_cache(maxsize=4096)(self._choose_rule)

    def header(self) -> dict[str, object]:
        """What `recording.opened` says of the policy."""
        return self.capture.header() | ({"keep": self.keep} if self.keep else {})

    def admit(
        self,
        attributes: Mapping[str, Any],
        withheld: set[str],
        *,
        of_tool: bool = False,
        event: str = "",
    ) -> dict[str, Any]:
        """The attributes as they may be stored. The others' keys are added to `withheld`."""
        kept, rule_for = {}, self._rule_for
        for key, value in attributes.items():
            rule, label = rule_for(key, event, of_tool)
            if rule and (admitted := rule(value)) is not None:
                kept[key] = admitted
            elif value is not None:
                withheld.add(label)
        return kept

    def event_name(self, name: str, withheld: set[str]) -> str:
        is_plain = _PLAIN_NAME.fullmatch(name) or name == dialects.FIRST_CHUNK_EVENT
        if is_plain or self._is_kept(EVENT_NAME):
            return self.short_text(name)
        withheld.add(EVENT_NAME)
        return "event"

    def span_name(self, name: str, attributes: Mapping[str, Any], withheld: set[str]) -> str:
        """A name that may be a prompt is content of the class `inputs`."""
        if self._keeps_span_names or not is_prose(name, attributes):
            return self.short_text(name)
        withheld.add(SPAN_NAME)
        return dialects.WITHHELD_NAME

    def short_text(self, text: str) -> str:
        """A name: of bounded length, and without credentials."""
        return self._shortened(text[:_SEARCHED])

    def _shorten(self, text: str) -> str:
        return str(self.capture.redacted(text))[:MAX_NAME_CHARACTERS]

    def _name(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._shortened(value[:_SEARCHED])
        if isinstance(value, list | tuple) and all(type(item) is str for item in value):
            return [self.short_text(item) for item in value[:MAX_NUMBERS]]
        return _number(value)

    def _choose_rule(self, key: str, event: str, of_tool: bool) -> tuple[_Rule, str]:
        return self._rule(key, event, of_tool), _INDEX.sub("*", key)[:MAX_NAME_CHARACTERS]

    def _rule(self, key: str, event: str, of_tool: bool) -> _Rule:
        if key in _VERBATIM:
            return lambda value: value
        if key.startswith(conventions.SCORE_PREFIX):
            return _score
        if self.capture.redact and is_secret_name(key):
            return None
        scrub = partial(self.capture.redacted, name=key)
        if self._is_kept(key):
            return scrub
        if key in dialects.STOP_REASON:
            return self._name
        if key == dialects.ENTITY and not of_tool and INPUTS not in self.capture.classes:
            return lambda value: None if is_prose(str(value), {}) else self._name(value)
        for content_class, patterns in _CONTENT.items():
            matches = _matcher(*patterns.split())
            if matches(key) or matches(f"{event}/{key}"):
                # What goes into a tool is its arguments, whatever the attribute is called.
                wanted = ARGUMENTS if of_tool and content_class == INPUTS else content_class
                return scrub if wanted in self.capture.classes else None
        if _matcher(*_ALLOWED)(key):
            return self._name
        if dialects.is_kind_key(key):
            return lambda value: value if dialects.kind_word(value) else _number(value)
        return _numbers_in if key in dialects.OBJECTS else _numeric if key in _NUMERIC else _number


def is_prose(name: str, attributes: Mapping[str, Any]) -> bool:
    """Whether a span's name reads like a sentence, apart from the names in its attributes."""
    if name.isascii() and name.count(" ") < 2 and not name.endswith(".task") and "\n" not in name:
        return False
    name = name[:_SEARCHED]
    if name.endswith(".task"):  # CrewAI's spans are named after the task's description.
        return not _PLAIN_NAME.fullmatch(name)
    for key in (*dialects.AGENT, *dialects.REQUESTED_MODEL, *dialects.TOOL[:-1]):
        if type(known := attributes.get(key)) is str and known:
            name = name.replace(known, "")
    parts = name.split()
    words = [part for part in parts if _WORD.fullmatch(part)]
    return (
        len(parts) > 6
        or len(words) > 3
        or (sum(word.islower() for word in words[1:]) > 1 and not parts[0].isupper())
        or len(_UNSPACED.findall(name)) > 8
        or "\n" in name
    )


def withheld_notice(keys: Iterable[str], capture: str, keep: str) -> str:
    """`capture` and `keep` are the two settings, as the user would spell them."""
    listed = sorted(keys)
    more = f" and {len(listed) - _LISTED_KEYS} more" if len(listed) > _LISTED_KEYS else ""
    names = ", ".join(listed[:_LISTED_KEYS])
    return (
        f"Left out of the spans, since it may be content: {names}{more}. "
        f"{capture} lets classes of content in, and {keep} named attributes."
    )


def _number(value: Any) -> Any:
    if isinstance(value, (int, float)):
        return value
    short = isinstance(value, (list, tuple)) and len(value) <= MAX_NUMBERS
    return list(value) if short and _NUMBER_TYPES.issuperset(map(type, value)) else None


def _score(value: Any) -> Any:
    """A score is never left out, and never content. An exporter may have made text of it."""
    if isinstance(value, int | float) or (type(value) is str and _SCORE_TEXT.fullmatch(value)):
        return value
    return conventions.UNKNOWN_SCORE


def _numeric(value: Any) -> Any:
    return value if type(value) is str and _NUMBER_TEXT.fullmatch(value) else _number(value)


def _numbers_in(value: Any) -> Any:
    """A JSON object of counts or costs, as text, with nothing but its numbers."""

    def numbers(node: Any, depth: int) -> Any:
        if not (depth and isinstance(node, dict)):
            return node if type(node) in (int, float) else None
        named = ((k, numbers(v, depth - 1)) for k, v in node.items() if _PLAIN_NAME.fullmatch(k))
        return {key: item for key, item in named if item is not None} or None

    with suppress(InvalidInputError):
        if type(value) is str:  # LangSmith writes such an object as Python prints it.
            value = load_value(value.replace("'", '"').encode(errors="replace"))
        if kept := numbers(value, 2):
            return dump_value(kept).decode()
    return None


@lru_cache(maxsize=64)
def _matcher(*patterns: str) -> Callable[[str], object]:
    """It is compiled on first use, since most commands never look at an attribute."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match
