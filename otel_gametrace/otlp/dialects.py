"""How agent frameworks spell the same facts in their spans. A new dialect is new rows here.

Spans are known by their attributes, not by their scope, which some dumps lack.

A framework's word is taken as it is. OpenLIT, for one, estimates the tokens of a stream that
reports none.
"""

import re
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any


class Role(Enum):
    RUN = "run"
    # Groups the agents that handle one input. It is a run only if there is one inside it.
    WORKFLOW = "workflow"
    MODEL = "model call"
    TOOL = "tool call"
    MUTATION = "mutation"
    OTHER = "other"

    __hash__ = object.__hash__  # Enum's own is written in Python, and is many times as slow.


OPERATION = "gen_ai.operation.name"
# Orders the mutations that start at the same time.
ORDER = "gametrace.mutation.order"
# True on a span that is no run and no call, whatever it looks like.
IGNORE = "gametrace.ignore"
# The names of the tools that a reply asked for.
REQUESTED_TOOLS = "gametrace.requested_tools"
# "model" or "tool", on a span that says so of itself in words that we do not know.
LOOKS_LIKE = "gametrace.looks_like"
MCP_CALL = "tools/call"
# Stands for a span's name that was left out as content.
WITHHELD_NAME = "(withheld)"

_MERGED_TOOLS = ("(merged tools)", "(merged)")

# Attribute -> value -> role. The first row that matches decides; None stands for any value.
ROLES: dict[str, dict[str | None, Role]] = {
    "gametrace.mutation.type": {None: Role.MUTATION},
    # Google ADK adds this span to parallel calls, beside the calls' own.
    "gen_ai.tool.name": dict.fromkeys(_MERGED_TOOLS, Role.OTHER),
    OPERATION: {
        "invoke_agent": Role.RUN,
        "invoke_workflow": Role.WORKFLOW,
        "chat": Role.MODEL,
        "generate_content": Role.MODEL,
        "text_completion": Role.MODEL,
        "execute_tool": Role.TOOL,
        # Older Semantic Kernel.
        **dict.fromkeys(("chat.completions", "chat.streaming_completions"), Role.MODEL),
        **dict.fromkeys(("text.completions", "text.streaming_completions"), Role.MODEL),
        # LiteLLM gives the name of the function that was called.
        **dict.fromkeys(("completion", "acompletion", "atext_completion"), Role.MODEL),
        **dict.fromkeys(("responses", "aresponses"), Role.MODEL),
    },
    "openinference.span.kind": {"AGENT": Role.RUN, "LLM": Role.MODEL, "TOOL": Role.TOOL},
    "ai.operationId": {
        "ai.generateText": Role.RUN,
        "ai.streamText": Role.RUN,
        "ai.generateObject": Role.RUN,
        "ai.streamObject": Role.RUN,
        "ai.generateText.doGenerate": Role.MODEL,
        "ai.streamText.doStream": Role.MODEL,
        "ai.generateObject.doGenerate": Role.MODEL,
        "ai.streamObject.doStream": Role.MODEL,
        "ai.toolCall": Role.TOOL,
    },
    # OpenLLMetry's client instrumentors, and its decorators.
    "llm.request.type": {"chat": Role.MODEL, "completion": Role.MODEL},
    "traceloop.span.kind": {"agent": Role.RUN, "tool": Role.TOOL},
    "mcp.method.name": {MCP_CALL: Role.TOOL},
    "rpc.method": {MCP_CALL: Role.TOOL},
    "lk.function_tool.name": {None: Role.TOOL},
    "codex.turn.token_usage.input_tokens": {None: Role.RUN},
}
# Many dialects give a span's kind in one of these words, each under an attribute of its own:
# Langfuse, MLflow, Claude Code and Spring AI among them.
KINDS = {
    "agent": Role.RUN,
    **dict.fromkeys(("interaction", "chat_client"), Role.WORKFLOW),
    **dict.fromkeys(("llm", "llm_request", "chat_model", "generation"), Role.MODEL),
    **dict.fromkeys(("tool", "tool_call", "tool.execution"), Role.TOOL),
    **dict.fromkeys(("embedding", "retriever", "reranker"), Role.OTHER),
}
_KIND_KEY = re.compile(r"(?:span[._]?(?:kind|type)|observation\.type|spring\.ai\.kind)$", re.I)
# Looser than the above: any attribute that may say what a span is, and what it may then say.
_TELLING_KEY = re.compile(
    r"(?:span|observation|step|run)[._]?(?:kind|type|op|attributes)|operation[._]?(?:name|id|type)",
    re.IGNORECASE,
)
_TELLING_VALUES = {
    "tool": re.compile(r"tool(?!s\b)|function.?call", re.IGNORECASE),
    "model": re.compile(r"llm|generat|chat|completion|inference", re.IGNORECASE),
}
# Attribute -> the value on a span that shows a part of the tool call around it, if there is one.
WITHIN_TOOL = {"mcp.method.name": MCP_CALL, "rpc.method": MCP_CALL, "span.type": "tool.execution"}
# Attribute -> the value by which a call has failed, whatever its status.
FAILED = {
    "success": False,
    "lk.function_tool.is_error": True,
    "mcp.tool.result.is_error": True,
    "langfuse.observation.level": "ERROR",
}

# Each fact, with the attributes that may hold it, best first.
SESSION = (
    "gametrace.session.id",
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.session_id",
    "gcp.vertex.agent.session_id",
    "ai.telemetry.metadata.sessionId",
    "spring.ai.chat.client.conversation.id",
)
# Not gen_ai.agent.id, which OpenLLMetry makes anew for each run.
AGENT = ("gen_ai.agent.name", "agent.name", "agent_name", "ai.telemetry.functionId")
PROVIDER = (
    "gen_ai.provider.name",
    "llm.provider",
    "llm.system",
    "gen_ai.system",
    "ai.model.provider",
    "mlflow.llm.provider",
)
# Vercel names the API along with the provider.
PROVIDER_NAMES = {
    "openai.chat": "openai",
    "openai.responses": "openai",
    "anthropic.messages": "anthropic",
}
REQUESTED_MODEL = (
    "gen_ai.request.model",
    "ai.model.id",
    "llm.model_name",
    "langfuse.observation.model.name",
    "mlflow.llm.model",
)
RESPONSE_MODEL = ("gen_ai.response.model", "ai.response.model", "llm.model_name")
RESPONSE_ID = ("gen_ai.response.id", "ai.response.id")
STOP_REASON = (
    "gen_ai.response.finish_reasons",
    "gen_ai.response.finish_reason",
    "gen_ai.completion.0.finish_reason",
    "llm.finish_reason",
    "ai.response.finishReason",
    "stop_reason",
)
# OpenLLMetry gives this name to any span, and on a task it can be the prompt.
ENTITY = "traceloop.entity.name"
TOOL = (
    "gen_ai.tool.name",
    "tool.name",
    "ai.toolCall.name",
    "tool_name",
    "mcp.tool.name",
    "lk.function_tool.name",
    "spring.ai.tool.definition.name",
    ENTITY,
)
TOOL_CALL_ID = (
    "gen_ai.tool.call.id",
    "ai.toolCall.id",
    "tool.id",
    "traceloop.association.properties.lc_tool_call_id",
    "lk.function_tool.id",
    "spring.ai.tool.call.id",
    "tool_use_id",
)
# These hold a JSON object of numbers. Below, each number is named by its path.
LANGFUSE_USAGE = "langfuse.observation.usage_details"
OBJECTS = (
    LANGFUSE_USAGE,
    "langfuse.observation.cost_details",
    "mlflow.chat.tokenUsage",
    "mlflow.llm.cost",
    "gen_ai.usage.input_token_details",
)
COST = (
    "gametrace.cost",
    "operation.cost",
    "llm.cost.total",
    "gen_ai.usage.cost",
    "gen_ai.cost.total_cost",
    "gen_ai.cost.estimated_total",
    "langfuse.observation.cost_details.total",
    "mlflow.llm.cost.total_cost",
)
# Claude Code's counts. They are read only on a span that is known to be a model call, and the
# input count leaves out the cached tokens.
BARE_INPUT, BARE_OUTPUT = "input_tokens", "output_tokens"
# By the names that entries store them under. The input count includes the cached tokens.
TOKENS = {
    "inputTokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "gen_ai.response.input_tokens",
        "gen_ai.response.prompt_tokens",
        "mlflow.chat.tokenUsage.input_tokens",
        "codex.turn.token_usage.input_tokens",
        f"{LANGFUSE_USAGE}.prompt_tokens",
        BARE_INPUT,
    ),
    "outputTokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "gen_ai.response.output_tokens",
        "gen_ai.response.completion_tokens",
        "mlflow.chat.tokenUsage.output_tokens",
        "codex.turn.token_usage.output_tokens",
        f"{LANGFUSE_USAGE}.completion_tokens",
        BARE_OUTPUT,
    ),
    "cacheReadTokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
        "gen_ai.usage.input_token_details.cache_read",
        "mlflow.chat.tokenUsage.cache_read_input_tokens",
        "codex.turn.token_usage.cached_input_tokens",
        f"{LANGFUSE_USAGE}.prompt_tokens_details.cached_tokens",
        f"{LANGFUSE_USAGE}.input_tokens_details.cached_tokens",
        f"{LANGFUSE_USAGE}.input_cached_tokens",
        f"{LANGFUSE_USAGE}.input_cache_read",
        f"{LANGFUSE_USAGE}.cache_read_input_tokens",
        "cache_read_tokens",
    ),
    "cacheWriteTokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
        "gen_ai.usage.input_token_details.cache_creation",
        "mlflow.chat.tokenUsage.cache_creation_input_tokens",
        f"{LANGFUSE_USAGE}.input_cache_creation",
        f"{LANGFUSE_USAGE}.cache_creation_input_tokens",
        "cache_creation_tokens",
    ),
    "reasoningTokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
        f"{LANGFUSE_USAGE}.completion_tokens_details.reasoning_tokens",
        f"{LANGFUSE_USAGE}.output_reasoning_tokens",
    ),
}
# The other counts are checked against these.
TOTAL_TOKENS = (
    "gen_ai.usage.total_tokens",
    "llm.usage.total_tokens",
    "llm.token_count.total",
    "ai.usage.totalTokens",
    "mlflow.chat.tokenUsage.total_tokens",
    f"{LANGFUSE_USAGE}.total",
    f"{LANGFUSE_USAGE}.total_tokens",
)
IS_STREAM = ("gen_ai.request.stream", "llm.is_streaming", "gen_ai.is_streaming")
HTTP_STATUS = ("http.response.status_code", "http.status_code")
# The types of error by which a client says that its request was turned down, or never sent.
REFUSAL = re.compile(
    r"\b[45]\d\d\b|RateLimit|BadRequest|Authentication|PermissionDenied|NotFound|InternalServer"
    r"|Overloaded|ServiceUnavailable|ConnectError|Model(?:HTTP|Server)Error"
)
# The wait for a reply's first chunk: attribute -> nanoseconds in its unit.
FIRST_CHUNK = {
    "gen_ai.response.time_to_first_chunk": 1e9,
    "gen_ai.client.operation.time_to_first_chunk": 1e9,
    "ai.response.msToFirstChunk": 1e6,
    "gen_ai.server.time_to_first_token": 1e6,  # Strands.
    "ttft_ms": 1e6,
}
# OpenInference marks that moment with an event.
FIRST_CHUNK_EVENT = "First Token Stream Event"

# Content, where the capture policy has let it in.
ANY_INPUT = ("input.value", "langfuse.observation.input", "mlflow.spanInputs")
ANY_OUTPUT = ("output.value", "langfuse.observation.output", "mlflow.spanOutputs")
INPUT = ("gametrace.input.payload", *ANY_INPUT, "ai.prompt", "gen_ai.input.messages")
REPLY = ("gametrace.reply", "gen_ai.output.messages", *ANY_OUTPUT, "ai.response.text")
PROMPT = (
    *("gen_ai.prompt", "gcp.vertex.agent.llm_request", "ai.prompt"),
    *(*ANY_INPUT, "llm.prompts"),
)
# A reply may stand here too.
OTHER_REPLIES = (
    *("ai.response.object", "gen_ai.completion"),
    *("gcp.vertex.agent.llm_response", "lk.response.text"),
)
ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "lk.function_tool.arguments",
    "spring.ai.tool.call.arguments",
    *ANY_INPUT,
    "traceloop.entity.input",
)
RESULT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "tool_response",
    "gcp.vertex.agent.tool_response",
    "lk.function_tool.output",
    "spring.ai.tool.call.result",
    *ANY_OUTPUT,
    "traceloop.entity.output",
)

# Values that stand where a fact should be, and say nothing: a framework is not a provider.
PLACEHOLDERS = frozenset(
    {"", "<not specified>", WITHHELD_NAME, "strands-agents", "gcp.vertex.agent"}
)
# Scope -> the only models for which it counts reasoning tokens once.
_REASONING_ONCE = {"gcp.vertex.agent": "gemini"}


def role_of(attributes: Mapping[str, Any]) -> Role:
    if attributes.get(IGNORE) is True:
        return Role.OTHER
    for key, roles in ROLES.items():
        value = attributes.get(key)
        if value is not None and (role := roles.get(str(value)) or roles.get(None)):
            return role
    return KINDS.get(kind_of(attributes), Role.OTHER)


def said_by_name(name: str) -> dict[str, Any]:
    """The attributes that a few spans lack, and that their names stand for."""
    if name.partition(" ")[0] == MCP_CALL:
        return {"mcp.method.name": MCP_CALL}
    # Inside another span, LiteLLM gives a call only this one, and overwrites the outer's counts.
    if name == "raw_gen_ai_request":
        return {OPERATION: "chat"}
    # OpenInference takes this step of LlamaIndex's for a model call.
    return {IGNORE: True} if name.endswith("._prepare_chat_with_tools") else {}


def is_ignored(attributes: Mapping[str, Any]) -> bool:
    """Whether a span is known to be no call, though it looks like one."""
    return attributes.get(IGNORE) is True or attributes.get("gen_ai.tool.name") in _MERGED_TOOLS


@lru_cache(maxsize=4096)
def is_kind_key(key: str) -> bool:
    return _KIND_KEY.search(key) is not None


def kind_word(value: object) -> str:
    """One of `KINDS`, or empty. MLflow writes every value as JSON, so its words are in quotes."""
    word = value.strip('"').lower() if type(value) is str else ""
    return word if word in KINDS else ""


def kind_of(attributes: Mapping[str, Any]) -> str:
    for key in filter(is_kind_key, attributes):
        if word := kind_word(attributes[key]):
            return word
    return ""


def looks_like(attributes: Mapping[str, Any]) -> str | None:
    """The value of `LOOKS_LIKE`. It is worked out before storing, which withholds such text."""
    if not (said := [str(attributes[key])[:200] for key in filter(is_telling, attributes)]):
        return None
    text = " ".join(said)
    return next((work for work, words in _TELLING_VALUES.items() if words.search(text)), None)


@lru_cache(maxsize=4096)
def is_telling(key: str) -> bool:
    return _TELLING_KEY.search(key) is not None


def is_vercel_stream(attributes: Mapping[str, Any]) -> bool:
    return str(attributes.get("ai.operationId")).startswith("ai.stream")


def is_stream(attributes: Mapping[str, Any]) -> bool:
    return is_vercel_stream(attributes) or any(map(attributes.get, IS_STREAM))


def has_running_totals(attributes: Mapping[str, Any]) -> bool:
    """Whether this is a tool call of Spring AI 1, which adds up a turn's counts as it goes."""
    return attributes.get(OPERATION) == "framework" and kind_of(attributes) == "tool_call"


def overcounts(scope: object, facts: Mapping[str, Any]) -> bool:
    """Whether a model span's output tokens may hold its reasoning tokens twice."""
    sound = _REASONING_ONCE.get(str(scope), "")
    return bool(facts.get("reasoningTokens")) and sound not in facts.get("requestedModel", "")
